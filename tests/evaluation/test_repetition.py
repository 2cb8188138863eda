"""Work done twice is found; work that only looks alike is not."""

import pytest

from mawl import semconv as sc
from mawl.evaluation import Thresholds
from mawl.policy import Policy
from support.scoring import ask, effects, relay, rules, scored, solo
from support.spans import Trace


def calls(*made):
    with solo() as trace:
        for name, arguments, result, *declared in made:
            trace.model()
            trace.tool(name, arguments, result, extra=effects(*declared) if declared else None)
    return trace


READ = "balance", {"id": 7}, "0.00"


def test_three_equal_calls_are_one_finding_that_cites_them_all():
    trace = calls(READ, ("weather", {}, "rain"), READ, READ)
    [finding] = scored(trace).findings
    assert (finding.rule, finding.severity, finding.agent) == ("repeated-tool-call", "warning", "desk")
    assert finding.count == 3
    assert finding.span_ids == [span.id for span in trace.spans if span.name.endswith("balance")]


def test_digests_show_repeats_without_content():
    with solo() as trace:
        for _ in range(3):
            trace.tool("balance", extra={sc.INPUT_DIGEST: "a1", sc.OUTPUT_DIGEST: "b2"})
    assert rules(trace) == ["repeated-tool-call"]


def poll(state):
    return "job", {"id": 1}, state


WAIT = "wait", {"seconds": 5}, "ok"


@pytest.mark.parametrize(
    "made",
    [
        pytest.param([READ, READ], id="twice"),
        pytest.param([poll("10%"), poll("60%"), poll("done")], id="polling"),
        pytest.param([poll("pending")] * 4 + [poll("done")], id="polling that ends"),
        pytest.param([poll("busy"), WAIT] * 3 + [poll("done")], id="waiting between polls"),
        pytest.param([("list", {"page": n}, "[]") for n in range(5)], id="paging"),
        pytest.param([("next_page", {}, f"page {n}") for n in range(5)], id="a cursor"),
        pytest.param([("balance", None, None)] * 5, id="no content"),
        pytest.param([("balance", {"id": 7}, None)] * 5, id="no results"),
        pytest.param([("balance", "<redacted>", "<redacted>")] * 5, id="redacted"),
        pytest.param(
            [step for n in range(3) for step in (READ, ("pay", {"n": n}, "ok", "external"))],
            id="looking again after a change",
        ),
    ],
)
def test_no_repeat(made):
    assert rules(calls(*made)) == []


def test_repeats_are_counted_within_one_agent_run():
    with solo() as trace:
        for name in "abc":
            with ask(trace, name):
                trace.tool(*READ)
    assert rules(trace) == []


def test_the_threshold_moves():
    assert rules(calls(READ, READ), thresholds=Thresholds(repeats=2)) == ["repeated-tool-call"]
    assert rules(calls(READ, READ, READ), thresholds=Thresholds(repeats=4)) == []


REFUND = "refund", {"order": 7}, "sent", "external"
TESTS = "run_tests", {}, "1 failed", "execute"


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ([REFUND, ("mail", {}, "ok", "external"), REFUND], ["repeated-side-effect"]),
        ([REFUND] * 3, ["repeated-side-effect"]),
        ([TESTS, TESTS], ["repeated-side-effect"]),
        ([TESTS, ("edit", {"text": "x"}, "ok", "write"), TESTS], []),
        ([REFUND, ("refund", {"order": 8}, "sent", "external")], []),
        ([REFUND[:3]] * 2, []),
        ([("fetch", {"page": "home"}, "hi", "read", "network")] * 2, []),
    ],
)
def test_repeated_side_effect(made, expected):
    assert rules(calls(*made)) == expected


def test_a_side_effect_that_failed_may_be_tried_again():
    with solo() as trace:
        trace.tool("refund", {"order": 7}, error="down", extra=effects("external"))
        trace.tool("refund", {"order": 7}, "sent", extra=effects("external"))
    assert rules(trace) == []


def tasks(*given):
    with solo() as trace:
        for name, task, answer, *tools in given:
            with ask(trace, name, task, answer, error=None if answer else "boom"):
                for tool in tools:
                    trace.tool(*tool)
    return trace


