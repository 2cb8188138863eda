"""Interrupts, and approval through them. The models are scripted."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

import mawl
from mawl_instrumentations.langgraph.approval import answer, ask_by_interrupt
from support.graphs import ASK, create_agent, model, paying, refund, refunds

THREAD = {"configurable": {"thread_id": "1"}}
LARGE = {"id": "large", "effect": "approve", "tool": "refund", "when": {"args.amount": {"gt": 100}}}


def clerk(*steps, tools=(refund,)):
    return create_agent(model("m", *steps), tools, name="clerk", checkpointer=InMemorySaver())


def single(node):
    return StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile(InMemorySaver())


def questions(state):
    return state.get("__interrupt__", [])


def test_an_interrupt_is_no_error_and_the_resumed_tool_is_charged_once(traced):
    @tool
    def confirm() -> str:
        """Ask the customer."""
        return interrupt("Sure?")

    agent = clerk([("confirm", {})], paying(5), paying(6), tools=[confirm, refund])
    traced(agents={"clerk": {"budget": {"tool_calls": 2}}})
    with mawl.scope():
        agent.invoke(ASK, THREAD)
        assert not any(span.failed for span in traced.spans)
        agent.invoke(Command(resume="yes"), THREAD)

    paused = [span.name for span in traced.having("mawl.stopped", "interrupted")]
    assert (paused, refunds()) == (["invoke_agent clerk", "execute_tool confirm"], [5])


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_the_call_waits_for_the_answer(traced, approved, is_async):
    def run(given):
        return asyncio.run(agent.ainvoke(given, THREAD)) if is_async else agent.invoke(given, THREAD)

    agent = clerk(paying(500))
    traced(rules=[LARGE], approver=ask_by_interrupt)
    (question,) = questions(run(ASK))
    assert (question.value["name"], question.value["arguments"], refunds()) == ("refund", {"amount": 500}, [])

    state = run(Command(resume=answer(question, approved=approved, by="desk-lead")))
    assert (state["messages"][-1].content, refunds()) == ("All done.", [500] * approved)
    assert traced.named("execute_tool refund")[-1]["mawl.approval.approver"] == "desk-lead"


def test_an_answer_covers_only_the_arguments_that_were_shown(traced):
    amount = 500
    graph = single(lambda state: refund.invoke({"amount": amount}) and None)
    traced(rules=[LARGE], approver=ask_by_interrupt)
    (first,) = questions(graph.invoke(ASK, THREAD))
    amount = 9000
    (second,) = questions(graph.invoke(Command(resume=answer(first, approved=True)), THREAD))
    (third,) = questions(graph.invoke(Command(resume=True), THREAD))
    assert (second.value["arguments"], refunds()) == ({"amount": 9000}, [])

    graph.invoke(Command(resume=answer(third, approved=True)), THREAD)
    assert refunds() == [9000]


def test_parallel_calls_are_answered_one_by_one_and_none_runs_twice(traced):
    agent = clerk(paying(5, 500, 600))
    traced(rules=[LARGE], approver=ask_by_interrupt)
    waiting = questions(agent.invoke(ASK, THREAD))
    answers = {q.id: answer(q, approved=q.value["arguments"]["amount"] == 600) for q in waiting}
    agent.invoke(Command(resume=answers), THREAD)

    assert refunds() == [5, 600]


def test_it_refuses_where_resuming_would_repeat_another_call(traced, caplog):
    traced(rules=[LARGE], approver=ask_by_interrupt)
    state = single(ToolNode([refund])).invoke({"messages": [model("m", paying(5, 500)).invoke("")]}, THREAD)
    assert (questions(state), refunds()) == ([], [5])
    assert "resuming would repeat" in caplog.text

    graph = single(lambda state: [refund.invoke({"amount": amount}) for amount in (500, 600)] and None)
    (question,) = questions(graph.invoke(ASK, THREAD))
    with pytest.raises(mawl.PolicyDenied):
        graph.invoke(Command(resume=answer(question, approved=True)), THREAD)
    assert refunds() == [5, 500]


def test_a_tool_node_with_one_call_may_ask_whatever_its_messages_are_called(traced):
    graph = StateGraph(dict).add_node("n", ToolNode([refund], messages_key="log")).add_edge(START, "n")
    traced(rules=[LARGE], approver=ask_by_interrupt)
    state = graph.compile(InMemorySaver()).invoke({"log": [model("m", paying(500)).invoke("")]}, THREAD)

    assert ([asked.value["name"] for asked in questions(state)], refunds()) == (["refund"], [])


def test_outside_a_graph_it_denies(traced):
    traced(rules=[LARGE], approver=ask_by_interrupt)
    with pytest.raises(mawl.PolicyDenied):
        refund.invoke({"amount": 500})

    assert refunds() == []


@tool
def transfer() -> Command:
    """Hand over to billing."""
    return Command(goto="billing", graph=Command.PARENT)


def desk(saver, boss=None):
    graph = StateGraph(MessagesState).add_edge(START, "boss")
    graph.add_node("boss", boss or create_agent(model("a", [("transfer", {})]), [transfer], name="boss"))
    steps = paying(5), paying(500), paying(6), paying(7)
    return graph.add_node("billing", create_agent(model("b", *steps), [refund], name="billing")).compile(
        saver
    )


@pytest.mark.parametrize("boss", [None, lambda state: Command(goto="billing")], ids=["tool", "node"])
def test_a_hand_off_is_asked_about_once(traced, boss):
    graph, asked = desk(InMemorySaver(), boss), []
    rule = {"id": "hand-off", "effect": "approve", "delegate": "billing"}
    traced(rules=[rule, LARGE], approver=ask_by_interrupt)
    state = graph.invoke(ASK, THREAD)
    while (waiting := questions(state)) and len(asked) < 4:
        asked.append(waiting[0].value["name"])
        state = graph.invoke(Command(resume=answer(waiting[0], approved=True)), THREAD)

    assert (asked, refunds()) == (["billing", "refund"], [5, 500, 6, 7])


def turn(given, state=None):
    policy = {"default": "allow", "agents": {"boss": {"budget": {"tool_calls": 4}}}, "rules": [LARGE]}
    mawl.instrument(mawl.Policy(version=1, **policy), "traces.json", approver=ask_by_interrupt)
    with (
        SqliteSaver.from_conn_string("checkpoints.db") as saver,
        mawl.scope(conversation="c", state=state) as run,
    ):
        return desk(saver).invoke(given, THREAD), run.save()


def test_the_wait_and_the_budget_outlive_the_process(traced):
    state, saved = turn(ASK)
    Path("waiting.json").write_text(json.dumps([questions(state)[0].value, saved]))
    assert refunds() == [5]

    script = f"import runpy, sys; sys.path = {sys.path!r}; runpy.run_path({__file__!r}, run_name='__main__')"
    subprocess.run([sys.executable, "-c", script], check=True)

    # The boss's budget, though the boss is not run again: the transfer, and three refunds.
    assert (refunds(), traced.denials) == ([5, 500, 6], ["budget.tool_calls"])


if __name__ == "__main__":
    shown, saved = json.loads(Path("waiting.json").read_text())
    turn(Command(resume=answer(shown, approved=True)), saved)
