import asyncio
import itertools
import json
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mawl
from mawl.workflows.protocols import Anchor, Concord, Propose, Rate, selection
from mawl.workflows.protocols.ratings import Scale


class Voter:
    """Rates from a table and proposes from a list. It is silent on what the table lacks."""

    def __init__(self, ratings, proposals, scale=(0, 100)):
        self.ratings, self.proposals, self.scale = ratings, list(proposals), scale
        self.asked = []

    def __call__(self, question):
        self.asked.append(question)
        match question:
            case Anchor():
                return dict(zip(("worst", "ideal"), self.scale, strict=True))
            case Propose():
                return {"candidate": self.proposals.pop(0) if self.proposals else None}
            case Rate():
                return {"score": self.ratings.get(question.candidate), "reason": "it is how I feel"}

    def times(self, kind):
        return sum(isinstance(question, kind) and not question.correction for question in self.asked)


def decide(members, **rules):
    return asyncio.run(Concord(**rules).decide("Pick one.", members))


def quarrel():
    """Each seed fails the other member. The first repair is no better, and the second will do."""
    return {
        "ann": Voter({"a": 100, "b": 10, "c": 20, "d": 70}, "a"),
        "bob": Voter({"a": 30, "b": 100, "c": 90, "d": 65}, "bcd"),
    }


# Selection, against oracles that share no code and no floating point with it


def beats(ours, theirs):
    """Leximin without sorting: at the lowest level that they fill unequally, ours has fewer members."""
    for level in range(101):
        if ours.count(level) != theirs.count(level):
            return ours.count(level) < theirs.count(level)
    return False


def chosen_by_the_book(table, threshold):
    pool = [name for name, row in table.items() if min(row) >= threshold]
    if not pool:
        highest = max(map(min, table.values()))
        pool = [name for name, row in table.items() if min(row) == highest]
    return next(name for name in pool if not any(beats(table[other], table[name]) for other in pool))


def replaces_by_the_book(ours, theirs, margin):
    gains = [mine - other for mine, other in zip(sorted(ours), sorted(theirs), strict=True)]
    return any(gain >= margin and min(gains[:at], default=0) >= 0 for at, gain in enumerate(gains))


points = st.sampled_from([0, 30, 35, 55, 59, 60, 65, 100]) | st.integers(0, 100)  # ties and near ties


def tables(cell=points, least=1):
    rows = st.integers(2, 5).map(lambda members: st.lists(cell, min_size=members, max_size=members))
    return rows.flatmap(lambda row: st.lists(row, min_size=least, max_size=8)).map(
        lambda found: {f"c{number}": row for number, row in enumerate(found)}
    )


def scaled(row):
    return [None if point is None else point / 100 for point in row]


@given(tables(), points)
def test_selection_agrees_with_the_oracle(table, threshold):
    assert selection.select({n: scaled(row) for n, row in table.items()}) == chosen_by_the_book(
        table, threshold
    )


@given(tables(points | st.none()), points)
def test_a_fully_rated_candidate_comes_before_any_other(table, threshold):
    chosen = selection.select({name: scaled(row) for name, row in table.items()})
    if whole := {name: row for name, row in table.items() if None not in row}:
        assert chosen == chosen_by_the_book(whole, threshold)
    else:
        assert (chosen is None) == all(point is None for row in table.values() for point in row)


def test_replacement_agrees_with_the_oracle_on_every_pair_of_a_grid():
    rows = list(itertools.combinations_with_replacement([35, 30, 31, 60, 65, 64], 3))
    for ours, theirs in itertools.product(rows, rows):
        assert selection.replaces(scaled(ours), scaled(theirs), 0.05) == replaces_by_the_book(ours, theirs, 5)


@given(points, points, points)
def test_satisfaction_is_the_place_between_the_anchors(rating, worst, span):
    exact = max(0, min(1, Fraction(rating - worst, span + 1)))
    assert selection.satisfaction(rating, worst, worst + span + 1) == pytest.approx(float(exact))


@st.composite
def teams(draw, cell=points):
    table = draw(tables(cell, least=4))
    plans = st.lists(st.sampled_from(list(table)), min_size=1, max_size=8)
    columns = enumerate(zip(*table.values(), strict=True))
    return table, {f"m{at}": Voter(dict(zip(table, col, strict=True)), draw(plans)) for at, col in columns}


@given(teams(), points, st.integers(0, 6))
def test_a_whole_run_agrees_with_the_oracle(team, threshold, budget):
    table, members = team
    plans = [list(member.proposals) for member in members.values()]
    seen = {seed: table[seed] for seed in [plan.pop(0) for plan in plans]}
    leader, repairs = chosen_by_the_book(seen, threshold), 0
    while min(table[leader]) < threshold and repairs < budget:
        repairs += 1
        plan = plans[table[leader].index(min(table[leader]))]
        if plan and (new := plan.pop(0)) not in seen:
            seen[new] = table[new]
            leader = new if replaces_by_the_book(table[new], table[leader], 5) else leader

    decision = decide(members, threshold=threshold / 100, budget=budget)

    assert (decision.candidate, decision.repair_rounds, decision.candidates) == (leader, repairs, len(seen))
    assert decision.certified == (min(table[leader]) >= threshold)


