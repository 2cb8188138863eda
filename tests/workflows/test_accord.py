import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.workflows.protocols import Accord, Convene, Frame, Ground, Verify, merging
from mawl.workflows.protocols.merging import Similarity

RESTORE, NO_LOSS, BLAME = "Restore checkout", "Lose no paid order", "A bad deploy is to blame"


def specialist(role, frames, meanings=("Customers can pay again",), knows=(), checks=()):
    """`frames` and `meanings` have what it says in each round, and the last is repeated."""
    frames, meanings = list(frames), list(meanings)

    def member(question):
        member.asked.append(question)
        match question:
            case Convene():
                return {"role": role, "capabilities": ["read"], "access": [f"{role} logs"]}
            case Frame():
                texts = frames.pop(0) if frames[1:] else frames[0]
                return {"statements": [{"kind": "Objective", "text": text} for text in texts]}
            case Ground():
                return {"definitions": {"Resolved": meanings.pop(0) if meanings[1:] else meanings[0]}}
            case Verify():
                return {
                    "knows": [{"text": "a fact", "clauses": clauses} for clauses in knows],
                    "checks": [{"text": text, "clauses": clauses} for text, clauses in dict(checks).items()],
                }

    member.asked = []
    return member


def agree(members, **rules):
    rules = {"terms": ["resolved"], "similarity": merging.similarity("difflib"), **rules}
    return asyncio.run(Accord(**rules).agree("Checkout is down.", members))


def flags(contract, kind):
    return [(flag["subject"], flag["members"]) for flag in contract.flagged_items if flag["kind"] == kind]


def times(member, kind):
    return sum(isinstance(question, kind) for question in member.asked)


def team():
    return {
        "db": specialist("database", [[RESTORE, NO_LOSS]], knows=[[2]], checks={"count orders": [2]}),
        "net": specialist("network", [["restore the checkout", BLAME]], knows=[[1], [2]]),
        "sre": specialist("Network", [[RESTORE, NO_LOSS]], checks={"buy something": [1, 2]}),
    }


def test_the_contract_merges_what_members_say_and_flags_do_not_block_it():
    contract = agree(team(), action="apply_fix")
    assert contract.locked
    assert contract.roster["db"] == {
        "role": "database",
        "capabilities": ["read"],
        "access": ["database logs"],
    }
    assert [(clause["text"], clause["support"]) for clause in contract.problem_frame] == [
        (RESTORE, ["db", "net", "sre"]),
        (NO_LOSS, ["db", "sre"]),
        (BLAME, ["net"]),
    ]
    assert contract.coverage == pytest.approx(5 / 6)
    assert contract.glossary == {
        "resolved": {"agreed": True, "definition": "Customers can pay again", "support": ["db", "net", "sre"]}
    }
    assert contract.verifiable_objective == {
        "action": "apply_fix",
        "clauses": [
            {"text": RESTORE, "owner": "net", "check": "buy something", "checker": "sre"},
            {"text": NO_LOSS, "owner": "net", "check": "buy something", "checker": "sre"},
            {"text": BLAME, "owner": None, "check": None, "checker": None},
        ],
    }
    assert [tuple(flag.values()) for flag in contract.flagged_items] == [
        ("duplicate_role", "network", ["net", "sre"]),
        ("singleton", BLAME, ["net"]),
        ("gap", BLAME, []),
        ("unverifiable", BLAME, []),
    ]


@pytest.mark.parametrize(
    ("frames", "rounds", "coverage"),
    [
        ([[RESTORE]], 1, 1),
        ([[BLAME], [RESTORE]], 2, 1),
        ([[BLAME]], 2, 0),  # nothing moved
        ([[BLAME], [NO_LOSS], [BLAME, RESTORE], [RESTORE]], 3, 2 / 3),
    ],
)
def test_framing_goes_on_while_statements_stand_alone_and_members_move(frames, rounds, coverage):
    members = {"db": specialist("database", [[RESTORE]]), "net": specialist("network", frames)}
    assert agree(members).coverage == pytest.approx(coverage)
    assert times(members["db"], Frame) == rounds
    assert any(f"{RESTORE} (db)" in question.prompt() for question in members["net"].asked) == (rounds > 1)


def test_a_member_cannot_second_itself_nor_make_more_than_six_statements():
    many = [RESTORE, f"{RESTORE}!", *(letter * 9 for letter in "abcdefg")]
    contract = agree({"db": specialist("database", [many]), "net": specialist("network", [[BLAME]])})
    assert [clause["support"] for clause in contract.problem_frame] == [["db"]] * 5 + [["net"]]


