"""`conversation:ID`, and the filters of `mawl runs`."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

import mawl
from mawl.traces import TraceError, resolve
from support.scoring import mawl as command
from support.spans import EPOCH, Trace

CAP = {"id": "cap", "effect": "deny", "tool": "refund", "when": {"args.amount": {"gt": 100}}}
refund = mawl.tool(name="refund")(lambda amount: "sent")


@mawl.agent
def clerk(amount):
    with suppress(mawl.PolicyDenied):
        return refund(amount) if amount else "hello"


def turn(conversation, amount, **scope):
    with mawl.scope(conversation=conversation, **scope):
        clerk(amount)


def record(out=None, **options):
    policy = mawl.Policy(version=1, default="allow", rules=[CAP])
    mawl.instrument(policy, out, capture="content", state_url="memory", **options)


def amounts(name):
    mawl.flush()
    return [[step.input["amount"] for step in run.steps if step.kind == "tool"] for run in resolve(name)]


@pytest.mark.parametrize("out", [None, "chat#1.jsonl"])
@pytest.mark.parametrize("id", ["c-1", "é/\"'\\<&>", 17, "a#b:c"])
def test_it_is_all_of_a_conversations_turns_in_order(id, out):
    record(out)
    for amount, conversation in enumerate([id, f"{id}0", id, "other", id], 1):
        turn(conversation, amount, note=id)

    assert amounts(f"{out}#" * bool(out) + f"conversation:{id}") == [[1], [3], [5]]


def test_run_finds_it_in_files_for_each_command():
    record("chat.jsonl")
    for amount, conversation in enumerate("aba", 1):
        turn(conversation, amount)
    mawl.flush()

    for words in ("evaluate",), ("evaluate", "--from-otlp"), ("trace", "show"), ("workflow", "inspect"):
        done = command(*words, "chat.jsonl", "--run", "conversation:a", "--format", "json")
        assert len(json.loads(done.out)["runs"]) == 2, words


def test_a_trace_that_serves_several_conversations_gives_only_its_part():
    provider = TracerProvider()
    record("chat.jsonl", tracer_provider=provider)
    with provider.get_tracer("app").start_as_current_span("nightly batch"):
        for amount, conversation in enumerate("aba", 1):
            turn(conversation, amount)

    assert amounts("chat.jsonl#conversation:a") == [[1, 3]]
    assert [(run.status, run.lost_spans) for run in resolve("chat.jsonl#conversation:a")] == [
        ("completed", False)
    ]


def test_an_id_that_two_tenants_use_must_be_told_apart():
    record()
    for amount, tenant in enumerate(["north", "south", "north"], 1):
        turn("c-1", amount, tenant=tenant)
    with pytest.raises(TraceError, match=r"2 conversations have this id.* \(tenant 'south'\)$") as refused:
        amounts("conversation:c-1")
    north = next(word for word in str(refused.value).split() if word.startswith("#run:"))

    assert amounts(f"conversation:c-1{north}") == [[1], [3]]


def test_several_users_may_share_a_conversation():
    record()
    for amount, user in enumerate(["ann", "bob"], 1):
        turn("room", amount, user=user)

    assert amounts("conversation:room") == [[1], [2]]


@pytest.mark.parametrize(
    ("users", "is_one"), [(["ann", "ann"], True), (["ann", "bob"], False), ([None] * 2, False)]
)
def test_a_real_frameworks_threads_with_one_id_are_one_only_for_one_user(users, is_one):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph

    record()
    for user in users:
        graph = (
            StateGraph(MessagesState).add_node("clerk", lambda _: refund(1) and {}).add_edge(START, "clerk")
        )
        with mawl.scope(user=user):
            graph.compile(InMemorySaver()).invoke({"messages": []}, {"configurable": {"thread_id": "1"}})

    if is_one:
        assert amounts("conversation:1") == [[1], [1]]
    else:
        with pytest.raises(TraceError, match="2 conversations have this id"):
            amounts("conversation:1")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("conversation:c-2", "the local store has no conversation 'c-2'"),
        ("conversation:", "needs an id"),
        ("conversation:c-1#run:0000000000", "has no run whose id starts with"),
        ("absent.jsonl#conversation:c-1", "absent.jsonl"),
    ],
)
def test_one_that_is_not_there_is_named(name, message):
    record()
    turn("c-1", 1)
    with pytest.raises(TraceError, match=message):
        amounts(name)


def test_a_damaged_turn_does_not_pass_unnoticed():
    record()
    turn("c-1", 1)
    turn("c-1", 2)
    mawl.uninstrument()
    [segment] = Path(".mawl/traces").glob("*.jsonl")
    segment.write_bytes(segment.read_bytes()[:-30])

    assert command("evaluate", "conversation:c-1", "--fail-under", "1").code == 1


def test_other_instrumentors_sessions_are_conversations():
    for second, session in enumerate("aba"):
        trace = Trace(start=EPOCH + second * 10**9)
        with trace.agent("desk", extra={"session.id": session}):
            trace.tool("refund", {"amount": second})
        trace.write()

    assert amounts("traces.jsonl#conversation:a") == [[0], [2]]


@pytest.mark.parametrize("out", [None, "chat.jsonl"])
def test_runs_are_filtered(out):
    def listed(line):
        done = command("runs", *filter(None, [out]), *line.split(), "--format", "json")
        report = json.loads(done.out)
        assert done.code == 0
        return "".join(run["conversation"] for run in report["runs"]) + f" of {report['total']}"

    record(out)
    turn("a", 5, user="ann", tenant="north")
    turn("b", 500, user="anna", tenant="north")
    turn("c", 0, user=4417, tenant="south")
    mawl.flush()
    expected = {
        "": "cba of 3",
        "--user ann": "a of 1",
        "--user 4417": "c of 1",
        "--user north": " of 0",
        "--user nobody": " of 0",
        "--tenant north": "ba of 2",
        "--tenant north --limit 1": "b of 2",
        "--tenant north --denied": "b of 1",
        "--conversation c": "c of 1",
        "--agent clerk --limit 0": "cba of 3",
        "--agent refund": " of 0",
        "--tool refund": "ba of 2",
        "--rule cap": "b of 1",
        "--rule tool-policy": "b of 1",
        "--since 1h": "cba of 3",
        "--until 1h": " of 0",
    }

    assert {line: listed(line) for line in expected} == expected
    assert "No run matches." in command("runs", *filter(None, [out]), "--user", "nobody").out
    assert "is not a time" in command("runs", "--since", "yesterday").err
