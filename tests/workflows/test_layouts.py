"""Each layout and pattern has its own control flow, as the spans and the model's inputs show."""

from typing import get_args

import pytest

import mawl
from mawl import workflows
from mawl.replay import replaying
from mawl.testing import Fault, injecting
from mawl.workflows.spec.schema import Layout, Pattern
from support.teams import Stubborn, overlap, play, says, write

LAYOUTS = [name for name in get_args(Layout) if name != "steps"]
TOOLS = {"fares": {"returns": "The fare is 80 euros.", "effects": ["read"]}, "book": {"returns": "Booked."}}
SLOW = 0.05


def team(layout, lead=(), flights=(), hotels=(), **keys):
    agents = {
        "lead": {"script": [*lead, {"say": "All told: $given"}]},
        "flights": {"script": [*flights, {"say": "Fly on Monday.", "delay": SLOW}]},
        "hotels": {"script": [*hotels, {"say": "Stay at the Astor.", "delay": SLOW}]},
    }
    return play(write(layout=layout, agents=agents | keys.pop("agents", {}), **keys))


def solo(pattern, *script, **keys):
    agents = {"solo": {"tools": ["fares", "book"], "script": list(script)}}
    return play(write(pattern=pattern, agents=agents, tools=TOOLS, **keys))


def test_a_pipeline_hands_each_member_only_the_work_before():
    played = team("pipeline", agents={"meals": says("Eat at Mario's.")})

    assert played.flow == ["flights:work", "hotels:work", "meals:work", "lead:answer"]
    _, hotels, meals, lead = (turn.data for turn in played.turns)
    assert ("Monday" in hotels, "Astor" in meals, "Monday" in meals, "Astor" in lead) == (
        True,
        True,
        False,
        False,
    )
    assert played.result.answer == "All told: Eat at Mario's."


def test_parallel_members_work_at_once_and_apart():
    played = team("parallel")

    assert overlap(played.steps("flights") + played.steps("hotels"))
    assert "Monday" not in played.of("hotels")[0].data
    assert played.result.answer == "All told: Fly on Monday. Stay at the Astor."


def test_a_moderator_picks_who_speaks_from_what_it_has_heard():
    moderator = [
        {"when": "Monday", "say": {"next": "FINISH", "question": ""}},
        {"when": "Astor", "say": {"next": "flights", "question": "When can we land?"}},
        {"say": {"next": "hotels", "question": "Where is a room?"}},
    ]
    played = team("moderator-broker", moderator)

    assert played.flow == [
        *("lead:moderate", "hotels:work", "lead:moderate", "flights:work", "lead:moderate", "lead:answer")
    ]
    heard = played.of("flights")[0].data
    assert ("When can we land?" in heard, "Astor" in heard, "Where is a room?" in heard) == (
        True,
        False,
        False,
    )


def test_a_supervisor_sends_back_only_the_work_that_falls_short():
    supervisor = [
        {"phase": "assign", "say": {"flights": "Find a flight.", "hotels": "Find a cheap room."}},
        {"phase": "review", "when": "Astor", "say": {"verdict": "revise", "feedback": "Too dear."}},
        {"phase": "review", "say": {"verdict": "accept", "feedback": ""}},
    ]
    played = team("supervised", supervisor, hotels=[{"when": "Too dear", "say": "Stay at the hostel."}])

    assert [turn.phase for turn in played.of("hotels") + played.of("flights")] == ["work", "rework", "work"]
    assert "Find a cheap room." in played.of("hotels")[0].data
    assert "Find a cheap room." not in played.of("flights")[0].data
    assert len(played.of("lead", "review")) == 3
    assert (played.result.answer, played.result.notes) == ("All told: Fly on Monday. Stay at the hostel.", [])


def test_a_verifier_sends_the_draft_back_until_it_holds():
    checker = [
        {"when": "80 euros", "say": {"verdict": "accept", "feedback": ""}},
        {"say": {"verdict": "revise", "feedback": "Give the fare."}},
    ]
    played = team("verifier", [{"when": "Give the fare", "say": "Monday, for 80 euros."}], hotels=checker)

    assert played.flow == ["flights:work", "lead:answer", "hotels:verify", "lead:rework", "hotels:verify"]
    assert (played.result.answer, played.result.notes, played.findings) == (
        "Monday, for 80 euros.",
        [],
        set(),
    )


def test_a_draft_that_is_never_accepted_fails_the_run():
    played = team("verifier", hotels=[{"say": {"verdict": "revise", "feedback": "No fare."}}])

    assert (played.result.status, played.result.answer) == ("failed", None)
    assert played.result.reason == "hotels accepted no draft. Of the last it said: No fare."


