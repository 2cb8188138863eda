"""`mawl replay --agent`, on a conversation that each framework has kept as its users do."""

import json
import os
from contextlib import nullcontext
from pathlib import Path

import pytest

import mawl
from conformance.shop import CAP, CONFIRM, READ, Shop, refund
from support import command, turns

slow = pytest.mark.slow
in_matrix = [] if "FRAMEWORK" in os.environ else [slow]  # see `support.turns`

# The model's address is the recording's, where nothing listens any more.
APP = """
import conformance.drivers.{name}
from conformance.chats.{name} import Chat
from conformance.shop import Shop

class model:
    url = {url!r}

shop = Shop(Chat, model)
chat = shop.chat("ann", **{options})
agent = chat.entry

def turn(words):
    chat.say(words["words"] if isinstance(words, dict) else words)  # a flow is given a mapping

import atexit
atexit.register(lambda: shop.ran and open("ran", "w").close())
"""


@pytest.fixture
def record(framework, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)

    def record(*turns, scope=None, **options):
        policy = mawl.Policy.model_validate({"version": 1, "default": "allow", "rules": [CAP]})
        with framework.model() as model, mawl.instrument(policy, out="run.jsonl", capture="replay"):
            shop = Shop(framework, model)
            chat = shop.chat("ann", **options)
            for calls in turns:
                with mawl.scope(**scope) if scope else nullcontext():
                    shop.resume(chat, *calls[1:]) if calls[:1] == ["resume"] else shop.turn(chat, *calls)
            name = framework.__module__.rpartition(".")[2]
            command.script(APP.format(name=name, url=model.url, options=options))
        Path("policy.json").write_text(policy.model_dump_json(exclude_unset=True, by_alias=True))
        return shop.ran

    return record


def replay(name="agent", *more):
    done = command.mawl("replay", "run.jsonl", "--agent", f"app:{name}", "--format", "json", *more)
    assert not Path("ran").exists()
    return json.loads(done.stdout)


def stored():
    kept = (
        path for path in Path().rglob("*") if path.is_file() and path.suffix in (".db", ".db-wal", ".json")
    )
    return {path: path.read_bytes() for path in kept if not path.is_relative_to(".mawl")}


@slow
def test_an_agent_is_given_each_turn_in_its_scope_and_its_cap_is_decided_again(record):
    scope = {"conversation": "c1", "user": "ann"}
    assert record([refund(60)], [READ], [refund(61), refund(40)], scope=scope) == [60, "read", 40]
    result = replay("agent", "--policy", "policy.json")
    assert [call["name"] for call in result["served"]].count("send_refund") == 3


@pytest.mark.parametrize("name", [pytest.param("agent", marks=in_matrix), pytest.param("turn", marks=slow)])
def test_a_replay_neither_reads_nor_writes_the_stored_conversation(record, name):
    record([refund(60)], [refund(30)], durable=True)
    Path("ann.json").unlink(missing_ok=True)  # what the app's own code stores is not the framework's
    before = stored()
    assert replay(name)["ok"]
    Path("ann.json").unlink(missing_ok=True)
    assert stored() == before


@turns.in_matrix
def test_a_replay_does_not_write_to_a_store_of_the_apps_own(record, framework):
    def notes():
        found = [Path("notes"), *Path("notes").rglob("*")]
        return {path: path.read_bytes() for path in found if path.is_file()}

    record([], [], notes=True)
    before = notes()
    done = command.mawl("replay", "run.jsonl", "--agent", "app:turn", exits=2 if framework.refused else 0)
    assert not framework.refused or f"would write to the app's {framework.refused}," in done.stderr
    assert notes() == before != {}


@pytest.mark.parametrize(
    "scope",
    [
        pytest.param(None, marks=in_matrix, id="own"),
        pytest.param({"conversation": "c1"}, marks=slow, id="scoped"),
    ],
)
def test_a_resume_is_a_turn_of_a_replay(record, scope):
    assert record([refund(60), CONFIRM], ["resume", refund(30)], [READ], scope=scope) == [60, 30, "read"]
    assert replay()["ok"]


@slow
def test_a_replayed_turn_starts_at_the_agent_that_was_handed_to(record, framework):
    hand_off = [framework.transfer, *framework.after_transfer]
    record([*hand_off, refund(60)], [refund(30)], triage=True)
    assert {call["agents"][-1] for call in replay()["served"]} == {"triage", "billing"}
