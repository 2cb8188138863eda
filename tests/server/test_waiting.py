"""A run that has gone quiet: it may wait for a person, be in a long call, or have crashed."""

import inspect
import shutil

import pytest
from opentelemetry.sdk.trace import TracerProvider

import mawl
from mawl.cli.serve import serve
from mawl.evaluation import Evaluator
from support.scoring import ask, bad_run, decided, good_run, scored, solo
from support.spans import SERVER, Trace, request

HOUR = inspect.signature(serve).parameters["idle"].default


@pytest.fixture
def server(start):
    return start(idle=HOUR)


def counted(server):
    return {one.labels["status"]: one.value for one in server.metrics().named("mawl_runs_total") if one.value}


def states(server):
    return [run["status"] for run in server.listed()]


def after_a_call():
    with solo() as trace:
        trace.model()
        trace.tool("lookup")
    return trace


def after_a_failure():
    with solo() as trace:
        trace.tool("lookup", error="down")
    return trace


def after_a_whole_delegate():
    trace = Trace()
    with trace.workflow("desk"), trace.agent("clerk"):
        trace.model()
    return trace


@pytest.mark.parametrize("make", [after_a_call, after_a_failure, after_a_whole_delegate, good_run])
def test_a_long_wait_is_not_counted_until_the_run_ends(server, make):
    trace = make()
    server.send(trace.spans[1:])
    for seconds in 61, 300, 3000:
        server.work(seconds)
        assert (states(server), counted(server)) == (["waiting"], {})
    assert server.listed()[0]["score"] is None
    assert "has gone quiet" in server.get(f"/runs/{trace.id}").text
    server.send(trace.spans[:1])
    server.work(2)
    result = scored(trace)
    assert counted(server) == {result.status: 1} == {"completed": 1}
    assert server.metric("mawl_run_score_sum") == (result.score or 0)
    assert server.metric("mawl_findings_total") == len(result.findings)


def test_an_agent_that_outlasts_its_request_may_wait_too(server):
    trace = Trace()
    with trace.span("POST /jobs", kind=SERVER), trace.agent("clerk") as agent:
        trace.model()
    server.send([span for span in trace.spans if span is not agent])
    for seconds in 2, 600:
        server.work(seconds)
    server.send([agent])
    server.work(2)
    assert counted(server) == {"completed": 1}


def test_an_instrumented_app_that_waits_for_its_approver(server, tmp_path):
    def approver(request):
        assert mawl.flush()
        server.work(299)
        seen.append((states(server), counted(server)))
        return True

    seen, policy = [], tmp_path / "policy.yaml"
    policy.write_text("version: 1\ndefault: allow\nrules: [{id: ask, effect: approve, tool: pay}]\n")
    look, pay = (mawl.tool(name=name)(lambda: "done") for name in ("look", "pay"))
    with mawl.instrument(policy, endpoint=server.url, approver=approver):
        mawl.agent(name="clerk")(lambda: [look(), pay()])()
        assert mawl.flush()
    server.work(2)
    assert (seen, counted(server)) == ([(["waiting"], {})], {"completed": 1})


def test_a_crashed_run_alerts_at_once_and_is_counted_in_the_end(server):
    server.send(bad_run().spans[1:])
    server.work(5)
    assert (
        server.metric("mawl_findings_total") == server.metric("mawl_findings_total", rule="tool-policy") == 1
    )
    server.work(HOUR - 6)
    assert (counted(server), server.metric("mawl_findings_total")) == ({}, 1)
    server.work(1)
    assert (counted(server), server.metric("mawl_serve_open_runs")) == ({"incomplete": 1}, 0)
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1


def test_errors_that_were_in_doubt_alert_after_a_minute_of_silence(start, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\ndefault: allow\nrules: [{id: never, effect: deny, tool: wire}]\n")
    server = start(idle=HOUR, evaluator=Evaluator(policy=policy))
    with solo() as trace, ask(trace, "clerk"):
        trace.tool("wire")
    server.send(trace.spans[1:])
    server.work(60)
    assert (server.metric("mawl_findings_total", rule="tool-policy"), counted(server)) == (1, {})


def test_restarts_do_not_put_off_the_count(start):
    server = start(idle=HOUR)
    server.send(good_run().spans[1:])
    for _ in range(3):
        server.work(HOUR / 4)
        server = start(idle=HOUR, now=server.now)
        assert (states(server), counted(server)) == (["waiting"], {})
    server.work(HOUR / 4)
    assert counted(server) == {"incomplete": 1}


def test_a_crashed_run_is_counted_though_its_spans_are_pruned_first(server):
    trace = bad_run()
    server.send(trace.spans[1:])
    server.work(60)
    shutil.rmtree(".mawl/traces")
    server.work(60)
    assert counted(server) == {}
    server.work(HOUR)
    assert (counted(server), states(server)) == ({"incomplete": 1}, [])
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1
    assert server.metric("mawl_run_score_sum") == Evaluator()(trace.run(trace.spans[1:])).score


@pytest.mark.parametrize("remote", [{"flags": 0x301}, {"kind": SERVER}])
def test_a_run_that_another_service_started_does_not_wait_for_that(server, remote):
    body = request(good_run().spans)
    body["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= {"parentSpanId": "ab" * 8, **remote}
    server.post(body)
    server.work(60)
    assert counted(server) == {"completed": 1}


def test_a_run_inside_a_span_that_is_sent_elsewhere_does_not_wait_for_that(server):
    with mawl.instrument(endpoint=server.url):
        with TracerProvider(shutdown_on_exit=False).get_tracer("web").start_as_current_span("handler"):
            mawl.agent(name="clerk")(mawl.tool(name="look")(lambda: "done"))()
        assert mawl.flush()
    server.work(60)
    assert counted(server) == {"completed": 1}


def test_a_run_that_was_cancelled_has_nothing_to_wait_for(server):
    trace = Trace()
    with trace.agent("clerk", extra={"mawl.stopped": "cancelled", **decided("allow")}):
        trace.model()
    server.send(trace)
    server.work(2)
    assert counted(server) == {"incomplete": 1}


def test_a_run_that_a_real_framework_pauses_for_a_person_is_paused(server):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import interrupt

    pay = mawl.tool(name="pay")(lambda: interrupt("May I?"))
    with mawl.instrument(endpoint=server.url):
        graph = StateGraph(MessagesState).add_node("clerk", lambda _: pay()).add_edge(START, "clerk")
        graph.compile(InMemorySaver()).invoke({"messages": []}, {"configurable": {"thread_id": "1"}})
        assert mawl.flush()
    server.work(2)
    assert (counted(server), states(server)) == ({"paused": 1}, ["paused"])