def test_so_does_a_verdict_that_cannot_be_read():
    with Stubborn() as model:
        result = play(unscripted(model={"name": "tiny", "url": model.url}, layout="verifier")).result

    assert (result.status, result.answer) == ("failed", None)
    assert result.reason.startswith("hotels gave no readable verdict")


@pytest.mark.parametrize("seed", range(4))
def test_a_verifier_with_no_script_fails_no_run_by_chance(seed):
    workflow = unscripted(layout="verifier", rounds=1, model={"name": "scripted", "seed": seed})
    assert play(workflow).result.status == "completed"


def test_a_strict_workflow_fails_where_another_would_go_on():
    supervisor = [{"phase": "review", "say": {"verdict": "revise", "feedback": "No."}}]
    lenient, strict = (team("supervised", supervisor, strict=strict).result for strict in (False, True))

    assert (lenient.status, strict.status) == ("completed", "failed")
    assert lenient.notes[0].startswith("lead accepted none of")


def test_in_a_debate_each_round_hears_the_one_before():
    played = team(
        "open-debate", flights=[{"when": "Astor", "say": "Then fly on Friday.", "delay": SLOW}], rounds=3
    )

    first, second, third = (turn.data for turn in played.of("hotels"))
    assert ["Monday" in first, "Monday" in second, "Monday" in third, "Friday" in third] == [0, 1, 0, 1]
    assert overlap([played.steps("flights")[1], played.steps("hotels")[1]])
    assert played.result.answer == "All told: Then fly on Friday. Stay at the Astor."
    assert played.findings == set()


def test_chain_of_thought_answers_from_its_reasoning():
    played = solo(
        "chain-of-thought", {"phase": "think", "say": "Trains are slow."}, {"say": "So: $reasoning"}
    )

    assert [(turn.phase, turn.offered) for turn in played.turns] == [
        ("think", []),
        ("answer", ["fares", "book"]),
    ]
    assert played.result.answer == "So: Trains are slow."


def test_react_thinks_again_after_each_observation():
    played = solo(
        "react",
        {"phase": "think", "when": "Booked", "say": "I am done."},
        {"phase": "think", "when": "80 euros", "say": "I should book."},
        {"phase": "think", "say": "I need the fare."},
        {"when": "I need the fare", "call": {"fares": {}}},
        {"when": "I should book", "call": {"book": {}}},
        {"say": "$results"},
    )

    order = [
        step.attributes.get("mawl.workflow.phase", step.name) for step in played.steps("solo")[0].children
    ]
    assert order == ["think", "act", "fares", "think", "act", "book", "think", "act"]
    assert (played.result.answer, played.run.status) == ("The fare is 80 euros. Booked.", "completed")


def test_react_stops_acting_at_max_turns():
    played = solo("react", {"call": {"fares": {}}, "times": 99}, max_turns=4)

    assert [turn.phase for turn in played.turns] == ["think", "act", "think", "act", "answer"]
    assert "still acting" in played.result.notes[0]


def test_plan_and_execute_takes_each_step_of_its_own_plan():
    played = solo(
        "plan-and-execute",
        {"say": {"steps": ["Price it", "Book it", "Pack"]}},
        {"phase": "execute", "when": 'next-step">\nBook', "call": {"book": {}}},
        {"phase": "execute", "say": "Did: ${next-step}."},
        {"say": "${step-1} ${step-2} ${step-3}"},
    )

    assert [turn.phase for turn in played.turns] == ["plan", *["execute"] * 4, "answer"]
    assert played.result.answer == "Did: Price it. Did: Book it. Did: Pack."
    assert len(played.steps("book")) == 1


def test_reflection_revises_until_it_accepts_and_repeats_no_side_effect():
    played = solo(
        "reflection",
        {"call": {"book": {}}},
        {"when": "on Monday", "say": {"verdict": "accept", "feedback": ""}},
        {"say": {"verdict": "revise", "feedback": "Name the day."}},
        {"when": "Name the day", "say": "$draft It leaves on Monday."},
        {"say": "A seat is ours."},
        rounds=5,
    )

    assert [turn.phase for turn in played.turns] == ["answer", "answer", "critique", "revise", "critique"]
    assert "You have already called book" in played.of("solo", "revise")[0].data
    assert (played.result.answer, len(played.steps("book"))) == ("A seat is ours. It leaves on Monday.", 1)
    assert played.findings == set()


