"""Pydantic AI: a delegate is a tool that runs an agent, and a hand-off is an output function that does."""

import asyncio
import functools
import ssl

from openai import DEFAULT_CONNECTION_LIMITS, AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai import Agent, InstrumentationSettings, RunContext, Tool, ToolOutput, exceptions, mcp
from pydantic_ai.messages import ModelRequest, ToolReturnPart
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from conformance.team import Driver, overlap
from support.frameworks import has
from support.model import MODEL, prompt

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test
NO_KEEPALIVE = type(DEFAULT_CONNECTION_LIMITS)(max_keepalive_connections=0)
ToolFailed = exceptions.ToolFailed if has("pydantic-ai-slim>=2.16") else exceptions.ModelRetry
MCPToolset = mcp.MCPToolset if has("pydantic-ai-slim>=2") else mcp.MCPServerStreamableHTTP


def native_spans():
    """Before version 3, its instrumentation names spans in a way of its own."""
    return InstrumentationSettings() if has("pydantic-ai-slim>=2") else InstrumentationSettings(version=3)


def model_at(url):
    http = DefaultAsyncHttpxClient(verify=NO_TLS, limits=NO_KEEPALIVE)
    client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
    return OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))


def reporting_failure(function):
    @functools.wraps(function)
    def tool(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except LookupError as error:
            raise ToolFailed(str(error)) from error

    return tool


class PydanticAI(Driver):
    def __init__(self, native_spans):
        self.native_spans = native_spans

    def keep(self, url, change):
        async def reserve(ctx: RunContext[dict], item: str) -> str:
            """Reserve an item."""
            await overlap(item)
            change(ctx.deps, item)
            return "reserved"

        clerk = Agent(model_at(url), name="clerk", instructions=prompt("clerk"), tools=[reserve])
        clerk.instrument, state = native_spans() if self.native_spans else None, {"items": []}
        asyncio.run(clerk.run("Reserve.", deps=state))
        return state

    def build(self, lead, url):
        model, agents = model_at(url), {}

        def asking(name):
            async def ask(input: str) -> str:
                return (await agents[name].run(input)).output

            return Tool(ask, name=f"ask_{name}")

        def handing_off(name):
            async def transfer(ctx: RunContext) -> str:
                # The conversation so far, with the transfer itself answered.
                asked = ctx.messages[-1].tool_calls[0]
                answered = ModelRequest([ToolReturnPart(asked.tool_name, "Transferred.", asked.tool_call_id)])
                return (await agents[name].run(message_history=[*ctx.messages, answered])).output

            return ToolOutput(transfer, name=f"transfer_to_{name}")

        def add(member):
            if member.name not in agents:
                agents[member.name] = Agent(
                    model,
                    name=member.name,
                    instructions=prompt(member.name),
                    tools=[*map(reporting_failure, member.tools), *(asking(m.name) for m in member.asks)],
                    output_type=[str, *(handing_off(m.name) for m in member.hands_off_to)],
                    toolsets=[MCPToolset(member.mcp_url)] if member.mcp_url else [],
                )
                agents[member.name].instrument = native_spans() if self.native_spans else None
                for other in member.asks + member.hands_off_to:
                    add(other)

        async def streamed(question):
            if not has("pydantic-ai-slim>=1.107"):
                return [event async for event in agents[lead.name].run_stream_events(question)][-1].result
            async with agents[lead.name].run_stream_events(question) as events:
                return [event async for event in events][-1].result

        def run(question, mode):
            if mode == "sync":
                return agents[lead.name].run_sync(question).output
            return asyncio.run(
                streamed(question) if mode == "stream" else agents[lead.name].run(question)
            ).output

        add(lead)
        return run


DRIVER = PydanticAI(native_spans=False)
