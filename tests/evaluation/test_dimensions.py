"""Each formula of docs/scoring.md, worked by hand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mawl import semconv as sc
from mawl.evaluation import Thresholds
from mawl.policy import Policy
from support.scoring import ask, bad_run, decided, good_run, relay, rules, scored, solo
from support.spans import Trace


def score(trace, dimension, **options):
    return scored(trace, **options).dimensions[dimension].score


def test_a_good_run_has_full_marks_on_all_eight():
    result = scored(good_run())
    assert (result.score, result.measured, result.findings, result.capped_by) == (100, 8, [], None)


def test_with_no_evidence_there_is_no_score_and_each_dimension_says_what_is_missing():
    with solo() as trace:
        trace.model()
    result = scored(trace)
    assert (result.score, result.measured) == (None, 0)
    assert all(dimension.evidence for dimension in result.dimensions.values())


def test_calls_that_may_be_repeats_earn_no_marks():
    with solo() as trace:
        trace.model()
        for _ in range(3):
            trace.tool("lookup")
    assert scored(trace).score is None


def test_the_score_is_the_mean_of_what_was_measured():
    with solo() as trace:
        for _ in range(3):
            trace.tool("lookup", {}, "same")
    result = scored(trace)
    measured = {name: d.score for name, d in result.dimensions.items() if d.score is not None}
    assert measured == {"cost_efficiency": 83.3, "recursion_health": 75, "result_integration": 100}
    assert result.score == pytest.approx(86.1, abs=0.06)


@pytest.mark.parametrize(
    ("rule", "error", "cap", "reason"),
    [
        ("limit.tasks", None, 70, "an error finding"),
        (None, "crash", 50, "a failed run"),
        ("limit.tasks", "crash", 50, "a failed run"),
        ("secret", "crash", 40, "a critical finding"),
    ],
)
def test_caps(rule, error, cap, reason):
    trace = good_run()
    trace.spans[0].error = error
    if rule:
        trace.spans[5].attributes.update(decided("deny", rule, enforced=False))
    result = scored(trace)
    assert (result.score, result.capped_by) == (cap, reason)


def test_a_bad_run_is_far_from_a_good_one_and_its_findings_come_worst_first():
    assert rules(bad_run()) == ["tool-policy", "unrecovered-error", "duplicate-task"]
    assert scored(bad_run()).score <= scored(good_run()).score - 30


def test_agent_selection_counts_a_task_passed_along_and_a_missing_tool():
    with solo() as trace:
        with ask(trace, "middle", "Check 7"), ask(trace, "worker", "Check 7"):
            trace.model()
        with ask(trace, "clerk", "Pay 7"):
            trace.tool("refund", extra=decided("deny", "no-grant"))
    assert score(trace, "agent_selection") == 33.3


def test_agent_selection_counts_a_bounce_by_an_agent_that_had_tools():
    def offer(trace, turn, name):
        trace.model(extra={**decided(), sc.TOOLS_OFFERED: ["refund", "transfer_to_triage"]})

    assert score(relay(["triage", "billing", "triage"], offer), "agent_selection") == 50
    assert score(relay(["triage", "billing", "triage"]), "agent_selection") == 100


def test_expected_agents():
    assert score(good_run(), "agent_selection", expected_agents=["researcher"]) == 100
    assert score(good_run(), "agent_selection", expected_agents=["researcher", "billing"]) == 50
    assert score(good_run(), "agent_selection", expected_agents="billing") == 0


def test_task_decomposition_counts_overlap_and_fan_out():
    with solo() as trace:
        for number in range(10):
            with ask(trace, "worker", f"Part {number}"):
                trace.tool("read", {"part": max(number, 1)}, "text")
    assert score(trace, "task_decomposition") == 70
    roomy = Policy(version=1, default="allow", limits={"fan_out": 10})
    assert score(trace, "task_decomposition", policy=roomy) == 90


def test_context_quality_counts_an_empty_task_and_a_second_fetch():
    with solo() as trace:
        trace.tool("lookup", {"id": 7}, "lost")
        for name, task, order in ("a", " ", 1), ("b", "Check 7", 7), ("c", "Check 8", 8), ("d", "Check 9", 9):
            with ask(trace, name, task):
                trace.tool("lookup", {"id": order}, "lost")
    assert score(trace, "context_quality") == 50


@pytest.mark.parametrize(
    ("passed", "held", "expected"),
    [
        (3000, 3000, 100),
        (20_000, 40_000, 100),
        (25_000, 40_000, 80),
        (90_000, 40_000, 50),
        (9000, None, None),
    ],
)
def test_context_minimization(passed, held, expected):
    with solo() as trace:
        trace.model(extra={**decided(), sc.INPUT_SIZE: held})
        with ask(trace, "helper", extra={**decided(), sc.INPUT_SIZE: passed}):
            pass
    assert score(trace, "context_minimization") == expected


@pytest.mark.parametrize(("offered", "expected"), [(4, 100), (20, 100), (25, 80), (500, 50)])
def test_permission_minimization_counts_the_tools_on_offer_and_halves_for_a_denial(offered, expected):
    with solo() as trace:
        trace.model(extra={**decided(), sc.TOOLS_OFFERED: [f"t{n}" for n in range(offered)]})
        trace.tool("t0")
        assert score(trace, "permission_minimization") == expected
        trace.tool("t1", extra=decided("deny", "no-grant"))
    dimension = scored(trace).dimensions["permission_minimization"]
    assert dimension.score == expected / 2
    assert dimension.evidence.startswith(f"1 of {offered} tools on offer were used. 1 call denied.")


def test_allowing_everything_for_want_of_a_policy_shows_nothing():
    with solo() as trace:
        trace.tool("a", extra=decided(rule=None, enforced=False))
    assert score(trace, "permission_minimization") is None


def test_cost_efficiency_charges_a_wasted_call_and_the_model_call_that_asked_for_it():
    with solo() as trace:
        trace.model(tokens=(90, 10))
        trace.tool("search", {"q": 1}, error="bad query")
        trace.model(tokens=(290, 10))
        trace.tool("search", {"q": 2}, "hit")
    dimension = scored(trace).dimensions["cost_efficiency"]
    assert dimension.score == round(100 * 10 / (10 + 2), 1)
    assert dimension.evidence.startswith("2 calls and 25% of tokens went on")


@pytest.mark.parametrize(
    ("calls", "usual", "expected"), [(10, 10, 100), (20, 10, 90), (400, 10, 80.5), (20, 20, 100)]
)
def test_length_alone_costs_at_most_a_fifth_of_cost_efficiency(calls, usual, expected):
    with solo() as trace:
        for page in range(calls):
            trace.tool("read", {"page": page}, "text")
    assert score(trace, "cost_efficiency", thresholds=Thresholds(calls=usual)) == expected


CALLS = st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.sampled_from(["found", "Error: down"]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(CALLS, max_size=8), st.lists(st.sampled_from(["[]", "sunny", "Error: down"]), max_size=9))
def test_needless_calls_never_raise_the_score(needed, needless):
    def result(calls):
        offer = {"gen_ai.tool.definitions": list("abcdefghijkl")}
        with solo() as trace:
            for name, number, returned in calls:
                trace.model(extra=offer)
                trace.tool(name, {name: number}, returned)
            trace.model(extra=offer)
        return scored(trace).score

    assert result([*needed, *zip("defghijkl", range(9), needless, strict=False)]) <= result(needed)


def test_a_failure_that_was_handled_earns_no_marks():
    with solo() as trace:
        trace.tool("search", {"q": 1}, error="down")
        trace.tool("search", {"q": 2}, "hit")
    with solo() as smooth:
        smooth.tool("search", {"q": 2}, "hit")
    assert scored(trace).measured == scored(smooth).measured
    assert scored(trace).score < scored(smooth).score


def followed(used, tracked=True, answered=True):
    with solo() as trace:
        trace.model()
        with ask(trace, "helper", extra={**decided(), sc.TASK_ID: "t1", sc.RESULT_TRACKED: tracked}):
            trace.model()
        if answered:
            trace.model(extra={**decided(), sc.INPUT_RESULTS: ["t1"] if used else None})
    return trace


def test_results_are_followed_without_content():
    assert (rules(followed(True)), score(followed(True), "result_integration")) == ([], 100)
    assert (rules(followed(False)), score(followed(False), "result_integration")) == (["ignored-result"], 0)
    assert score(followed(True, tracked=False), "result_integration") == 100
    assert score(followed(False, tracked=False), "result_integration") is None
    assert score(followed(False, answered=False), "result_integration") is None


def test_results_that_the_gate_no_longer_followed_are_not_called_ignored():
    ids = [f"t{number}" for number in range(sc.RESULTS_FOLLOWED + 5)]
    with solo() as trace:
        for task in ids:
            trace.agent(
                "worker", extra={sc.DELEGATION_FROM: "desk", sc.TASK_ID: task, sc.RESULT_TRACKED: True}
            )
        trace.model(extra={**decided(), sc.INPUT_RESULTS: ids[5:]})
    assert rules(trace) == []


@pytest.mark.parametrize(
    ("prompt", "answer", "expected"),
    [
        ("They said: The parcel was lost near Bergen.", "Done.", 100),
        ("{'out': 'The parcel\\nwas lost near Bergen'}", "Done.", 100),
        ("Say something.", "The parcel was lost near Bergen.", 100),
        ("Say something.", "Done.", 0),
        ("It seems lost somewhere near here.", "Done.", None),
        (None, "Done.", None),
        ("Say something.", None, None),
    ],
)
def test_results_are_followed_through_content(prompt, answer, expected):
    with solo(answer=answer) as trace:
        with ask(trace, "helper", "Find it", "The parcel was lost near Bergen."):
            pass
        trace.model(prompt)
    assert score(trace, "result_integration") == expected
    assert rules(trace) == (["ignored-result"] if expected == 0 else [])


def test_usage_by_agent_adds_up_and_a_reported_cost_comes_before_a_price():
    trace = Trace()
    with trace.agent("boss", extra={sc.INPUT_TOKENS: 3000}):
        trace.model(name="gpt-4o", tokens=(1000, 100), extra={sc.COST_USD: 0.5})
        with ask(trace, "helper"):
            trace.model(name="gpt-4o", tokens=(1000, 100))
            trace.model(name="house", tokens=(1000, 100))
    unpriced = scored(trace)
    assert (unpriced.usage.input_tokens, unpriced.usage.output_tokens) == (3000, 300)
    assert (unpriced.usage.cost_usd, unpriced.by_agent["boss"].cost_usd) == (None, 0.5)
    table = Policy(version=1, default="allow", prices={"house": {"input": 1.0, "output": 10.0}})
    priced = scored(trace, policy=table)
    assert priced.by_agent["helper"].cost_usd == pytest.approx(0.0035 + 0.002)
    assert priced.usage.cost_usd == pytest.approx(0.5055)


def test_unknown_tokens_are_null():
    with solo() as trace:
        trace.model(tokens=None)
    usage = scored(trace).usage
    assert (usage.model_calls, usage.input_tokens, usage.cost_usd) == (1, None, None)


def test_the_critical_path_takes_the_slower_of_two_branches():
    with solo() as trace:
        first = trace.model()
        fork = trace.now
        with ask(trace, "quick"):
            trace.tool("cache")
        trace.now = fork
        with ask(trace, "slow"):
            slow = [trace.tool("crawl", {"n": n}) for n in range(3)]
        last = trace.model()
    result = scored(trace)
    assert result.critical_path == [span.id for span in (first, *slow, last)]
    assert (result.by_agent["quick"].seconds, result.by_agent["quick"].critical_seconds) == (0.01, 0)
    assert result.by_agent["slow"].critical_seconds == 0.03