def test_a_tree_of_thoughts_branches_rates_and_grows_only_the_best():
    played = solo(
        "tree-of-thoughts",
        {"phase": "propose", "when": r"(?s)number (?P<n>\d).*Road 2", "say": "Inn $n."},
        {"phase": "propose", "when": r"number (?P<n>\d)", "say": "Road $n."},
        {"when": 'candidate">\n(Road 2|Inn 3)', "say": {"score": 9}},
        {"say": {"score": 4}},
        {"say": "$given"},
    )

    assert [len(played.of("solo", phase)) for phase in ("propose", "rate", "answer")] == [6, 6, 1]
    assert played.result.answer == "Road 2. Inn 3."
    assert not any("Road 1" in turn.data for turn in played.of("solo", "propose"))
    assert [turn.phase for turn in played.turns if turn.offered] == ["answer"]


def unscripted(**keys):
    agents = {"lead": {"delegates_to": ["*"]}, "flights": {"tools": ["fares"]}, "hotels": {"tools": ["book"]}}
    return write(agents=agents, tools=TOOLS, **keys)


EACH = [{"layout": name} for name in LAYOUTS] + [{"pattern": name} for name in get_args(Pattern)[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("choice", EACH, ids=lambda choice: next(iter(choice.values())))
def test_the_stand_in_needs_no_script_and_its_run_is_sound_and_replays(choice):
    played = play(unscripted(**choice), "Go to Zanzibar.")

    assert (played.result.status, played.findings) == ("completed", set())
    assert not any("readable" in note for note in played.result.notes)
    assert any("Zanzibar" in turn.data for turn in played.turns)
    for turn in played.turns:
        assert not any(word in turn.trusted for word in ("Zanzibar", "Scripted reply", "80 euros", "Booked"))
    with replaying(played.trace):
        again = workflows.run(workflows.load("team.yaml", [{"model": {"seed": 9}}]), "Go to Zanzibar.")
    assert again.answer == played.result.answer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "note"),
    [
        ({"layout": "moderator-broker"}, "lead made no readable choice in turn 1; it was taken as flights"),
        (
            {"layout": "supervised"},
            "lead gave no readable assignments; each member got the request as it was",
        ),
        ({"pattern": "plan-and-execute"}, "lead gave no readable plan; it worked without one"),
        ({"pattern": "reflection"}, "lead gave no readable critique; its draft stands"),
        (
            {"pattern": "tree-of-thoughts", "rounds": 1},
            "lead gave no readable rating for 3 of 3 thoughts; they ranked last",
        ),
    ],
    ids=lambda given: next(iter(given.values())) if isinstance(given, dict) else "",
)
def test_a_model_that_ignores_the_format_gets_a_stated_outcome(choice, note):
    with Stubborn() as model:
        played = play(unscripted(model={"name": "tiny", "url": model.url}, **choice))

    assert (played.result.answer, played.result.notes[0]) == ("Sure! Here is my answer.", note)
    assert len(model.heard) == len(played.turns)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"text": ""}, "gave no usable reply"),
        ({"text": None, "calls": [("1", "no_such_tool", "{}")]}, "gave no usable reply"),
        ({"text": None, "calls": [("1", "ask_flights", "{not json")]}, "gave no usable reply"),
        ({"text": None, "calls": [("1", "ask_flights", '{"task": "Go."}')]}, "after 3 model calls"),
    ],
)
def test_a_model_that_never_answers_fails_the_run_with_the_reason(reply, reason):
    with Stubborn(**reply) as model:
        result = play(unscripted(model={"name": "tiny", "url": model.url}, max_turns=3)).result

    assert (result.status, result.answer) == ("failed", None)
    assert reason in result.reason


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_leads_ceiling_holds_in_every_layout(layout):
    patch = {"layout": layout, "team": ["hotels", "flights"], "agents": {"lead": {"passes": ["fares"]}}}
    patch["agents"]["lead"]["script"] = [{"say": {"next": "hotels", "question": "Well?"}}]
    played = play(unscripted(rounds=1), patches=[patch])

    assert {(step.outcome, step.ruling.rule) for step in played.steps("book")} == {("denied", "ceiling")}


def test_a_team_goes_on_without_a_member_that_fails_and_a_pipeline_does_not():
    mawl.instrument()
    with injecting([Fault(kind="error", model="*", agent="flights", message="Overloaded.")]):
        parallel, pipeline = team("parallel").result, team("pipeline").result

    assert "No answer" in parallel.answer
    assert "Astor" in parallel.answer
    assert parallel.notes[0].startswith("flights gave no answer")
    assert (pipeline.status, "Overloaded" in pipeline.reason) == ("failed", True)
