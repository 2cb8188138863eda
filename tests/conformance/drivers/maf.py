"""Microsoft Agent Framework: a delegate is an agent as a tool, and hand-offs are a HandoffBuilder's."""

import asyncio
import contextlib
import ssl

import openai
from agent_framework import Agent, FunctionInvocationContext, MCPStreamableHTTPTool
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder

from conformance.team import Driver, overlap
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
NO_KEEPALIVE = type(openai.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)  # a run has its own loop


def client_at(url):
    http = openai.DefaultAsyncHttpxClient(verify=NO_TLS, limits=NO_KEEPALIVE)
    client = openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    return OpenAIChatCompletionClient(model=MODEL, async_client=client)


def with_peers(member, found):
    found[member.name] = member
    for other in member.hands_off_to:
        if other.name not in found:
            with_peers(other, found)
    return found


def handing_off(members, agents):
    """A workflow holds one conversation, so each run has its own."""
    builder = HandoffBuilder(participants=[agents[name] for name in members])
    for name, member in members.items():
        if member.hands_off_to:
            builder.add_handoff(agents[name], [agents[other.name] for other in member.hands_off_to])
    return builder.with_start_agent(agents[next(iter(members))]).build()


class Maf(Driver):
    modes = ("async", "stream")  # it has no synchronous API

    def keep(self, url, change):
        async def reserve(item: str, context: FunctionInvocationContext) -> str:
            """Reserve an item."""
            await overlap(item)
            change(context.session.state["kept"], item)
            return "reserved"

        clerk = Agent(client_at(url), name="clerk", instructions=prompt("clerk"), tools=[reserve])
        session = clerk.create_session()
        session.state["kept"] = {"items": []}

        async def run():
            await clerk.run("Reserve.", session=session)

        asyncio.run(run())
        return session.state["kept"]

    def build(self, lead, url):
        client, agents, members, servers = client_at(url), {}, with_peers(lead, {}), []

        def agent(member):
            if member.name not in agents:
                tools = [
                    *member.tools,
                    *(agent(m).as_tool(name=f"ask_{m.name}", arg_name="input") for m in member.asks),
                ]
                if member.mcp_url:
                    servers.append(MCPStreamableHTTPTool("carrier", member.mcp_url))
                    tools.append(servers[-1])
                agents[member.name] = Agent(
                    client,
                    prompt(member.name),
                    name=member.name,
                    tools=tools,
                    require_per_service_call_history_persistence=True,
                )
            return agents[member.name]

        async def answer(question, streamed):
            async with contextlib.AsyncExitStack() as stack:
                for server in servers:
                    await stack.enter_async_context(server)
                team = handing_off(members, agents) if lead.hands_off_to else agent(lead)
                started = team.run(question, stream=streamed)
                result = await (started.get_final_response() if streamed else started)
            if lead.hands_off_to:
                result = result.get_request_info_events()[-1].data.agent_response
            return result.messages[-1].text

        for member in members.values():
            agent(member)
        return lambda question, mode: asyncio.run(answer(question, mode == "stream"))

    def transfer(self, agent):
        return f"handoff_to_{agent}", {}


DRIVER = Maf()
