"""AutoGen: a delegate is an AgentTool, and agents that hand off are a Swarm."""

import asyncio
import ssl
from contextlib import AsyncExitStack

import httpx2
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken
from autogen_core.tools import FunctionTool, StaticStreamWorkbench
from autogen_ext.models.openai import OpenAIChatCompletionClient

from conformance.team import Driver
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
INFO = {
    "vision": False,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}


def client(url, **options):
    http = httpx2.AsyncClient(verify=NO_TLS, limits=httpx2.Limits(max_keepalive_connections=0))
    return OpenAIChatCompletionClient(
        model=MODEL, base_url=url, api_key="none", model_info=INFO, max_retries=0, http_client=http, **options
    )


class Team:
    def __init__(self, lead, url, streamed):
        self.streamed = streamed
        self.model = client(url, **({"stream_options": {"include_usage": True}} if streamed else {}))
        self.agents, self.servers, self.swarm = {}, [], [lead]
        for member in self.swarm:
            self.swarm += [m for m in member.hands_off_to if not any(m is known for known in self.swarm)]
            self.add(member)

    def add(self, member):
        tools = [FunctionTool(tool, tool.__doc__) for tool in member.tools]
        tools += [AgentTool(self.add(other), return_value_as_last_message=True) for other in member.asks]
        workbenches = [StaticStreamWorkbench(tools)]
        if member.mcp_url:
            from autogen_ext.tools.mcp import McpWorkbench, StreamableHttpServerParams

            self.servers.append(McpWorkbench(StreamableHttpServerParams(url=member.mcp_url)))
            workbenches.append(self.servers[-1])
        self.agents[member.name] = AssistantAgent(
            member.name,
            self.model,
            system_message=prompt(member.name),
            workbench=workbenches,
            handoffs=[other.name for other in member.hands_off_to],
            max_tool_iterations=10,
            model_client_stream=self.streamed,
        )
        return self.agents[member.name]

    async def run(self, question):
        for agent in self.agents.values():
            await agent.on_reset(CancellationToken())
        lead, *others = (self.agents[member.name] for member in self.swarm)
        # A delegate's messages are streamed through its caller, and must not end the run.
        done = TextMessageTermination(lead.name)
        for other in others:
            done |= TextMessageTermination(other.name)
        top = Swarm([lead, *others], termination_condition=done) if others else lead
        async with AsyncExitStack() as stack:
            for server in self.servers:
                await stack.enter_async_context(server)
            if self.streamed:
                return [item async for item in top.run_stream(task=question)][-1].messages[-1].content
            return (await top.run(task=question)).messages[-1].content


class AutoGen(Driver):
    modes = ("async", "stream")  # it has no synchronous API
    unsupported = {  # noqa: RUF012
        "test_concurrent_runs_of_one_delegate_replay": "concurrent runs of an agent share its one context",
    }

    def build(self, lead, url):
        teams = {mode: Team(lead, url, mode == "stream") for mode in self.modes}
        return lambda question, mode: asyncio.run(teams[mode].run(question))

    def ask(self, agent, task):
        return agent, {"task": task}


DRIVER = AutoGen()
