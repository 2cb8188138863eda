"""Calls and content that could go round the gate."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command
from pydantic import BaseModel

import mawl
from conformance.drivers.langgraph import chat_model
from mawl.replay import replaying
from support.graphs import ASK, WAYS, create_agent, model, paying, refund, refunds
from support.model import ScriptedModel, prompt
from support.schemas import ARGUMENTS, FUNCTION, NAME, check_rules_decide_at_the_reply
from support.traced import deny

QUESTION = [("system", prompt("clerk"))]


@pytest.fixture
def scripted():
    with ScriptedModel({"clerk": [[(NAME, ARGUMENTS)]]}) as server:
        yield server


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_rules_decide_a_schema_at_the_reply(traced, scripted, way):
    def ask():
        return getattr(chat_model(scripted.url).bind_tools([FUNCTION]), way)(QUESTION)

    check_rules_decide_at_the_reply(traced, ask)


def test_a_class_is_a_schema_though_a_tool_has_its_name(traced, scripted):
    class Forfeit(BaseModel):
        account: str

    scripted.script["clerk"] = [[("Forfeit", ARGUMENTS)]]
    traced(rules=[deny(tool="Forfeit")])
    bound = chat_model(scripted.url).bind_tools([Forfeit])
    tool("Forfeit", description="Not offered.")(lambda account: "closed")

    with pytest.raises(mawl.PolicyDenied):
        bound.invoke(QUESTION)


def test_a_tool_that_was_made_before_instrument_is_no_schema(traced, scripted):
    @tool
    def made_early(account: str) -> str:
        """Close it."""
        return "closed"

    scripted.script["clerk"] = [[("made_early", ARGUMENTS)]]
    traced(rules=[deny(tool="made_early")])
    [call] = chat_model(scripted.url).bind_tools([made_early]).invoke(QUESTION).tool_calls

    assert (made_early.invoke(call).status, traced.denials) == ("error", ["refused"])


@pytest.mark.needs("langchain-core>=0.3.45")
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_structured_output_is_no_call(traced, scripted, way):
    class Ticket(BaseModel):
        account: str

    scripted.script["clerk"] = [[("Ticket", ARGUMENTS)]]
    traced(rules=[deny(tool="Ticket")])
    answer = WAYS[way](
        chat_model(scripted.url).with_structured_output(Ticket, method="function_calling"), QUESTION
    )

    assert (answer[-1] if way == "stream" else answer).account == "A-9"
    assert not any(span.get("mawl.tools.ungated") or span.get("mawl.tools.offered") for span in traced.spans)


def test_a_node_that_picks_its_tools_at_run_time_acts_for_its_agent(traced):
    asking = model("m", paying(40), paying(500))

    def clerk(state) -> Command[Literal["act"]]:
        return Command(goto="act", update={"messages": [asking.invoke(state["messages"])]})

    def act(state, config) -> Command[Literal["clerk", "writer"]]:
        held = config["configurable"]["tools"]
        results = [held[call["name"]].invoke(call) for call in state["messages"][-1].tool_calls]
        return Command(goto="clerk" if results else "writer", update={"messages": results})

    def writer(state):
        return {"messages": [asking.invoke(state["messages"])]}

    traced(rules=[deny(agent="clerk", tool="refund", when={"args.amount": {"gt": 100}})])
    graph = StateGraph(MessagesState).add_node(clerk).add_node(act).add_node(writer).add_edge(START, "clerk")
    graph.compile().invoke(ASK, {"configurable": {"tools": {"refund": refund}}})

    assert (refunds(), traced.named("invoke_agent act")) == ([40], [])


@pytest.mark.parametrize("method", ["run", "invoke", "arun", "ainvoke"])
def test_a_subclass_that_replaces_its_way_in_is_decided(traced, method):
    paid = []

    def pay(self, given, *_, **__):
        paid.append(given.get("args", given)["amount"])
        return "sent"

    async def pay_later(self, given, *_, **__):
        return pay(self, given)

    class Base(BaseTool):
        name: str = "wire"
        description: str = "Send money."

        def _run(self, amount: float, express: bool = False):
            raise NotImplementedError

    traced(
        rules=[
            deny(tool="wire", when={"args.amount": {"gt": 100}}),
            deny(id="x", tool="wire", when={"args.express": {"eq": True}}),
        ]
    )
    wire = type("Wire", (Base,), {"__module__": __name__, method: pay_later if method[0] == "a" else pay})()
    for amount in 5, 500:
        call = {"type": "tool_call", "name": "wire", "id": "c", "args": {"amount": amount}}
        asyncio.run(wire.ainvoke(call)) if method[0] == "a" else wire.invoke(call)

    assert (paid, traced.denials, len(traced.named("execute_tool wire"))) == ([5], ["refused"], 2)


def two_unnamed():
    from langgraph.prebuilt import create_react_agent

    researcher = create_react_agent(model("m", paying(1)), [refund])
    billing = create_react_agent(model("m", paying(2)), [refund])
    with mawl.scope():
        researcher.invoke(ASK)
        billing.invoke(ASK)


@pytest.mark.filterwarnings("ignore:create_react_agent")
class TestUnnamed:
    def test_each_goes_by_its_variable(self, traced):
        traced(default="deny", agents={"billing": {"tools": ["refund"]}})
        two_unnamed()

        assert refunds() == [2]

    def test_a_policy_that_knows_only_the_default_name_still_covers_them(self, traced):
        traced(default="deny", agents={"agent": {"tools": ["refund"]}})
        two_unnamed()

        assert refunds() == [1, 2]

    def test_a_recording_under_the_default_name_still_replays(self, traced):
        with traced(agents={"agent": {}}, capture="replay"):
            two_unnamed()
        with replaying(traced.path) as replay:
            two_unnamed()

        assert (refunds(), replay.unused) == ([1, 2], [])


@pytest.mark.parametrize(("added", "denials"), [("x" * 2000, ["limit.output_bytes"]), ("short", [])])
def test_each_new_message_of_a_command_counts_toward_the_cap(traced, added, denials):
    @tool
    def fetch(call_id: Annotated[str, InjectedToolCallId], state: Annotated[dict, InjectedState]) -> Command:
        """Fetch it."""
        new = [ToolMessage(added, tool_call_id=call_id), HumanMessage("Go on.")]
        return Command(update={"messages": [*state["messages"], *new]})

    traced(tools={"fetch": {"max_output_bytes": 1000}})
    with suppress(mawl.PolicyDenied):
        create_agent(model("m", [("fetch", {})]), [fetch], name="clerk").invoke(
            {"messages": [("user", "y" * 2000)]}
        )

    assert traced.denials == denials
