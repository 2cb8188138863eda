"""The app of `tests/replay/released/0.1.0.jsonl`, which commit 93661ff recorded by running this file."""

import sys
from typing import Annotated

from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import mawl
from conformance.drivers.langgraph import chat_model
from support.model import ScriptedModel, prompt

ACTS = []
SCRIPT = {
    "clerk": [[("draft", {"order": "A-1"}), ("settle", {"order": "A-1"})], [("escalate", {})]],
    "billing": ["Refunded."],
}


@mawl.agent
def writer(order):
    return f"About {order}."


def draft(order: str) -> str:
    """Draft a letter."""
    return writer(order)


def settle(order: str) -> str:
    """Refund an order, and write to the customer."""
    ACTS.append("settle")
    return writer(order)


def escalate(state: Annotated[dict, InjectedState], runtime: ToolRuntime) -> Command:
    """Open a ticket, and hand off to billing."""
    ACTS.append("escalate")
    said = [*state["messages"], ToolMessage("Escalated.", tool_call_id=runtime.tool_call_id)]
    return Command(goto="billing", graph=Command.PARENT, update={"messages": said})


def app(url):
    desk = StateGraph(MessagesState).add_edge(START, "clerk")
    for name, tools in ("clerk", [draft, settle, escalate]), ("billing", []):
        desk.add_node(name, create_agent(chat_model(url), tools, system_prompt=prompt(name), name=name))
    said = desk.compile(name="desk").invoke({"messages": [("user", "Refund A-1.")]})["messages"]
    return [message.content for message in said if message.content]


if __name__ == "__main__":
    with ScriptedModel(SCRIPT) as model, mawl.instrument(out=sys.argv[1], capture="replay"):
        print(app(model.url))
