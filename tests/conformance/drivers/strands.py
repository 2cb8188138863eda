"""Strands: a delegate is an agent as a tool, and agents that hand off are a Swarm."""

import asyncio
import ssl

from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm
from strands.tools.mcp import MCPClient

from conformance.team import Driver, overlap
from support.frameworks import has
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test


def model_at(url):
    http = DefaultAsyncHttpxClient(verify=NO_TLS, headers={"Connection": "close"})
    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    return OpenAIModel(client=client, model_id=MODEL)


def client_of(url):
    if has("strands-agents>=1.54"):
        return MCPClient(url=url)
    from mcp.client.streamable_http import streamable_http_client

    return MCPClient(lambda: streamable_http_client(url))


def with_peers(member, found):
    if found.setdefault(member.name, member) is member:
        for other in member.hands_off_to:
            if other.name not in found:
                with_peers(other, found)
    return found.values()


class Strands(Driver):
    unsupported = {  # noqa: RUF012
        "test_a_hand_back_is_no_loop_and_no_deeper": "A Swarm clears an agent's conversation at each turn, "
        "so one script cannot tell its second turn from its first. test_strands.py has the hand-back.",
        "test_faults_in_a_delegate_and_its_model_reach_the_agent_that_asked": "Strands always streams a "
        "model's reply, and a fault cannot alter a stream. test_strands.py has the other faults.",
    }

    def keep(self, url, change):
        @tool(context=True)
        async def reserve(item: str, tool_context: ToolContext) -> str:
            """Reserve an item."""
            await overlap(item)
            change(tool_context.invocation_state["kept"], item)
            tool_context.agent.state.set(item, "reserved")
            return "reserved"

        clerk = Agent(model_at(url), system_prompt=prompt("clerk"), tools=[reserve], callback_handler=None)
        clerk("Reserve.", invocation_state={"kept": (kept := {"items": []})})
        return kept | {"items": [item for item in kept["items"] if clerk.state.get(item)]}

    def build(self, lead, url):
        model, agents = model_at(url), []

        def agent(member):
            tools = [
                *map(tool, member.tools),
                *(agent(other).as_tool(name=f"ask_{other.name}") for other in member.asks),
                *([client_of(member.mcp_url)] if member.mcp_url else []),
            ]
            name = member.name
            agents.append(
                Agent(model, name=name, system_prompt=prompt(name), tools=tools, callback_handler=None)
            )
            return agents[-1]

        swarm = Swarm([agent(member) for member in with_peers(lead, {})])

        async def streamed(question):
            return [event async for event in swarm.stream_async(question)][-1]["result"]

        def run(question, mode):
            if mode == "sync":
                result = swarm(question)
            else:
                result = asyncio.run(streamed(question) if mode == "stream" else swarm.invoke_async(question))
            for each in agents:
                each.cleanup()
            for node in result.results.values():
                if isinstance(node.result, Exception):  # a Swarm reports it, and does not raise
                    raise node.result
            return str(result.results[result.node_history[-1].node_id].result).strip()

        return run

    def transfer(self, agent):
        return "handoff_to_agent", {"agent_name": agent, "message": "Over to you."}


DRIVER = Strands()
