"""The OpenAI Agents SDK on Chat Completions: a delegate is an agent as a tool, and hand-offs are its own."""

import asyncio
import ssl
from contextlib import AsyncExitStack

from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunContextWrapper, Runner, function_tool
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from conformance.team import Driver, overlap
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test


def connect(url):
    http = DefaultAsyncHttpxClient(verify=NO_TLS, trust_env=False)
    return AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)


async def finished(agent, given, mode, **options):
    if mode != "stream":
        return await Runner.run(agent, given, **options)
    result = Runner.run_streamed(agent, given, **options)
    async for _ in result.stream_events():
        pass
    return result


class OpenAIAgents(Driver):
    def __init__(self, model_class):
        self.model_class = model_class

    def keep(self, url, change):
        @function_tool
        async def reserve(run: RunContextWrapper[dict], item: str) -> str:
            """Reserve an item."""
            await overlap(item)
            change(run.context, item)
            return "reserved"

        model, state = OpenAIChatCompletionsModel(MODEL, connect(url)), {"items": []}
        clerk = Agent("clerk", instructions=prompt("clerk"), model=model, tools=[reserve])
        asyncio.run(Runner.run(clerk, "Reserve.", context=state))
        return state

    def build(self, lead, url):
        model = self.model_class(MODEL, connect(url))
        agents, servers = {}, []

        def add(member):
            if member.name not in agents:
                agent = agents[member.name] = Agent(
                    name=member.name,
                    instructions=prompt(member.name),
                    model=model,
                    model_settings=ModelSettings(include_usage=True),
                    tools=[function_tool(tool) for tool in member.tools],
                )
                agent.tools += [add(m).as_tool(f"ask_{m.name}", f"Ask the {m.name}.") for m in member.asks]
                agent.handoffs = [add(m) for m in member.hands_off_to]
                if member.mcp_url:
                    agent.mcp_servers = [MCPServerStreamableHttp({"url": member.mcp_url})]
                    servers.extend(agent.mcp_servers)
            return agents[member.name]

        async def connected(question, mode):
            async with AsyncExitStack() as stack:
                for server in servers:
                    await stack.enter_async_context(server)
                return await finished(agents[lead.name], question, mode, max_turns=20)

        def run(question, mode):
            if mode != "sync":
                return asyncio.run(connected(question, mode)).final_output
            with asyncio.Runner():  # closes the loop, which run_sync leaves open
                return Runner.run_sync(agents[lead.name], question, max_turns=20).final_output

        add(lead)
        return run


DRIVER = OpenAIAgents(OpenAIChatCompletionsModel)
