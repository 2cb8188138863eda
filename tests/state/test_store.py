"""The enforcer keeps its state through `StateStore` alone, so a store may copy it, retry, or fail."""

import copy
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mawl
from mawl.installation import installation
from mawl.state import MemoryStore, State, memory

POLICY = {
    "agents": {"clerk": {"budget": {"tool_calls": 9}}},
    "tools": {"pay": {"after": ["check"]}, "read": {"output": "untrusted", "breaker": {"failures": 2}}},
    "rules": [
        {"id": "cap", "effect": "deny", "tool": "pay", "when": {"sum.args.amount": {"gt": 100}}},
        {"id": "ask", "effect": "approve", "tool": "pay", "when": {"context.tainted": {"eq": True}}},
    ],
    "limits": {"repeats": 2},
    "monitors": {"tool_abuse": {"threshold": 4, "stop": True}},
}


class OptimisticEntry:
    """Hands out copies, and throws away the first attempt at each update, as if it had lost a race."""

    def __init__(self, key):
        self.key, self._state = key, State()

    def read(self):
        return copy.deepcopy(self._state)

    def update(self, change, /, *arguments):
        change(self.read(), *arguments)
        state = self.read()
        result = change(state, *arguments)
        self._state = state
        return result


class OptimisticStore(dict):
    def __bool__(self):
        return True

    def entry(self, key):
        return self.setdefault(key, OptimisticEntry(key))


def use(name, amount):
    def body(amount):
        if name == "read" and amount > 30:
            raise LookupError

    try:
        with suppress(LookupError):
            mawl.tool(name=name)(body)(amount)
    except mawl.PolicyDenied as denied:
        return denied.decision.rule
    return "ran"


def outcomes(store, turns):
    installation.state = store
    with mawl.instrument(mawl.Policy(version=1, default="allow", **POLICY), approver=lambda _: True):
        found = []
        for conversation, calls in turns:
            with mawl.scope(conversation=conversation), suppress(mawl.PolicyDenied):
                found += mawl.agent(name="clerk")(lambda calls: [use(*call) for call in calls])(calls)
        return found


CALLS = st.lists(st.tuples(st.sampled_from(["pay", "check", "read"]), st.sampled_from([10, 45])), max_size=6)


@given(st.lists(st.tuples(st.sampled_from("ab"), CALLS), max_size=4))
def test_a_store_that_retries_on_copies_gives_the_same_decisions(turns):
    assert outcomes(OptimisticStore(), turns) == outcomes(MemoryStore(), turns)


def test_a_store_that_fails_refuses_the_call_that_needs_it(traced, internal_errors, monkeypatch, caplog):
    def fail(*_):
        raise OSError("the store is away")

    installation.state = OptimisticStore()
    traced(rules=POLICY["rules"])
    with mawl.scope(conversation="a"):
        assert use("check", 10) == "ran"
        monkeypatch.setattr(OptimisticEntry, "update", fail)
        assert [use("pay", 10), use("check", 10)] == ["engine-error", "ran"]

    assert "the call is refused" in caplog.text
    assert traced.one("execute_tool pay")["mawl.policy.rule"] == "engine-error"
    internal_errors.clear()


@pytest.mark.parametrize("seconds", [60, 61])
def test_an_open_breaker_outlasts_a_change_of_policy(traced, seconds):
    traced(tools={"read": {"breaker": {"failures": 1, "seconds": 60}}})
    use("read", 45)
    traced(tools={"read": {"breaker": {"failures": 1, "seconds": seconds}}})
    assert use("read", 10) == "manifest.breaker"


def test_other_conversations_do_not_close_an_open_breaker(traced, monkeypatch):
    monkeypatch.setattr(memory, "REMEMBERED", 2)
    traced(tools={"read": {"breaker": {"failures": 1}}})
    use("read", 45)
    for conversation in "abc":
        with mawl.scope(conversation=conversation):
            pass
    assert use("read", 10) == "manifest.breaker"


def test_setting_the_clock_does_not_spend_a_time_budget(traced, monkeypatch):
    @mawl.agent
    def clerk():
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + 3600)
        return use("check", 10)

    traced(agents={"clerk": {"budget": {"seconds": 600}}})
    assert clerk() == "ran"
