"""`evaluate` from Python: its sources, its options, and traces that are odd or incomplete."""

import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl import semconv as sc
from mawl.errors import MawlError
from mawl.evaluation import Evaluator, Fault, Rule, evaluate
from mawl.evaluation.dimensions import DIMENSIONS
from mawl.evaluation.rules import BUILT_IN, installed_rules
from mawl.report.data import encode
from mawl.report.outline import outline
from mawl.store import TraceStore
from support.scoring import (
    ask,
    bad_run,
    decided,
    effects,
    good_run,
    hand_off,
    mawl,
    relay,
    rules,
    scored,
    solo,
)
from support.spans import Trace

SCORING_PAGE = Path(__file__).parents[2] / "docs" / "scoring.md"


def test_paths_runs_and_lists_of_them_give_the_same_result():
    trace = bad_run()
    path = trace.write()
    expected = evaluate(trace.run()).runs
    assert expected[0].id == trace.id
    for source in (path, str(path), "*.jsonl", [path], iter([trace.run()])):
        assert evaluate(source).runs == expected


def test_runs_in_the_store_are_named_by_id_or_last():
    older, newer = good_run(), bad_run()
    segment = TraceStore.default().new_segment()
    older.write(segment), newer.write(segment)
    assert [run.id for run in evaluate("last", older.id).runs] == [newer.id, older.id]


def test_one_trace_in_two_files_is_one_run():
    trace = good_run()
    spans = trace.spans
    for name, trace.spans in ("a.json", spans[:3]), ("b.json", spans[3:]):
        trace.write(name)
    assert [run.score for run in evaluate("a.json", "b.json").runs] == [100]


def test_the_summary():
    other = Trace()
    other.span("GET /health")
    for trace in (good_run(), bad_run(), other):
        path = trace.write()
    report = evaluate(path)
    summary = report.summary
    assert (summary.runs, summary.spans, summary.skipped_spans) == (2, 8 + 18 + 1, 1)
    assert summary.mean_score == pytest.approx((100 + report.runs[1].score) / 2, abs=0.051)
    assert summary.findings == {"tool-policy": 1, "unrecovered-error": 1, "duplicate-task": 1}


@pytest.mark.parametrize("sources", [(), ([],), (7,), ({"resourceSpans": []},), ("absent.json",)])
def test_bad_sources(sources):
    with pytest.raises(MawlError):
        evaluate(*sources)


def test_an_ignored_rule_neither_reports_nor_caps():
    result = scored(bad_run(), ignore=["tool-policy", "duplicate-task"])
    assert [finding.rule for finding in result.findings] == ["unrecovered-error"]
    assert result.score > 70
    with pytest.raises(MawlError, match="did you mean retry-storm"):
        Evaluator(ignore="retry_storm")


def lookups(evidence):
    return [Fault("It looked.", [tool], tool.agent.name) for tool in evidence.tools]


def test_an_added_rule_caps_the_score_like_any_other():
    result = scored(good_run(), rules=[Rule("no-lookups", "error", lookups, "Guess.")])
    assert [(f.rule, f.agent, f.advice) for f in result.findings] == [("no-lookups", "researcher", "Guess.")]
    assert result.score == 70


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (Rule("budget", "error", lookups, ""), "two rules are called budget"),
        (Rule("mine", "fatal", lookups, ""), "one of these severities"),
        (Rule("mine", "info", lambda evidence: 1 / 0, ""), "mine failed on run .*ZeroDivisionError"),
    ],
)
def test_a_broken_rule_is_named(rule, message):
    with pytest.raises(MawlError, match=message):
        scored(good_run(), rules=[rule])


@pytest.mark.parametrize(
    ("target", "error"), [("RULE", None), ("Fault", "is not a"), ("ABSENT", "does not load")]
)
def test_rules_are_found_through_the_entry_point(tmp_path, monkeypatch, request, target, error):
    installed_rules.cache_clear()
    request.addfinalizer(installed_rules.cache_clear)
    (tmp_path / "house_rules.py").write_text(
        "from mawl.evaluation import Fault, Rule\n"
        "RULE = Rule('house', 'info', lambda evidence: [Fault('Seen.', evidence.agents)], 'None.')\n"
    )
    info = tmp_path / "house_rules-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: house-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[mawl.rules]\nhouse = house_rules:{target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "house_rules", raising=False)
    if error:
        with pytest.raises(MawlError, match=error):
            Evaluator()
    else:
        assert evaluate(good_run().run()).summary.findings == {"house": 1}


