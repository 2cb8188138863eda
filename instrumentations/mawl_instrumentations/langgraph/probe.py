"""One tool call that a scripted model asks for, made in a graph if LangGraph is installed."""

from collections.abc import Callable
from importlib.util import find_spec

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool


def attempt(function: Callable[[str], str]) -> None:
    tool = StructuredTool.from_function(function)
    reply = AIMessage("", tool_calls=[{"name": tool.name, "args": {"order_id": "4417"}, "id": "1"}])
    model = FakeMessagesListChatModel(responses=[reply])
    if find_spec("langgraph") is None:
        (model | (lambda said: said.tool_calls[0]) | tool).invoke("Refund my order.")
        return
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    graph = StateGraph(MessagesState).add_edge(START, "clerk").add_edge("clerk", "tools")
    graph.add_node("clerk", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([tool])).compile().invoke({"messages": []})
