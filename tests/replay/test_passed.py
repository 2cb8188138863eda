"""What an app passes with a turn: what is recorded of it, and what a replay makes of that."""

import copy
import datetime
import enum
import json
import sqlite3
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest

import mawl
from mawl import gate
from mawl.replay import sources, turns
from mawl.replay.passed import Passed
from mawl.replay.unrecorded import stand_in
from mawl.turns import NotRebuilt
from support import command, long_chat, scoring
from support.replays import RUN, recording


class Plan(enum.Enum):
    gold = 1


class Customer(pydantic.BaseModel):
    name: str
    since: datetime.date
    credit: Decimal = Decimal(0)


class Client:
    def __init__(self):
        self.database = "orders.db"


@dataclass
class Deps:
    customer: Customer | None = None
    plan: Plan = Plan.gold
    roles: tuple = ("buyer",)
    cart: list = field(default_factory=list)
    shared: object = None
    api_key: str | None = None


def refuse(noun):
    raise NotRebuilt(noun)


def round_trip(earlier=None, **passed):
    Path(RUN).unlink(missing_ok=True)
    with recording():
        gate.run(gate.AgentCall("clerk", "Hello", passed=lambda: passed), lambda: "Hi")
    (recorded,) = turns.read(sources.load(RUN))
    built = Passed(partial(stand_in, refuse), [Deps])
    return built.values(recorded.record.passed, earlier or {})


ANN = Customer(name="Ann", since=datetime.date(2020, 1, 2), credit=Decimal("1.50"))


@pytest.mark.parametrize(
    "deps",
    [Deps(ANN), ANN, 42, "ann", False, {"who": ANN, "vip": False, "tags": {"a"}}, SimpleNamespace(a=0)],
    ids=lambda deps: type(deps).__name__,
)
def test_fields_come_back_with_their_types(deps):
    built = round_trip(deps=deps)["deps"]
    assert (built, type(built)) == (deps, type(deps))


@pytest.mark.parametrize(
    ("shared", "telling"),
    [
        ({"bob": 20}, "bob"),
        ([Customer(name="bob", since=ANN.since)], "bob"),
        ([f"bob{n}" for n in range(17)], "bob"),
        (Client(), "orders.db"),
        (Path("/srv/shop"), "/srv"),
        ("/srv/shop/orders.db", "/srv"),
        ("postgresql://db.internal/shop", "internal"),
        (pydantic.SecretStr("hunter2"), "hunter2"),
    ],
    ids=["table", "rows", "long list", "client", "path", "path as text", "address", "secret"],
)
def test_what_may_be_others_or_lead_to_production_is_withheld_and_named_if_used(shared, telling):
    built = round_trip(deps=Deps(ANN, shared=shared, api_key="open sesame"))["deps"]

    assert [text for text in (telling, "sesame") if text in Path(RUN).read_text()] == []
    assert copy.deepcopy(built).customer == ANN
    for use in bool, str, list, lambda it: it.get, lambda it: it == 1, lambda it: isinstance(it, dict):
        for name in "shared", "api_key":
            with pytest.raises(NotRebuilt, match=f"`deps.{name}`"):
                use(getattr(built, name))


def test_deps_that_are_a_table_are_withheld_whole():
    built = round_trip(deps={"ann": ANN, "bob": ANN})["deps"]
    assert "bob" not in Path(RUN).read_text()
    with pytest.raises(NotRebuilt, match="`deps`"):
        built["ann"]


def test_a_withheld_value_comes_back_if_the_last_turn_left_an_equal_one():
    same, other = Deps(cart=[{"item": "lamp"}]), Deps(cart=[{"item": "sofa"}])
    assert round_trip({"deps": same}, deps=copy.deepcopy(same))["deps"].cart is same.cart
    with pytest.raises(NotRebuilt, match=r"deps\.cart"):
        len(round_trip({"deps": other}, deps=same)["deps"].cart)


def test_an_answer_comes_back_whole_or_is_refused():
    answer = {"approved": False, "note": "", "lines": [{"amount": 0}], "by": ANN}
    assert round_trip(answer=answer) == {"answer": answer}
    with sqlite3.connect(":memory:") as connection, pytest.raises(NotRebuilt, match="held a Connection"):
        round_trip(answer={"with": connection})
    connection.close()


def test_nothing_is_recorded_of_a_scope_below_the_replay_level():
    with mawl.instrument(out=RUN, capture="content"), mawl.scope(plan="platinum"):
        gate.run(gate.AgentCall("clerk", passed=lambda: {"deps": "platinum"}), str)
    assert "platinum" not in Path(RUN).read_text()


def test_a_spec_grows_with_the_turns_though_each_is_given_the_whole_history():
    exec(long_chat.APP, app := {"__name__": "app"})
    command.script(long_chat.APP, "desk.py")
    for count in 15, 45:
        with mawl.instrument(out=f"{count}.jsonl", capture="replay"):
            app["talk"](count)
        run = f"{count}.jsonl#conversation:ann-1"
        assert scoring.mawl("test", "--from", run, "--agent", "desk:clerk", "-o", f"{count}.yaml").code == 0
    assert Path("45.trace.jsonl").stat().st_size < 3.3 * Path("15.trace.jsonl").stat().st_size


SCOPED = """
import mawl

@mawl.tool
def pay(amount):
    return "Paid."

@mawl.agent
def clerk(amount):
    return pay(amount)

def turn(amount):
    with mawl.scope(account={"limits": {"daily": 5}}):
        clerk(amount)

if __name__ == "__main__":
    for plan in "gold", "free":
        with mawl.scope(user=7, conversation="c", plan=plan, account={"limits": {"daily": 5}}):
            try:
                clerk(10)
            except mawl.PolicyDenied:
                pass
"""


@pytest.mark.slow
def test_a_policy_decides_again_by_the_scopes_values_and_one_that_is_lacking_is_named():
    def policy(when):
        rule = {"id": "no", "effect": "deny", "tool": "pay", "when": when}
        Path("policy.json").write_text(json.dumps({"version": 1, "default": "allow", "rules": [rule]}))
        return "--policy", "policy.json"

    free = {"context.plan": {"eq": "free"}, "context.user": {"eq": 7}}
    command.mawl("run", "--record", *policy(free), command.script(SCOPED))
    replay = "replay", "conversation:c", "--agent"
    assert "2 served" in command.mawl(*replay, "app:clerk", *policy(free)).stdout
    deep = policy(free | {"context.account.limits.daily": {"lt": 10}})
    refused = command.mawl(*replay, "app:clerk", *deep, exits=2).stderr
    assert "Turn 1 cannot be rebuilt: `context.account.limits`, which the policy reads" in refused
    assert "2 served" in command.mawl(*replay, "app:turn", *deep).stdout
