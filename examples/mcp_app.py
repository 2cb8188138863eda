"""An agent with an MCP server's tools. The model is scripted, so this needs no key and no network."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client
from openai import AsyncOpenAI

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

POLICY = {
    "version": 1,
    "mcp_servers": {"shipping": {"command": "*mcp_shipping_server.py"}},
    "agents": {
        "supervisor": {"delegates_to": ["researcher"]},
        "researcher": {"tools": ["shipping_status"], "mcp_servers": ["shipping"]},
    },
}
ORDER = {"order_id": "ORD-4417"}
SCRIPT = {"researcher": [[("cancel_shipment", ORDER)], [("shipping_status", ORDER)], "The parcel is lost."]}
SERVER = Path(__file__).with_name("mcp_shipping_server.py")


async def main(model: AsyncOpenAI, shipping: ClientSession) -> str:
    @mawl.agent
    async def researcher(task: str) -> str:
        listed = [tool.model_dump(by_alias=True) for tool in (await shipping.list_tools()).tools]
        functions = [{"name": tool["name"], "parameters": tool["inputSchema"]} for tool in listed]
        tools = [{"type": "function", "function": function} for function in functions]
        messages = [{"role": "system", "content": prompt("researcher")}, {"role": "user", "content": task}]
        while True:
            completion = await model.chat.completions.create(model=MODEL, messages=messages, tools=tools)
            reply = completion.choices[0].message
            if not reply.tool_calls:
                return reply.content
            messages.append(reply)
            for call in reply.tool_calls:
                result = await shipping.call_tool(call.function.name, json.loads(call.function.arguments))
                print(f"{call.function.name}: {result.content[0].text}")  # a denial is an error result
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result.content[0].text})

    @mawl.agent
    async def supervisor(question: str) -> str:
        return await researcher(f"Find out: {question}")

    return await supervisor("Where is order ORD-4417?")


async def connect(url: str) -> str:
    server = StdioServerParameters(command=sys.executable, args=[str(SERVER)])
    async with (
        AsyncOpenAI(base_url=url, api_key="none") as model,
        stdio_client(server) as streams,
        ClientSession(*streams) as shipping,
    ):
        await shipping.initialize()
        return await main(model, shipping)


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedModel(SCRIPT) as scripted:
    print(f"The scripted model's answer: {asyncio.run(connect(scripted.url))}")
print("To see the run: mawl trace show last")
