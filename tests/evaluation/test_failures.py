"""What an agent does after a call fails."""

import pytest

from mawl import semconv as sc
from mawl.evaluation import Thresholds
from support.scoring import ask, hand_off, rules, scored, solo
from support.spans import Trace


def tries(pattern, same_arguments=False):
    """`x` is a failure and `.` a success."""
    with solo() as trace:
        for number, mark in enumerate(pattern):
            trace.model()
            arguments = {"query": 0 if same_arguments else number}
            trace.tool(
                "search",
                arguments,
                *([] if mark == "x" else [f"hit {number}"]),
                error="no" if mark == "x" else None,
            )
    return trace


@pytest.mark.parametrize("same_arguments", [False, True])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("x.", []),
        ("xxx.", []),
        ("x.x.x.x.", []),
        ("...x......x.....x...x..", []),
        ("x", ["unrecovered-error"]),
        (".xx", ["unrecovered-error"]),
        ("xxx", ["retry-storm", "unrecovered-error"]),
        (".......xxx", ["retry-storm", "unrecovered-error"]),
        ("xxxx.", ["retry-storm"]),
        ("xx.xx.", ["retry-storm"]),
    ],
)
def test_failing_again_and_again(pattern, expected, same_arguments):
    assert rules(tries(pattern, same_arguments)) == expected


def test_the_threshold_moves():
    assert "retry-storm" in rules(tries("xx"), thresholds=Thresholds(failures=2))


def test_calls_that_fail_side_by_side_are_one_try():
    with solo() as trace:
        spans = [trace.tool("search", {"query": n}, error="down") for n in range(5)]
        trace.tool("search", {"query": 0}, "hit")
    assert rules(trace) == ["retry-storm"]
    for span in spans:
        span.start, span.end = spans[0].start, spans[-1].end
    assert rules(trace) == []


def test_models_and_delegates_can_storm_too():
    with solo(error="gave up") as trace:
        for _ in range(3):
            trace.model(error="overloaded", tokens=None)
            with ask(trace, "helper", error="boom"):
                pass
    assert [(f.rule, f.count) for f in scored(trace).findings] == [("retry-storm", 3)] * 2


def test_a_code_writing_agent_whose_steps_keep_failing():
    trace = Trace(scope="openinference.instrumentation.smolagents")
    kind = "openinference.span.kind"
    with trace.span("CodeAgent.run", {kind: "AGENT"}):
        for number in range(1, 6):
            with trace.span(f"Step {number}", {kind: "CHAIN"}, error="AgentExecutionError: NameError"):
                trace.span("generate", {kind: "LLM", "llm.model_name": "small"})
    assert "retry-storm" in rules(trace)


def after_a_failure(then):
    with solo() as trace:
        trace.tool("fetch_invoice", {"order": 7}, error="down", extra={sc.ERROR_TYPE: "net.errors.Timeout"})
        trace.model()
        then(trace)
    return trace


def test_going_on_to_other_work_is_no_recovery():
    trace = after_a_failure(lambda trace: trace.tool("send_refund", {"order": 7, "amount": 5}, "sent"))
    [finding] = scored(trace).findings
    assert finding.message == (
        "desk's call of fetch_invoice failed (Timeout), and it went on to send_refund "
        "with no retry, alternative or escalation."
    )
    assert finding.span_ids == [trace.spans[1].id]


def by_a_delegate(trace):
    with ask(trace, "helper"):
        trace.tool("fetch_invoice", {"order": 7}, "pdf")


@pytest.mark.parametrize(
    "then",
    [
        pytest.param(lambda trace: trace.tool("fetch_invoice", {"order": "7"}, "pdf"), id="retry"),
        pytest.param(lambda trace: trace.tool("cachedInvoice", {"id": 7}, "pdf"), id="a tool of a like name"),
        pytest.param(
            lambda trace: trace.tool("ledger", {"order": 7}, "pdf"), id="the same question elsewhere"
        ),
        pytest.param(lambda trace: trace.tool("escalate_to_human", {}, "ok"), id="escalation"),
        pytest.param(lambda trace: hand_off(trace, "specialist"), id="hand-off"),
        by_a_delegate,
    ],
)
def test_recoveries(then):
    assert rules(after_a_failure(then)) == []


def test_a_shared_verb_is_no_alternative():
    assert rules(after_a_failure(lambda trace: trace.tool("fetch_weather", {}, "rain"))) == [
        "unrecovered-error"
    ]


def test_a_failure_that_ends_its_agent_is_reported_where_it_was_dropped():
    with solo() as trace:
        with ask(trace, "helper", "Get the invoice", error="down"):
            trace.tool("fetch_invoice", error="down")
        trace.model()
    assert [(f.rule, f.agent) for f in scored(trace).findings] == [("unrecovered-error", "desk")]


def test_giving_a_failed_task_to_another_agent_recovers_and_shows_a_poor_choice():
    with solo() as trace:
        for name, error in ("intern", "lost"), ("expert", None):
            with ask(trace, name, "Get the invoice", error=error):
                trace.model()
    result = scored(trace)
    assert (result.findings, result.dimensions["agent_selection"].score) == ([], 50)


def test_a_tool_handles_the_failures_inside_it():
    with solo() as trace, trace.tool("report", {}, "done"):
        trace.tool("optional_chart", error="no data")
    assert rules(trace) == []


def test_a_fallback_model_recovers():
    with solo() as trace:
        trace.model(name="large", error="overloaded")
        trace.model(name="small")
    assert rules(trace) == []


@pytest.mark.parametrize("stopped", [sc.INTERRUPTED, sc.CANCELLED])
def test_a_pause_is_no_failure(stopped):
    with solo() as trace:
        for _ in range(4):
            trace.tool("refund", error="paused", extra={sc.STOPPED: stopped, sc.INPUT_DIGEST: "a"})
    assert rules(trace) == []