@given(teams(st.one_of(*[points] * 4, st.integers(-2, 100))), points, st.integers(0, 6))
def test_bounds_and_certification_hold_when_some_answers_are_out_of_range(team, threshold, budget):
    table, members = team
    decision = decide(members, threshold=threshold / 100, budget=budget)

    rated = Counter((n, q.candidate) for n, m in members.items() for q in m.asked if isinstance(q, Rate))
    candidates = {candidate for _, candidate in rated}
    assert decision.candidates == len(candidates) <= len(members) + budget
    assert sum(m.times(Rate) for m in members.values()) <= len(members) * (len(members) + budget)
    assert all(times == 1 + (members[name].ratings[c] < 0) for (name, c), times in rated.items())
    missing = any(min(table[candidate]) < 0 for candidate in candidates)
    assert decision.certified == (not missing and min(table[decision.candidate]) >= threshold)


def test_the_bounds_are_reached_by_members_who_never_agree():
    names = [f"c{number}" for number in range(20)]
    members = {f"m{at}": Voter(dict.fromkeys(names, 10), names[at::-1][:1] + names[3:]) for at in range(3)}
    decision = decide(members)
    assert (decision.status, decision.candidates, decision.repair_rounds) == ("best_effort", 13, 10)
    assert [member.times(Rate) for member in members.values()] == [13, 13, 13]
    assert [member.times(Propose) for member in members.values()] == [11, 1, 1]  # the order breaks the tie


# The rounds


def test_only_the_least_satisfied_member_repairs_and_it_hears_why_others_object():
    members = quarrel()
    decision = decide(members)
    assert (decision.candidate, decision.certified, decision.repair_rounds) == ("d", True, 2)
    assert (decision.floor, decision.least_satisfied) == (0.65, "bob")
    assert members["ann"].times(Propose) == 1
    last = [question for question in members["bob"].asked if isinstance(question, Propose)][-1]
    assert (last.leader, last.tried["c"]) == ("a", {"ann": 0.2, "bob": 0.9})
    assert "ann said of it: it is how I feel" in last.prompt()


def test_a_harsh_rater_and_a_generous_one_weigh_alike():
    harsh, generous = Voter({"a": 40, "b": 28}, "a", (0, 40)), Voter({"a": 85, "b": 99}, "b", (80, 100))
    assert decide({"harsh": harsh, "generous": generous}).satisfaction == {"harsh": 0.7, "generous": 0.95}


def test_best_effort_names_who_falls_short_and_by_how_much():
    decision = decide(quarrel(), budget=1)
    assert (decision.status, decision.candidate, decision.shortfalls) == ("best_effort", "a", {"bob": 0.3})
    assert str(decision) == "CONCORD certified no decision. Its best effort is: a\nbob falls short by 0.3."


def test_a_repair_is_offered_the_untried_options_and_none_is_held_when_there_are_none():
    members = quarrel()
    decision = decide(members, options=["a", "b", "c"])
    assert (decision.status, decision.repair_rounds) == ("best_effort", 1)
    repair = next(question for question in members["bob"].asked if getattr(question, "leader", None))
    assert repair.schema()["properties"]["candidate"]["enum"] == ["c"]


def test_a_score_missing_from_a_losing_candidate_still_forbids_certification():
    decision = decide({"ann": Voter({"a": 90}, "a"), "bob": Voter({"a": 90, "b": 90}, "b")})
    assert (decision.candidate, decision.floor, decision.certified) == ("a", 0.9, False)
    assert (decision.unheard, decision.repair_rounds) == (["ann"], 0)


@pytest.mark.parametrize("scale", [(50, 50), (90, 10), (None, None)])
def test_a_member_with_no_scale_has_no_scores_and_leaves_no_floor(scale):
    members = {"ann": Voter({"a": 90}, "a", scale), "bob": Voter({"a": 90}, "a")}
    decision = decide(members)
    assert decision.satisfaction == {"ann": None, "bob": 0.9}
    assert (decision.certified, decision.floor, decision.least_satisfied) == (False, None, None)
    assert members["ann"].times(Rate) == 0


def test_members_that_only_chatter_reach_no_decision():
    decision = decide({"ann": lambda _: "Sounds good, 10/10!", "bob": lambda question: question.prompt()})
    assert (decision.candidate, decision.certified, decision.unheard) == (None, False, ["ann", "bob"])


