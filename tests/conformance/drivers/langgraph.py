"""LangGraph: `create_agent`s in a graph. Delegates are tools, and a hand-off is a tool's `Command`."""

import asyncio
import ssl
import warnings
from contextlib import AsyncExitStack
from typing import Annotated

import openai
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, StructuredTool, tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from conformance.team import Driver
from support.frameworks import has
from support.graphs import create_agent
from support.model import MODEL, prompt

HAS_MIDDLEWARE = has("langchain>=1.0.0a14")  # before that, a `ToolNode` reports each failure to the model
if HAS_MIDDLEWARE:
    from langchain.agents.middleware import AgentMiddleware
    from langchain.tools import InjectedState
else:
    from langgraph.prebuilt import InjectedState

    AgentMiddleware = object

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would be most of each test


def chat_model(url, **options):
    return ChatOpenAI(
        model=MODEL,
        base_url=url,
        api_key="none",
        max_retries=0,
        stream_usage=True,
        http_client=openai.DefaultHttpxClient(verify=NO_TLS),
        http_async_client=openai.DefaultAsyncHttpxClient(verify=NO_TLS),
        **options,
    )


class ReportFailures(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except LookupError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except LookupError as error:
            return ToolMessage(str(error), tool_call_id=request.tool_call["id"], status="error")


def asking(name, agent):
    def ask(input: str) -> str:
        return agent.invoke({"messages": [("user", input)]})["messages"][-1].content

    async def ask_async(input: str) -> str:
        return (await agent.ainvoke({"messages": [("user", input)]}))["messages"][-1].content

    return StructuredTool.from_function(ask, ask_async, name=f"ask_{name}", description=f"Ask {name}.")


def transferring(name, node=None):
    @tool(f"transfer_to_{name}", description=f"Hand the conversation to {name}.")
    def transfer(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ) -> Command:
        note = ToolMessage(f"Transferred to {name}", tool_call_id=call_id)
        update = {"messages": [*state["messages"], note]}
        return Command(goto=node or name, graph=Command.PARENT, update=update)

    return transfer


def everyone(lead, way):
    found = [lead]
    for member in found:
        found += [other for other in way(member) if not any(other is known for known in found)]
    return found


def team(lead, model, mcp_tools):
    def agent(member):
        tools = [*member.tools, *mcp_tools.get(member.name, ())]
        tools += [asking(other.name, agent(other)) for other in member.asks]
        tools += [transferring(other.name) for other in member.hands_off_to]
        options = {"middleware": [ReportFailures()]} if HAS_MIDDLEWARE else {}
        return create_agent(model, tools, system_prompt=prompt(member.name), name=member.name, **options)

    if not lead.hands_off_to:
        return agent(lead)
    graph = StateGraph(MessagesState)
    for member in everyone(lead, lambda member: member.hands_off_to):
        graph.add_node(member.name, agent(member))
    return graph.add_edge(START, lead.name).compile(name="desk")


async def tools_at(url, stack):
    try:
        with warnings.catch_warnings(action="ignore"):  # it says that it is in beta
            from langchain.mcp import MCPAdapter
    except ImportError:  # older releases leave MCP to a package of its own
        from langchain_mcp_adapters.tools import load_mcp_tools

        return await load_mcp_tools(None, connection={"transport": "streamable_http", "url": url})
    return await (await stack.enter_async_context(MCPAdapter(url))).list_tools()


class LangGraph(Driver):
    def keep(self, url, change):
        def reserve(item: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
            """Reserve an item."""
            change(kept := {"items": []}, item)
            return Command(update={"kept": kept, "messages": [ToolMessage("reserved", tool_call_id=call_id)]})

        def merged(old, new):
            return old | new | {"items": old.get("items", []) + new.get("items", [])}

        class Desk(MessagesState):
            kept: Annotated[dict, merged]
            remaining_steps: int

        clerk = create_agent(chat_model(url), [reserve], system_prompt=prompt("clerk"), state_schema=Desk)
        return clerk.invoke({"messages": [("user", "Reserve.")], "remaining_steps": 9})["kept"]

    def build(self, lead, url):
        model = chat_model(url)
        members = everyone(lead, lambda member: [*member.asks, *member.hands_off_to])
        served = [member for member in members if member.mcp_url]
        built = None if served else team(lead, model, {})

        async def run_async(given, mode):
            async with AsyncExitStack() as stack:
                mcp_tools = {member.name: await tools_at(member.mcp_url, stack) for member in served}
                graph = built or team(lead, model, mcp_tools)
                if mode == "async":
                    return await graph.ainvoke(given)
                stream = graph.astream(given, stream_mode=["messages", "values"], subgraphs=True)
                return [data async for path, kind, data in stream if kind == "values" and not path][-1]

        def run(question, mode):
            given = {"messages": [("user", question)]}
            state = built.invoke(given) if mode == "sync" else asyncio.run(run_async(given, mode))
            return state["messages"][-1].content

        return run


DRIVER = LangGraph()
