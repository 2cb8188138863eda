"""The statistics, against scipy's own tests and against simulated experiments whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from mawl.lab.results import Difference, Estimate
from mawl.lab.statistics import difference, estimate, holm


def readings(values):
    """One row for each item, with its repetitions."""
    return {str(item): np.atleast_1d(row).astype(float).tolist() for item, row in enumerate(values)}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def test_a_difference_is_the_paired_t_test_on_the_items_means(rng):
    before = rng.normal(size=(12, 1)) * 50 + rng.normal(size=(12, 3))
    after = before + 0.4 + rng.normal(size=(12, 3))
    found = difference(readings(before), readings(after), rate=False)
    expected = stats.ttest_rel(after.mean(1), before.mean(1))
    assert (found.p, found.low, found.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )
    assert found.relative == pytest.approx((after.mean() - before.mean()) / abs(before.mean()))


def test_an_estimate_has_students_interval_and_a_rate_wilsons(rng):
    values = rng.normal(size=(9, 2))
    found = estimate(readings(values), rate=False)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    )
    for successes in (0, 3, 10):
        found = estimate(readings([1] * successes + [0] * (10 - successes)), rate=True)
        expected = stats.binomtest(successes, 10).proportion_ci(method="wilson")
        assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize(("better", "worse"), [(9, 1), (0, 6), (4, 4), (300, 250)])
def test_rates_of_single_runs_get_mcnemars_exact_test(better, worse):
    before, after = [0] * better + [1] * worse + [1] * 7, [1] * better + [0] * worse + [1] * 7
    found = difference(readings(before), readings(after), rate=True)
    assert found.p == pytest.approx(stats.binomtest(better, better + worse).pvalue)
    assert found.low < found.mean < found.high


def test_rates_of_repeated_runs_get_the_exact_permutation_test(rng):
    before, after = rng.random((9, 3)) < 0.4, rng.random((9, 3)) < 0.7
    changes = after.sum(1) - before.sum(1)
    expected = stats.permutation_test([changes], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert difference(readings(before), readings(after), rate=True).p == pytest.approx(expected.pvalue)


def test_holms_correction():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert (holm([0.6, 0.7]), holm([])) == ([1, 1], [])


def test_repetitions_do_not_make_up_for_too_few_items(rng):
    before, after = readings(rng.normal(size=(4, 100))), readings(rng.normal(9, size=(4, 100)))
    found, alone = difference(before, after, rate=False), estimate(after, rate=False)
    assert (found.low, found.high, found.p, alone.low, alone.high) == (None,) * 5
    assert (round(found.mean), alone.items, alone.runs) == (9, 4, 400)


def test_what_was_not_measured_is_left_out_and_each_item_counts_once():
    assert estimate({}, rate=True) == Estimate(None)
    assert estimate({"a": [0, 0, 0], "b": [1], "c": []}, rate=True) == Estimate(0.5, items=2, runs=4)
    assert difference({"a": [1]}, {"b": [5]}, rate=False) == Difference(None)
    assert difference({"a": [2], "b": [90]}, {"a": [3], "c": [7]}, rate=False) == Difference(
        1, items=1, relative=0.5
    )


def test_no_spread_is_not_certainty_and_rounding_is_no_difference():
    same = readings([0.1 * n for n in range(1, 6)])
    shifted = difference(same, {item: [value + 3] for item, [value] in same.items()}, rate=False)
    assert (shifted.low, shifted.p) == (None, stats.binomtest(5, 5).pvalue)
    rounded = difference(readings([0.3] * 30), readings([0.1 + 0.2] * 30), rate=False)
    assert (rounded.mean, rounded.p) == (0, 1)


def experiment(rng, kind, items, repetitions, effect):
    """Items differ far more than repetitions do. Also returns the true mean and the true difference."""
    shape = items, repetitions
    if kind == "rate":
        ease = rng.beta(3, 1, (items, 1))
        return rng.random(shape) < ease, rng.random(shape) < ease * (1 - effect), 0.75, -0.75 * effect
    level, response = rng.normal(10, 3, (items, 1)), rng.normal(effect, 1, (items, 1))
    return level + rng.normal(size=shape), level + response + rng.normal(size=shape), 10, effect


@pytest.mark.parametrize("kind", ["rate", "amount"])
@pytest.mark.parametrize(("items", "repetitions"), [(5, 1), (10, 5), (30, 1)])
def test_intervals_cover_the_truth_95_times_in_100(rng, kind, items, repetitions):
    covered = []
    for _ in range(600):
        before, after, mean, change = experiment(rng, kind, items, repetitions, 0.3)
        one = estimate(readings(before), rate=kind == "rate")
        other = difference(readings(before), readings(after), rate=kind == "rate")
        covered.append((one.low <= mean <= one.high, other.low <= change <= other.high))
    shares = np.mean(covered, axis=0)
    assert min(shares) > 0.92
    assert kind == "rate" or max(shares) < 0.98  # those of rates err on the wide side


@pytest.mark.parametrize("kind", ["rate", "amount"])
def test_of_labs_with_nine_idle_scenarios_one_in_twenty_finds_something(rng, kind):
    def p_values(effect):
        pairs = (experiment(rng, kind, 20, 3, effect)[:2] for _ in range(9))
        return [difference(readings(a), readings(b), rate=kind == "rate").p for a, b in pairs]

    labs = [p_values(0) for _ in range(200)]
    assert np.mean([min(holm(found)) < 0.05 for found in labs]) < 0.08
    assert np.mean([min(found) < 0.05 for found in labs]) > 0.15  # as it would be without the correction
    assert np.mean([np.less(holm(p_values(0.6 if kind == "rate" else 1.5)), 0.05) for _ in range(5)]) > 0.8