def busy(trace, turn, name):
    trace.tool("search", {"query": turn}, f"result {turn}")


@pytest.mark.parametrize("trace", [good_run(), bad_run(), relay(["boss", "worker"] * 3, busy)])
def test_losing_any_one_span_invents_no_fault(trace):
    evaluator = Evaluator()
    known = {*rules(trace), "incomplete-trace"}
    for lost in trace.spans:
        found = {
            f.rule for f in evaluator(trace.run([span for span in trace.spans if span is not lost])).findings
        }
        assert found <= known, lost.name
        if lost.parent and any(span.parent == lost.id for span in trace.spans):
            assert "incomplete-trace" in found


def test_a_chain_deeper_than_the_stack():
    trace = Trace()
    with ExitStack() as stack:
        for level in range(1500):
            stack.enter_context(trace.agent(f"agent{level % 700}", f"Task {level}"))
            trace.tool("step", {"level": level}, "ok")
    run = trace.run()
    result = Evaluator()(run)
    assert ([f.rule for f in result.findings], result.counts.depth) == (["delegation-depth"], 1499)
    assert sum(1 for _ in outline(run)) == 3000


def test_a_chain_too_deep_to_try_a_policy_on_is_refused_or_undecided():
    trace = Trace()
    with ExitStack() as stack:
        for level in range(502):
            stack.enter_context(trace.agent(f"agent{level}"))
        trace.tool("step")
    path = trace.write()
    Path("policy.yaml").write_text("{version: 1, default: allow}")
    for line in ["learn", path], ["preview", "policy.yaml", path]:
        done = mawl("policy", *line)
        assert (done.code, "a chain of over 500 delegations" in done.err) == (2, True)
    assert scored(trace, policy="policy.yaml").policy_check["undecided"] == 1


NAMES = st.sampled_from("abc")
TEXT = st.sampled_from([None, "", "one thing", "another thing"])
EXTRAS = st.sampled_from(
    [
        None,
        decided(),
        decided("deny", "ceiling"),
        decided("deny", "x", False),
        effects("write"),
        {sc.BUDGET_LEFT: "[", **decided()},
    ]
)
MOVES = st.tuples(
    st.sampled_from(["tool", "model", "ask", "agent", "hand", "close", "skew"]),
    NAMES,
    TEXT,
    EXTRAS,
    st.booleans(),
)


@given(st.lists(MOVES, max_size=25))
def test_any_trace_gets_a_sound_result(moves):
    with solo() as trace, ExitStack() as everything:
        opened = []
        for move, name, text, extra, fails in moves:
            options = {"extra": extra, "error": "boom" if fails else None}
            if move == "tool":
                trace.tool(name, {"id": text}, text, **options)
            elif move == "model":
                trace.model(text, text, **options)
            elif move == "hand":
                hand_off(trace, name)
            elif move == "skew":
                trace.now -= 55_000_000
            elif move == "close":
                opened and opened.pop().close()
            else:
                opened.append(everything.enter_context(ExitStack()))
                opening = (
                    ask(trace, name, text, text, **options)
                    if move == "ask"
                    else trace.agent(name, text, **options)
                )
                opened[-1].enter_context(opening)
    run, result = trace.run(), scored(trace)
    scores = [dimension.score for dimension in result.dimensions.values() if dimension.score is not None]
    assert all(0 <= score <= 100 for score in scores)
    assert (result.score is None, result.measured) == (not scores, len(scores))
    assert {span for finding in result.findings for span in finding.span_ids} <= {s.id for s in trace.spans}
    assert sorted(row.step.span_id for row in outline(run)) == sorted(step.span_id for step in run.steps)
    assert encode(result) == encode(scored(trace))
    with patch("mawl.evaluation.evaluator.may_fire", lambda *_: True):
        assert Evaluator()(run).findings == result.findings


@pytest.mark.parametrize("name", [*(rule.id for rule in BUILT_IN), *DIMENSIONS])
def test_every_rule_and_dimension_has_its_section_in_the_manual(name):
    assert f"\n### `{name}`" in SCORING_PAGE.read_text(encoding="utf-8")
