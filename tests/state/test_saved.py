"""`Scope.save()` and `mawl.scope(state=...)`."""

import json

import pytest

import mawl
from support.desk import CAP, enforce, paid, pay, refusal, restart

# As release 93661ff wrote it, after clerk had called check, pay and read with 60.5.
SPENT = {"tool_calls": 3, "model_calls": 0, "tokens": 0, "cost_usd": 0.0, "past_seconds": 0.002}
VERSION_1 = {
    "version": 1,
    "tainted": True,
    "injected": False,
    "succeeded": ["check", "pay", "read"],
    "sums": [[["pay", "amount"], "60.5"]],
    "spending": dict.fromkeys(["app", "clerk"], SPENT | {"tokens_unknown": False, "cost_unknown": False}),
}
TAINT = {"id": "taint", "effect": "deny", "tool": "pay", "when": {"context.tainted": {"eq": True}}}


@pytest.mark.parametrize("conversation", [None, "ann"])
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    ("keys", "refusals"),
    [
        ({"rules": [CAP]}, ["cap", None, "cap"]),
        ({"rules": [{**CAP, "tool": ["p*", "credit"]}]}, ["cap", None, "cap"]),
        ({"rules": [TAINT]}, ["taint"] * 3),
        ({"agents": {"clerk": {"budget": {"tool_calls": 5}}}}, [None, None, "budget.tool_calls"]),
        ({"tools": {"pay": {"after": ["check"]}}}, [None] * 3),
    ],
)
def test_what_the_first_release_saved_is_restored(keys, refusals, saved_again, conversation):
    enforce(state_url="memory", **keys)
    state = json.dumps(VERSION_1)
    if saved_again:
        with mawl.scope(conversation=conversation, state=state) as scope:
            state = scope.save()
        restart(state_url="memory", **keys)
    with mawl.scope(conversation=conversation, state=state):
        assert [refusal(mawl.agent(name="clerk")(pay), amount) for amount in (40, 39.5, 1)] == refusals


def test_saving_and_restoring_beside_a_shared_store_counts_nothing_twice():
    enforce(rules=[CAP])
    state = None
    for _ in range(5):
        with mawl.scope(conversation="ann", state=state) as scope:
            refusal(pay, 25)
        state = scope.save()
    assert paid() == [25] * 4


def test_a_copy_does_not_open_a_gate_that_has_been_used():
    enforce(state_url="memory", tools={"pay": {"after": [{"tool": "check", "once": True}]}})
    with mawl.scope() as scope:
        mawl.tool(name="check")(lambda: None)()
        state = scope.save()
        pay(1)
    with mawl.scope(state=state):
        assert refusal(pay, 2) == "after"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 3}, "version is 3"),
        ({"sums": [[["pay", "amount"], "-5"]]}, "negative"),
        ({"sums": [[["pay", "amount"], "NaN"]]}, "no number"),
        ({"sums": [[[], "5"]]}, "sums"),
    ],
)
def test_a_state_that_mawl_did_not_write_is_refused(change, cause):
    enforce(rules=[CAP])
    with pytest.raises(mawl.MawlError, match=cause), mawl.scope(state=json.dumps(VERSION_1 | change)):
        pass
