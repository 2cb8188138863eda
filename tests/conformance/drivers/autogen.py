"""AutoGen: a delegate is an AgentTool, and agents that hand off are a Swarm."""

import asyncio
import inspect
import ssl
from contextlib import AsyncExitStack
from functools import partial, partialmethod

import openai
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.messages import ToolCallSummaryMessage
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool, FunctionTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from pydantic import create_model

from conformance.team import STATE, Driver
from support.frameworks import has
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
NO_KEEPALIVE = type(openai.DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)  # a run has its own loop
INFO = {
    "vision": True,
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "family": "unknown",
}


def client(url, **options):
    http = openai.DefaultAsyncHttpxClient(verify=NO_TLS, limits=NO_KEEPALIVE)
    return OpenAIChatCompletionClient(
        model=MODEL, base_url=url, api_key="none", model_info=INFO, max_retries=0, http_client=http, **options
    )


class Persistent(AssistantAgent):
    """Goes back to its model after each round of tools, as `max_tool_iterations` does from 0.6.2."""

    async def on_messages_stream(self, messages, cancellation_token):
        for _ in range(10):
            async for item in super().on_messages_stream(messages, cancellation_token):
                if isinstance(getattr(item, "chat_message", None), ToolCallSummaryMessage):
                    messages = []
                else:
                    yield item
            if not isinstance(item.chat_message, ToolCallSummaryMessage):
                return


class LastMessage(AgentTool):
    """As `return_value_as_last_message` does from 0.6.2."""

    def return_value_as_string(self, value):
        return value.messages[-1].content


class Validating(BaseTool):
    """A `FunctionTool` takes `Annotated` for a description. Validators need a model of the arguments."""

    def __init__(self, function):
        fields = {name: (p.annotation, ...) for name, p in inspect.signature(function).parameters.items()}
        super().__init__(create_model("Arguments", **fields), str, function.__name__, function.__doc__)
        self.function = function

    async def run(self, args, cancellation_token):
        return self.function(**dict(args))


def tool_of(function):
    annotated = any(hasattr(kind, "__metadata__") for kind in function.__annotations__.values())
    return Validating(function) if annotated else FunctionTool(function, function.__doc__)


async def mcp_tools(url):
    """For the releases that give an agent one workbench, and take Streamable HTTP only as a session."""
    from autogen_ext.tools.mcp import SseMcpToolAdapter, SseServerParams
    from mcp import ClientSession
    from mcp.client.streamable_http import streamablehttp_client

    class Connection:
        async def request(self, method, **params):
            async with streamablehttp_client(url) as (read, write, _), ClientSession(read, write) as session:
                await session.initialize()
                return await getattr(session, method)(**params)

        call_tool = partialmethod(request, "call_tool")

    listed = await Connection().request("list_tools")
    return [SseMcpToolAdapter(SseServerParams(url=url), tool, Connection()) for tool in listed.tools]


if has("autogen-core>=0.6.2"):
    assistant = partial(AssistantAgent, max_tool_iterations=10)
    asking = partial(AgentTool, return_value_as_last_message=True)
else:
    assistant, asking = Persistent, LastMessage


class Team:
    def __init__(self, lead, url, streamed):
        self.streamed = streamed
        self.model = client(url, **({"stream_options": {"include_usage": True}} if streamed else {}))
        self.agents, self.servers, self.swarm = {}, [], [lead]
        for member in self.swarm:
            self.swarm += [m for m in member.hands_off_to if not any(m is known for known in self.swarm)]
            self.add(member)

    def add(self, member):
        tools = [tool_of(tool) for tool in member.tools]
        tools += [asking(self.add(other)) for other in member.asks]
        equipment = {"tools": tools}
        if member.mcp_url and not has("autogen-core>=0.6.2"):
            tools += asyncio.run(mcp_tools(member.mcp_url))
        elif member.mcp_url:
            from autogen_core.tools import StaticStreamWorkbench
            from autogen_ext.tools.mcp import McpWorkbench, StreamableHttpServerParams

            self.servers.append(McpWorkbench(StreamableHttpServerParams(url=member.mcp_url)))
            equipment = {"workbench": [StaticStreamWorkbench(tools), self.servers[-1]]}
        self.agents[member.name] = assistant(
            member.name,
            self.model,
            system_message=prompt(member.name),
            handoffs=[other.name for other in member.hands_off_to],
            model_client_stream=self.streamed,
            **equipment,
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
    unsupported = dict.fromkeys(STATE, "it hands a tool no state. test_autogen.py has its memory") | {
        "test_concurrent_runs_of_one_delegate_replay": "concurrent runs of an agent share its one context",
    }

    def build(self, lead, url):
        teams = {mode: Team(lead, url, mode == "stream") for mode in self.modes}
        return lambda question, mode: asyncio.run(teams[mode].run(question))

    def ask(self, agent, task):
        return agent, {"task": task}


DRIVER = AutoGen()
