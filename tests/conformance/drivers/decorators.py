"""No framework: a loop on the openai client and the MCP SDK, with `@mawl.agent` and `@mawl.tool`."""

import asyncio
import json
import ssl
from contextlib import AsyncExitStack

import httpx2
from mcp import Client, MCPError
from openai import AsyncOpenAI, OpenAI, OpenAIError

import mawl
from conformance.team import STATE, Driver
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test


class Loop:
    def __init__(self, url, mode):
        self.options, self.mode = {"base_url": url, "api_key": "none", "max_retries": 0}, mode

    async def complete(self, **request):
        if self.mode == "sync":
            with OpenAI(**self.options, http_client=httpx2.Client(verify=NO_TLS)) as client:
                return client.chat.completions.create(**request)
        async with AsyncOpenAI(**self.options, http_client=httpx2.AsyncClient(verify=NO_TLS)) as client:
            if self.mode == "async":
                return await client.chat.completions.create(**request)
            async with client.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as stream:
                return await stream.get_final_completion()

    async def start(self, member, messages, **options):
        @mawl.agent(name=member.name, **options)
        async def agent(task):
            async with AsyncExitStack() as stack:
                server = member.mcp_url and await stack.enter_async_context(Client(member.mcp_url))
                return await self.work(member, list(messages), server)

        return await agent(next(message["content"] for message in messages if message["role"] == "user"))

    async def work(self, member, messages, server):
        tools = {f.__name__: self.in_thread(f) for f in member.tools}
        tools |= {f"ask_{other.name}": self.asking(other) for other in member.asks}
        for listed in (await server.list_tools()).tools if server else ():
            tools[listed.name] = self.on_server(server, listed.name)
        transfers = {f"transfer_to_{other.name}": other for other in member.hands_off_to}
        offered = [{"type": "function", "function": {"name": name}} for name in [*tools, *transfers]]
        while True:
            system = {"role": "system", "content": prompt(member.name)}
            reply = (
                (await self.complete(model=MODEL, messages=[system, *messages], tools=offered))
                .choices[0]
                .message
            )
            if not reply.tool_calls:
                return reply.content
            messages.append(reply.model_dump(exclude_none=True))
            first = reply.tool_calls[0]
            if target := transfers.get(first.function.name):
                try:
                    return await self.start(target, [*messages, answer(first, "Transferred.")], hand_off=True)
                except mawl.PolicyDenied as denied:
                    if denied.decision.rule == "monitor":
                        raise
                    messages.append(answer(first, denied))
            else:
                messages += await asyncio.gather(*(use(tools[c.function.name], c) for c in reply.tool_calls))

    def in_thread(self, function):
        tool = function if hasattr(function, "__wrapped__") else mawl.tool(function)
        return lambda **arguments: asyncio.to_thread(tool, **arguments)

    def asking(self, member):
        return lambda input: self.start(member, [{"role": "user", "content": input}])

    def on_server(self, server, name):
        async def tool(**arguments):
            return (await server.call_tool(name, arguments)).content[0].text

        return tool


def answer(call, content):
    return {"role": "tool", "tool_call_id": call.id, "content": str(content)}


async def use(tool, call):
    try:
        return answer(call, await tool(**json.loads(call.function.arguments)))
    except (LookupError, OSError, OpenAIError, MCPError, mawl.PolicyDenied) as error:
        return answer(call, error)


class Decorators(Driver):
    unsupported = dict.fromkeys(STATE, "there is no framework. test_state.py has a tool's arguments")

    def build(self, lead, url):
        def run(question, mode):
            return asyncio.run(Loop(url, mode).start(lead, [{"role": "user", "content": question}]))

        return run


DRIVER = Decorators()