@pytest.mark.parametrize(
    ("likeness", "clarified", "agreed"),
    [(0.549, False, False), (0.55, True, True), (0.719, True, True), (0.72, False, True)],
)
def test_only_near_misses_get_a_clarifying_round(likeness, clarified, agreed):
    members = {
        "db": specialist("database", [[RESTORE]], ["paid"]),
        "net": specialist("network", [[RESTORE]], ["reachable", "paid"]),
    }
    contract = agree(members, similarity=Similarity("fixed", lambda a, b: 1 if a == b else likeness))
    assert times(members["net"], Ground) == 1 + clarified
    assert contract.glossary["resolved"]["agreed"] == agreed


def test_a_term_with_two_meanings_is_flagged_with_both():
    members = team() | {"pr": specialist("press", [[RESTORE]], ["The status page is green"])}
    contract = agree(members)
    assert contract.glossary["resolved"]["variants"] == [
        {"definition": "Customers can pay again", "support": ["db", "net", "sre"]},
        {"definition": "The status page is green", "support": ["pr"]},
    ]
    assert flags(contract, "disputed_term") == [("resolved", list(members))]


def test_a_member_that_answers_out_of_format_is_flagged_and_the_rest_lock():
    contract = agree(team() | {"pr": lambda _: "I agree with everything."})
    assert contract.locked
    assert flags(contract, "no_answer") == [
        (phase, ["pr"]) for phase in ("convene", "frame", "ground", "verify")
    ]
    assert "pr" not in contract.roster


def test_one_voice_locks_nothing_and_agrees_on_no_term():
    contract = agree({"db": team()["db"], "pr": lambda _: "{}"})
    assert (contract.status, contract.glossary["resolved"]["agreed"]) == ("unlocked", False)


def test_a_clause_that_does_not_exist_cannot_be_owned():
    contract = agree(team() | {"pr": specialist("press", [[RESTORE]], knows=[[1, 2, 3, 4]])})
    assert flags(contract, "no_answer") == [("verify", ["pr"])]


def test_every_round_is_a_span_and_the_contract_is_content(traced):
    traced()
    agree(team())
    whole = traced.one("invoke_workflow accord")
    phases = [span["mawl.protocol.phase"] for span in traced.spans if span.parent_id == whole.id]
    assert phases == ["convene", "frame", "frame", "ground", "verify", "lock"]
    keys = ("status", "coverage", "flagged", "similarity")
    assert [whole[f"mawl.protocol.{key}"] for key in keys] == ["locked", pytest.approx(5 / 6), 4, "difflib"]
    assert RESTORE not in traced.text

    traced(capture="content")
    contract = agree(team())
    assert json.loads(traced.named("invoke_workflow accord")[1]["mawl.protocol.outcome"]) == vars(contract)


@given(st.dictionaries(st.integers(), st.text("abc", min_size=1, max_size=5)))
def test_clusters_hold_each_text_once_beside_a_first_that_is_like_it(texts):
    similar = merging.similarity("difflib")
    found = merging.clusters(texts, similar)
    assert sorted(key for cluster in found for key in cluster) == sorted(texts)
    assert all(similar.of(texts[cluster[0]], texts[key]) >= 0.72 for cluster in found for key in cluster)
    firsts = [texts[cluster[0]] for cluster in found]
    assert all(similar.of(one, other) < 0.72 for at, one in enumerate(firsts) for other in firsts[:at])


@given(st.dictionaries(st.text("abc", max_size=2), st.sets(st.integers(1, 6))))
def test_the_cover_takes_all_that_is_offered_and_the_largest_offer_whole(offers):
    taken = merging.cover(offers)
    assert taken.keys() == set().union(*offers.values())
    assert all(item in offers[key] for item, key in taken.items())
    assert max(map(list(taken.values()).count, offers), default=0) == max(
        map(len, offers.values()), default=0
    )


def test_auto_takes_difflib_when_no_model_is_on_disk(monkeypatch):
    monkeypatch.setattr("mawl.workflows.embedding.downloaded", lambda: None)
    assert merging.similarity().name == "difflib"


@pytest.mark.embedding
def test_the_embedding_model_merges_paraphrases_that_difflib_keeps_apart():
    def supports(similarity):
        members = {
            "db": specialist("database", [["Restore the checkout service as soon as possible", BLAME]]),
            "net": specialist("network", [["Quickly get the checkout service restored"]]),
        }
        return [len(clause["support"]) for clause in agree(members, similarity=similarity).problem_frame]

    assert supports(merging.similarity()) == [2, 1]
    assert supports(merging.similarity("difflib")) == [1, 1, 1]