def test_the_retry_says_what_was_wrong():
    members = {"ann": Voter({"Wait": 90}, ["dance", "WAIT"]), "bob": Voter({"Wait": 90}, ["Wait"])}
    decision = decide(members, options=["Wait", "Go"])
    assert (decision.candidate, decision.certified, decision.candidates) == ("Wait", True, 1)
    assert "could not be used: the candidate must be one of: Wait, Go" in members["ann"].asked[2].prompt()


def test_an_error_ends_the_run_and_cancels_the_other_members():
    cancelled = []

    async def slow(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    async def main():
        with pytest.raises(ZeroDivisionError):
            await Concord().decide("Pick one.", {"slow": slow, "broken": lambda _: 1 / 0})
        assert cancelled

    asyncio.run(main())


@pytest.mark.parametrize("rules", [{"threshold": 60}, {"margin": 0}, {"budget": -1}])
def test_rules_that_make_no_sense_are_refused(rules):
    with pytest.raises(ValueError, match="CONCORD needs"):
        Concord(**rules)


def test_one_member_is_too_few():
    with pytest.raises(ValueError, match="two members"):
        decide({"ann": Voter({"a": 90}, "a")})


# Reading a model's reply

RATE = Rate(task="Pick one.", candidate="a", reason=None, scale=Scale(worst=0, ideal=100))


@pytest.mark.parametrize(
    "reply",
    [
        '{"score": 70}',
        'Here you are:\n```json\n{\n "score": 70.0,\n "reason": "two\nlines {sic}"\n}\n```\nAnything else?',
        '<think>Perhaps {"score": 10}. No.</think>{"score": "70"}',
        '{"score": 70} To repeat: {"score": 70}',
        '{"score": 70, "reason": ""}',
        '{"score": 70, "reason": "half a pair: \\ud83d"}',
        '{"score": 70, "reason": ["cheap", "quick"]}',
        RATE.prompt() + '\n{"score": 70}',
    ],
)
def test_a_rating_is_found_in_what_a_model_writes(reply):
    assert RATE.read(reply).score == 70


@pytest.mark.parametrize(
    "reply",
    [
        *(
            f'{{"score": {score}}}'
            for score in ("101", "-1", "NaN", "1e999", "true", "null", '"high"', "[70]")
        ),
        *("", "70", "I give it 70 out of 100.", '{"score": 70', '{"rating": 70}', None, 70),
        '{"score": 70} or rather {"score": 20}',
        '<think>Perhaps {"score": 10}, or',
        pytest.param('{"score": ' * 20_000, id="deep"),
        pytest.param('{"score": ' + "9" * 5000 + "}", id="long"),
    ],
)
def test_anything_else_is_no_rating(reply):
    with pytest.raises(ValueError, match=r"score|JSON|answers|reply"):
        RATE.read(reply)


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-5, 105) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["score", "reason"]), inner),
    max_leaves=4,
)


@given(st.text(max_size=8), values, st.text(max_size=8))
def test_a_score_is_one_that_the_reply_holds(before, value, after):
    try:
        rating = RATE.read(before + json.dumps(value) + after)
    except ValueError:
        return
    holder = value
    while isinstance(holder, list):
        holder = next(item for item in holder if "score" in json.dumps(item))
    assert 0 <= rating.score == float(holder["score"]) <= 100


# Spans


def test_every_round_is_a_span_around_its_members_runs(traced):
    traced()
    members = {name: mawl.agent(name=name)(voter.__call__) for name, voter in quarrel().items()}
    decide(members)
    whole = traced.one("invoke_workflow concord")
    rounds = [span for span in traced.spans if span.parent_id == whole.id]
    assert [[r.get(f"mawl.protocol.{key}") for key in ("round", "phase", "floor")] for r in rounds] == [
        [1, "anchor", None],
        [2, "seed", None],
        [3, "score", 0.3],
        [4, "repair", 0.3],
        [5, "repair", 0.65],
    ]
    assert [sum(span.parent_id == r.id for span in traced.spans) for r in rounds] == [2, 2, 4, 3, 3]
    assert {key[14:]: v for key, v in whole.attributes.items() if key.startswith("mawl.protocol.")} == {
        "name": "concord",
        "members": ["ann", "bob"],
        "threshold": 0.6,
        "budget": 10,
        "status": "success",
        "certified": True,
        "floor": 0.65,
        "least_satisfied": "bob",
        "satisfaction": [0.7, 0.65],
        "candidates": 4,
        "missing": 0,
        "self_preference": 0.8,
    }


@pytest.mark.parametrize(("capture", "shown"), [("none", False), ("content", True)])
def test_the_decision_is_content(traced, capture, shown):
    traced(capture=capture)
    plan = "fire the auditor, key sk-proj-abcdefghijklmnopqrstuvwxyz0123456789"
    decide({name: Voter({plan: 90}, [plan]) for name in ("ann", "bob")})
    assert ("fire the auditor" in traced.text) == shown
    assert "abcdefghijklmnop" not in traced.text
