"""Time, the critical path, and how much a delegation passes on."""

import json

import pytest

import mawl
from mawl import gate
from mawl import semconv as sc
from support.scoring import ask, scored, solo
from support.spans import TICK, Trace

SECOND = 100 * TICK


def times(trace, agent):
    share = scored(trace).by_agent[agent]
    return round(share.seconds, 3), round(share.critical_seconds, 3)


def slow_model(trace):
    with trace.model() as call:
        trace.now += SECOND
    return call


@pytest.mark.parametrize("comes_back", [False, True])
@pytest.mark.parametrize("outlasts", [False, True])
def test_the_path_goes_through_a_subgraph_beside_which_an_agent_stayed_open(comes_back, outlasts):
    trace = Trace()
    with trace.workflow("desk") as desk:
        with trace.agent("reception") as reception:
            calls = [trace.model()]
            with trace.workflow("office") as office, trace.agent("assessor"):
                calls.append(slow_model(trace))
            calls += [trace.model()] if comes_back else []
        office.parent = desk.id
        if not (outlasts or comes_back):
            reception.end = office.end - 1

    assert scored(trace).critical_path == [call.id for call in calls]
    assert times(trace, "assessor") == (1.02, 1.02)


def test_a_subgraph_that_runs_beside_a_slower_agent_is_not_on_the_path():
    trace = Trace()
    with trace.workflow("desk"):
        fork = trace.now
        with trace.agent("slow"):
            call = slow_model(trace)
        joined, trace.now = trace.now, fork + 1
        with trace.workflow("office"), trace.agent("quick"):
            trace.model()
        trace.now = joined

    assert scored(trace).critical_path == [call.id]


def test_a_tool_keeps_its_own_time_around_an_inner_call():
    trace = Trace()
    with trace.agent("buyer"), trace.tool("fetch") as fetch:
        trace.now += SECOND
        tidy = trace.tool("tidy")

    assert times(trace, "buyer") == ((fetch.end - fetch.start) / 1e9,) * 2
    assert scored(trace).critical_path == [fetch.id, tidy.id]


def test_a_tool_that_works_before_it_delegates_keeps_that_time_and_no_more():
    trace = Trace()
    with trace.agent("buyer"), trace.tool("ask"):
        trace.now += SECOND
        with trace.agent("helper"):
            slow_model(trace)

    assert (times(trace, "buyer"), times(trace, "helper")) == ((1.03, 1.03), (1.02, 1.02))


def test_an_inner_call_that_outlives_its_tool_takes_no_time_from_it():
    trace = Trace()
    with trace.agent("buyer"), trace.tool("fetch") as fetch:
        late = trace.tool("log")
    late.start, late.end = fetch.end + SECOND, fetch.end + 2 * SECOND

    assert times(trace, "buyer")[0] == 1 + (fetch.end - fetch.start) / 1e9


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


@pytest.mark.parametrize("history", [10, 40_000])
def test_a_hand_off_passes_its_history_and_not_the_delegates_instructions(history):
    trace = Trace()
    with trace.workflow("desk"):
        with trace.agent("reception"):
            trace.tool("transfer_to_porter", {})
        with trace.agent("porter", "Where is the lift?"):
            messages = [said("system", "Be brief. " * 900), said("user", "x" * history)]
            trace.model(extra={sc.INPUT_MESSAGES: json.dumps(messages, separators=(",", ":"))})

    assert history < scored(trace).counts.context_bytes < history + 100


def test_with_capture_off_mawls_spans_tell_the_two_apart(traced):
    class Asking(gate.ModelCall):
        def given(self):
            return gate.History([said("user", "x" * 5000)], dict, [said("system", "Be brief. " * 900)])

    traced()
    with mawl.scope():
        gate.run(gate.AgentCall("reception"), lambda: gate.hand_off("porter"))
        gate.run(gate.AgentCall("porter"), lambda: gate.run(Asking("small"), str))

    assert 5000 < traced.runs()[0].counts.context_bytes < 5100


def test_a_delegation_that_returns_passes_its_task():
    with solo() as trace, ask(trace, "helper", "x" * 500):
        trace.model("y" * 9000)

    assert 500 < scored(trace).counts.context_bytes < 600
