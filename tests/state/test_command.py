"""`mawl state`."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import mawl
from mawl import gate
from mawl.cli import main
from support.desk import CAP, DAILY, enforce, pay, refusal


@pytest.fixture
def state(monkeypatch, capsys):
    def run(*arguments, exits=0):
        monkeypatch.setattr(sys, "argv", ["mawl", "state", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == exits, out + err
        return json.loads(out)["records"] if "json" in arguments else " ".join((out + err).split())

    return run


def refund(thread=None, **scope):
    conversation = thread and gate.Conversation("langgraph", thread)
    with mawl.scope(**scope):
        return refusal(gate.run, gate.AgentCall("clerk", conversation=conversation), lambda: pay(60, "A-1"))


@pytest.mark.parametrize(
    ("rule", "who", "key"),
    [
        (DAILY, {"user": "ann"}, ["user=ann"]),
        (DAILY, {"user": "ann", "tenant": "acme"}, ["context.user:ann", "--tenant", "acme"]),
        ({**CAP, "per": "context.tenant"}, {"tenant": "acme"}, ["tenant=acme"]),
        ({**CAP, "per": ["context.user", "args.order"]}, {"user": "ann"}, ["user=ann,args.order= a-1"]),
        ({**CAP, "per": "all"}, {}, ["all"]),
        (CAP, {"conversation": "c:17"}, ["conversation=c:17"]),
        (CAP, {"thread": "t/1"}, ["conversation:t/1"]),
    ],
)
def test_a_total_is_shown_and_reset_by_what_a_person_knows(state, rule, who, key):
    enforce(rules=[rule])
    assert [refund(**who), refund(**who)] == [None, "cap"]
    [record] = state("show", *key, "--format", "json")
    assert [(total["of"], total["total"]) for total in record["totals"]] == [("pay", "60")]
    assert "pay args.amount 60" in state("show")

    assert "has been cleared" in state("reset", *key)
    assert "no such state" in state("show", *key)
    assert refund(**who) is None


def test_a_reset_leaves_others_alone_and_says_if_it_finds_nothing(state):
    enforce(rules=[DAILY])
    refund(user="ann"), refund(user="bob")
    state("reset", "user=ann")
    assert refund(user="bob") == "cap"
    assert "add --tenant" in state("reset", "user=ann", exits=2)
    assert "is not a key" in state("reset", "ann", exits=2)


def test_a_reset_conversation_loses_its_taint_and_protected_items(state):
    outsider = mawl.agent(name="outsider")(lambda task: pay(1))
    tainted = {"id": "taint", "effect": "deny", "tool": "pay", "when": {"context.tainted": {"eq": True}}}
    enforce(tools={"read": {"output": "untrusted"}, "card": {"output": "protected"}}, rules=[tainted])
    with mawl.scope(conversation="c"):
        mawl.agent(name="clerk")(
            lambda: [mawl.tool(name=n)(lambda: "4929-1111")() for n in ("read", "card")]
        )()
    with mawl.scope(conversation="c"):
        assert [refusal(outsider, task) for task in ("4929-1111", "hello")] == ["context", "taint"]
    assert "tainted yes protected texts 1" in state("reset", "conversation=c")
    with mawl.scope(conversation="c"):
        assert refusal(outsider, "4929-1111") is None


def test_a_damaged_record_refuses_its_own_calls_until_it_is_reset(state):
    enforce(rules=[DAILY])
    refund(user="ann")
    with closing(sqlite3.connect(".mawl/state/state.db")) as database, database:
        database.execute("UPDATE state SET value = x'c1'")
    assert [refund(user="ann"), refund(user="bob")] == ["state.unavailable", None]
    assert "damaged" in state("reset", "user=ann")
    assert refund(user="ann") is None


def test_looking_makes_no_store(state):
    assert "There is no state store" in state("show", exits=2)
    assert "nothing to look at" in state("show", "--state-url", "memory", exits=2)
    assert not Path(".mawl").exists()
