import json
import random
from pathlib import Path

import pytest

from mawl.errors import MawlError
from mawl.evaluation import compare, statistics
from support.scoring import ask, bad_run, good_run, mawl, scored, solo

GOOD, BAD = scored(good_run()), scored(bad_run())


@pytest.mark.parametrize(
    ("freedom", "table"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (120, 1.980)]
)
def test_t_agrees_with_the_tables(freedom, table):
    assert statistics.t_quantile(freedom) == pytest.approx(table, abs=0.001)


def test_the_interval_for_means_holds_the_true_change_95_times_in_100():
    draw = random.Random(1).gauss
    intervals = [
        statistics.difference_of_means([draw(80, 2) for _ in range(8)], [draw(75, 9) for _ in range(12)])
        for _ in range(2000)
    ]
    assert sum(low <= -5 <= high for low, high in intervals) / 2000 == pytest.approx(0.95, abs=0.015)


def test_the_interval_for_rates_keeps_a_width_when_all_runs_agree():
    # Wilson's upper limit for none in n is z² / (n + z²).
    limit = 1.96**2 / (10 + 1.96**2)
    assert statistics.difference_of_rates([0] * 10, [0] * 10) == pytest.approx((-limit, limit), abs=1e-4)


def test_two_runs():
    comparison = compare([GOOD], [BAD])
    assert (comparison.score.before, comparison.score.after, comparison.score.interval) == (
        100,
        BAD.score,
        None,
    )
    assert comparison.edges["supervisor → researcher"].change == 1
    assert comparison.tools["check_fraud"].before == 0
    assert [comparison.figures[name].change for name in ("denials", "failures", "depth")] == [1, 1, 0]
    assert len(comparison.regressions) == 2
    assert comparison.regressions[1] == "tool-policy is new."
    assert compare([BAD], [GOOD]).regressions == compare([BAD], [BAD]).regressions == []


def test_only_dimensions_measured_on_both_sides_count():
    with solo() as rich, ask(rich, "helper", " "):
        rich.model()
    with solo() as bare, ask(bare, "helper"):
        bare.model()
    comparison = compare([scored(bare)], [scored(rich)])
    assert scored(rich).score < scored(bare).score
    assert (comparison.score.change, comparison.regressions) == (0, [])
    assert comparison.measured == scored(bare).measured


def test_nothing_in_common_is_not_a_pass():
    with solo() as empty:
        empty.model()
    assert "No dimension" in compare([GOOD], [scored(empty)]).regressions[0]
    with pytest.raises(MawlError):
        compare([GOOD], [])


def test_sets_regress_only_beyond_chance():
    before = [GOOD] * 18 + [BAD] * 2
    assert compare(before, [GOOD] * 16 + [BAD] * 4).regressions == []
    worse = compare(before, [GOOD] * 6 + [BAD] * 14)
    assert worse.score.interval[0] < worse.score.change < worse.score.interval[1] < 0
    assert worse.regressions[1] == "tool-policy is in 70% of runs, up from 10%."


def test_one_run_is_held_against_the_spread_of_many():
    assert compare([GOOD] * 10, [BAD]).regressions
    assert not compare([GOOD, BAD] * 5, [BAD]).regressions


@pytest.mark.parametrize(
    ("before", "after", "verdict", "passed"),
    [
        ([GOOD], [GOOD], "no_regression", True),
        ([GOOD], [GOOD, BAD], "cannot_tell", False),
        ([GOOD, BAD], [GOOD, GOOD, BAD], "cannot_tell", True),
        ([GOOD, BAD], [BAD, GOOD], "no_regression", True),
        ([GOOD] * 1900 + [BAD] * 100, [GOOD] * 1890 + [BAD] * 110, "no_regression", True),
        ([GOOD] * 9, [BAD] * 9, "regression", False),
    ],
)
def test_too_few_runs_cannot_tell_and_fail_if_they_look_worse(before, after, verdict, passed):
    comparison = compare(before, after)
    assert (comparison.verdict, comparison.passed) == (verdict, passed)
    assert bool(comparison.doubts) == (verdict == "cannot_tell")


@pytest.mark.parametrize("name", ["out.txt", "out.md", "out.html"])
def test_each_format_says_that_it_cannot_tell(name):
    good_run().write("before.json")
    for trace in good_run(), bad_run(tool="<i>wire</i>"), bad_run(agent="<i>clerk</i>"):
        trace.write("after.json")
    assert mawl("compare", "before.json", "after.json", "--fail-on-regression", "-o", name).code == 1
    written = Path(name).read_text()
    assert "Cannot tell" in written
    assert "No regression" not in written
    if name == "out.html":
        assert written.startswith("<!doctype html>")
        assert "&lt;i&gt;clerk" in written


def test_a_run_that_stops_completing_regresses_whatever_the_tolerance():
    failed = good_run()
    failed.spans[0].error = "crash"
    assert compare([GOOD], [scored(failed)], tolerance=100).regressions == ["The run no longer completes."]


def test_the_command():
    good, bad = good_run().write("good.json"), bad_run().write("bad.json")
    shown = mawl("compare", good, bad)
    assert shown.code == 0
    assert "supervisor → researcher" in shown.out
    assert "The score fell" in shown.out
    assert mawl("compare", bad, good, "--fail-on-regression").code == 0
    gated = mawl("compare", good, bad, "--fail-on-regression", "--format", "json")
    assert (gated.code, json.loads(gated.out)["runs"]) == (1, {"before": 1, "after": 1})
    good_run().write("good.json")
    assert "| 95% interval |" in mawl("compare", good, bad, "--format", "markdown").out


@pytest.mark.parametrize("format", ["text", "markdown"])
def test_the_verdict_names_what_only_one_side_measures(format):
    with solo() as alone:
        alone.tool("lookup_order", {"id": 7}, "lost")
    team = good_run().write("team.json")
    assert (
        "left out of the score: agent selection,"
        in mawl("compare", team, alone.write(), "--format", format).out
    )
    assert "left out" not in mawl("compare", team, team, "--format", format).out
