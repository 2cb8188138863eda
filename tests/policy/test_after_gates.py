"""`after` gates with `same`, `when`, `within` and `once`, judged by which calls really ran."""

import json
from dataclasses import dataclass
from functools import partial

import pytest
from pydantic import BaseModel

import mawl

OK = "when: {result.ok: {eq: true}}"


def gated(keys, tools=("pay",)):
    entries = (f"{tool}: {{after: [{{tool: check, {keys}}}]}}" for tool in tools)
    return f"tools: {{{', '.join(entries)}}}"


@dataclass
class Record:
    ok: bool


class Verdict(BaseModel):
    ok: bool


@pytest.mark.parametrize(
    ("checked", "paid", "opens"),
    [
        ("A-1", "A-1", True),
        (4417, "4417", True),
        ("4417", 4417, True),
        (["a", "b"], ["a", "b"], True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ("A-1", "A-2", False),
        ("A-1", "a-1", False),
        ("A-1", "A-1 ", False),
        ("04417", 4417, False),
        (1, True, False),
        (["a"], ["a", "b"], False),
        (None, None, False),
    ],
)
def test_same_compares_exactly_but_for_a_number_s_type(desk, checked, paid, opens):
    desk.enforce(gated("same: [order]"))
    with mawl.scope():
        desk.call("check", order=checked)
        assert desk.call("pay", order=paid) is opens


def test_an_argument_that_both_calls_leave_out_is_not_the_same(desk):
    desk.enforce(gated("same: [order]"))
    with mawl.scope():
        desk.call("check")
        assert not desk.call("pay")


def test_one_earlier_call_must_agree_on_every_argument_under_its_own_names(desk):
    desk.enforce(gated("same: [amount, {order: ref.id}]"))
    with mawl.scope():
        desk.call("check", ref={"id": "a"}, amount=1)
        desk.call("check", ref={"id": "b"}, amount=2)
        assert [desk.call("pay", order="a", amount=amount) for amount in (2, 1)] == [False, True]


def test_the_check_is_of_the_argument_as_it_was_given(desk):
    desk.enforce(gated("same: [order.id]"))
    with mawl.scope():
        mawl.tool(name="check")(lambda order: order.update(id="b"))({"id": "a"})
        assert [desk.call("pay", order={"id": name}) for name in "ba"] == [False, True]


@pytest.mark.parametrize(
    ("result", "opens"),
    [
        ({"ok": True}, True),
        (json.dumps({"ok": True}), True),
        (Record(True), True),
        (Verdict(ok=True), True),
        ({"ok": False}, False),
        (json.dumps({"ok": False}), False),
        ({"ok": "true"}, False),
        ({"ok": 1}, False),
        ({}, False),
        ("ok", False),
        pytest.param("[" * 100_000, False, id="deep"),
        (None, False),
        (OSError(), False),
    ],
)
def test_only_a_result_that_surely_meets_when_opens(desk, result, opens):
    desk.enforce(gated(OK))
    with mawl.scope():
        desk.call("check", returns=result)
        assert desk.call("pay") is opens


def test_when_reads_a_whole_result_and_the_earlier_call_s_arguments(desk):
    desk.enforce(gated("when: {result: {ne: fraud}, args.depth: {eq: full}}"))
    for depth, result, opens in ("quick", "clear", False), ("full", None, False), ("full", "clear", True):
        with mawl.scope():
            desk.call("check", depth=depth, returns=result)
            assert desk.call("pay", depth="full") is opens


def test_the_result_must_be_that_of_the_same_order(desk):
    desk.enforce(gated(f"same: [order], {OK}"))
    with mawl.scope():
        desk.call("check", order="honest", returns={"ok": True})
        desk.call("check", order="stolen", returns={"ok": False})
        assert [desk.call("pay", order=order) for order in ("stolen", "honest")] == [False, True]


def test_a_result_that_the_manifest_refused_opens_nothing(desk):
    desk.enforce(f"tools: {{check: {{max_output_bytes: 1}}, pay: {{after: [{{tool: check, {OK}}}]}}}}")
    with mawl.scope():
        desk.call("check", returns={"ok": True})
        assert not desk.call("pay")


def test_a_check_goes_stale_and_a_new_one_opens_again(desk):
    desk.enforce(gated("within: 10m"))
    with mawl.scope():
        for _ in range(2):
            desk.call("check")
            desk.now += 599
            assert desk.call("pay")
            desk.now += 2
            assert not desk.call("pay")


def test_with_once_each_check_lets_one_call_through_even_if_that_fails(desk):
    desk.enforce(gated("same: [order], once: true"))
    with mawl.scope():
        for order in "aab":
            desk.call("check", order=order)
        paid = [desk.call("pay", order=order, returns=OSError()) for order in "aaabb"]
    assert paid == [True, True, False, True, False]


def test_a_stale_check_does_not_add_to_a_fresh_one(desk):
    desk.enforce(gated("within: 10m, once: true"))
    with mawl.scope():
        desk.call("check")
        desk.now += 601
        desk.call("check")
        assert [desk.call("pay") for _ in range(2)] == [True, False]


def test_a_call_in_flight_has_used_its_check(desk):
    desk.enforce(gated("once: true"))
    with mawl.scope():
        desk.call("check")
        assert mawl.tool(name="pay")(lambda again: desk.call("pay"))(True) is False


@pytest.mark.parametrize("effect", ["deny", "approve"])
def test_a_refused_call_uses_no_check(desk, effect):
    rule = f"{{id: large, effect: {effect}, tool: pay, when: {{args.amount: {{gt: 100}}}}}}"
    desk.enforce(f"{gated('once: true')}\nrules: [{rule}]", approver=lambda _: False)
    with mawl.scope():
        desk.call("check")
        assert [desk.call("pay", amount=amount) for amount in (500, 5, 5)] == [False, True, False]


@pytest.mark.parametrize(("entries", "second"), [(("pay", "pay_credit"), True), (("'pay*'",), False)])
def test_a_check_opens_each_written_gate_once(desk, entries, second):
    desk.enforce(gated("once: true", entries))
    with mawl.scope():
        desk.call("check")
        assert [desk.call("pay"), desk.call("pay_credit")] == [True, second]


def test_gates_of_a_glob_and_of_a_name_add_up_and_none_is_used_while_another_is_shut(desk):
    desk.enforce("tools: {'p*': {after: [{tool: 'check_*', once: true}]}, pay: {after: [login]}}")
    with mawl.scope():
        desk.call("check_card")
        assert not desk.call("pay")
        desk.call("login")
        assert [desk.call("pay") for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("keys", "where", "opens"),
    [
        ("once: true", {"conversation": "a"}, True),
        ("once: true", {"thread": "a"}, False),
        ("once: true, within: 10m", {"thread": "a"}, True),
        ("once: true, within: 10m", {"user": "ann"}, False),
    ],
)
def test_a_gate_crosses_a_framework_s_turns_only_with_within(desk, keys, where, opens):
    desk.enforce(gated(keys))
    desk.agent(partial(desk.call, "check"), **where)
    assert not desk.agent(partial(desk.call, "pay"), **dict.fromkeys(where, "other"))
    assert [desk.agent(partial(desk.call, "pay"), **where) for _ in range(2)] == [opens, False]


def test_a_gate_that_is_made_stricter_is_not_opened_by_what_opened_the_old_one(desk):
    desk.enforce(gated("same: [order]"))
    with mawl.scope(conversation="a"):
        desk.call("check", order=1, returns={"ok": False})
    desk.enforce(gated(f"same: [order], {OK}"))
    with mawl.scope(conversation="a"):
        assert not desk.call("pay", order=1)