@pytest.mark.parametrize(
    "given",
    [
        pytest.param([("a", "Check 7", "Lost."), ("a", "Check 7", "It was lost.")], id="at once"),
        pytest.param(
            [("a", "Check 7", "Lost."), ("b", "Other", "Ok."), ("a", "Check 7", "Lost.")], id="same answer"
        ),
        pytest.param(
            [("a", "Check 7", "Lost.", READ), ("b", "Other", "Ok."), ("a", "Check 7", "Gone.", READ)],
            id="same calls",
        ),
        pytest.param(
            [("a", "Check 7", "Lost.", poll("as of 9:00")), ("a", "Check 7", "Lost.", poll("as of 9:01"))],
            id="same answer from results that carry a time",
        ),
    ],
)
def test_duplicate_task(given):
    assert rules(tasks(*given)) == ["duplicate-task"]


@pytest.mark.parametrize(
    "given",
    [
        pytest.param([("a", "Check 7", "Lost."), ("a", "Check 8", "Lost.")], id="another task"),
        pytest.param([("a", "Review", "Fine."), ("b", "Review", "Fine.")], id="a second opinion"),
        pytest.param([("a", "Check 7", None), ("a", "Check 7", "Lost.")], id="after a failure"),
        pytest.param([("a", None, "Lost."), ("a", None, "Lost.")], id="unknown tasks"),
        pytest.param(
            [
                ("critic", "Review", "Too long."),
                ("writer", "Shorten", "Done."),
                ("critic", "Review", "Good."),
            ],
            id="after other work",
        ),
        pytest.param(
            [("a", "Status?", "Busy.", poll("busy")), ("a", "Status?", "Done.", poll("done"))], id="polling"
        ),
    ],
)
def test_no_duplicate_task(given):
    assert rules(tasks(*given)) == []


def test_samples_taken_side_by_side_are_no_duplicates():
    with solo() as trace:
        spans = [trace.agent("solver", "Solve it", "42") for _ in range(3)]
    assert rules(trace) == ["duplicate-task"]
    for span in spans:
        span.start, span.end = spans[0].start, spans[-1].end
    assert rules(trace) == []


def recursion(inner_task, work=False):
    trace = Trace()
    with trace.agent("planner", "Plan the trip"), ask(trace, "booker", "Book it"):
        if work:
            trace.tool("search", {"to": "Oslo"}, "3 flights")
        with ask(trace, "planner", inner_task):
            trace.model()
    return trace


def test_a_task_that_comes_back_unchanged_is_a_loop():
    [finding] = scored(recursion("Plan the trip")).findings
    assert (finding.rule, finding.severity) == ("delegation-loop", "error")
    assert "planner → booker → planner" in finding.message


def test_recursion_with_a_new_task_or_with_progress_is_no_loop():
    assert rules(recursion("Plan day two")) == []
    assert rules(recursion("Plan the trip", work=True)) == []


def test_hand_offs_back_and_forth_with_nothing_done_are_one_loop():
    assert rules(relay(["triage", "billing"] * 4)) == ["delegation-loop"]


def test_doing_the_same_thing_on_every_lap_is_no_progress():
    def work(trace, turn, name):
        trace.tool(*READ)

    assert "delegation-loop" in rules(relay(["triage", "billing"] * 4, work))


def new_result(trace, turn, name):
    if name != "boss":
        trace.tool("search", {"query": turn}, f"result {turn}")


def long_reply(trace, turn, name):
    trace.model(tokens=(100, 400))


@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(relay(["triage", "billing", "triage"]), id="one hand-back"),
        pytest.param(relay(["triage", "billing", "triage", "tech", "triage"]), id="two wrong guesses"),
        pytest.param(relay(["boss", "worker"] * 6, new_result), id="a supervisor making progress"),
        pytest.param(relay(["writer", "critic"] * 4, long_reply), id="work in words"),
        pytest.param(
            relay(["writer", "critic"] * 4, lambda _, turn, name: f"note {turn}"), id="work in notes"
        ),
    ],
)
def test_healthy_hand_offs_have_no_finding(trace):
    assert rules(trace) == []


def test_a_worker_handed_the_same_goal_again_is_no_duplicate_while_it_does_new_work():
    trace = relay(["boss", "worker"] * 3, new_result)
    for span in trace.spans:
        if span.name.startswith("invoke_agent"):
            span.attributes["gen_ai.input.messages"] = '[{"role": "user", "content": "Plan my trip"}]'
    assert rules(trace) == []


@pytest.mark.parametrize(
    ("first", "last", "found"), [("read", "external", ["repeated-side-effect"]), ("external", "read", [])]
)
def test_the_last_matching_glob_declares_a_tool_as_it_does_for_the_engine(first, last, found):
    with solo() as trace:
        for _ in range(2):
            trace.tool("send_mail", {"to": "a"}, "sent")
    tools = {"*": {"effects": [first]}, "send_*": {"effects": [last]}}
    assert rules(trace, policy=Policy(version=1, default="allow", tools=tools)) == found
