"""A framework's own conversation holds the policy's state, with no `mawl.scope` in the app."""

import pytest

import mawl
from conformance.shop import CAP, CEILING, CHECK, CONFIRM, READ, Shop, refund
from mawl import gate
from support.traced import deny


@pytest.fixture
def shop(framework):
    with framework.model() as model:
        yield Shop(framework, model)


def test_turns_share_a_cap_and_another_holder_of_the_same_id_has_its_own(shop, traced):
    traced(rules=[CAP])
    first, second = shop.chat(), shop.chat()
    shop.turn(first, refund(60))
    shop.turn(second, refund(70))
    shop.turn(first, refund(61), refund(40))

    assert (shop.ran, traced.denials) == ([60, 70, 40], ["cap"])


def test_a_stored_conversation_outlasts_a_restart_and_another_has_its_own_cap(shop, traced):
    for name, amounts in ("ann", [60]), ("bob", [70]), ("ann", [61, 40]):
        traced(rules=[CAP])
        shop.turn(shop.chat(name, durable=True), *map(refund, amounts))
        mawl.uninstrument()

    assert shop.ran == [60, 70, 40]


def test_a_turn_keeps_the_taint_and_starts_its_budget_and_gates_afresh(shop, traced):
    traced(
        agents={"billing": {"budget": {"tool_calls": 2}}},
        tools={"read_mail": {"output": "untrusted"}, "send_refund": {"after": ["check_fraud"]}},
        rules=[deny(tool="send_refund", when={"context.tainted": {"eq": True}})],
    )
    chat = shop.chat()
    shop.turn(chat, CHECK, refund(1))
    shop.turn(chat, refund(2), READ)
    shop.turn(chat, CHECK, refund(3))

    assert (shop.ran, traced.denials) == ([1, "read"], ["after", "refused"])


def spend_across_a_pause(shop, traced, chats):
    policy = {
        "agents": {"billing": {"budget": {"tool_calls": 4}}},
        "tools": {"send_refund": {"after": ["check_fraud"]}},
        "rules": [CAP],
    }
    traced(**policy)
    shop.turn(first := next(chats), CHECK, refund(60), CONFIRM)
    if first.durable:
        mawl.uninstrument()
        traced(**policy)
    shop.resume(next(chats), refund(61), refund(30), refund(1))

    assert (shop.ran, traced.denials[-2:]) == ([60, 30], ["cap", "budget.tool_calls"])


def test_a_resume_is_the_same_run(shop, traced):
    spend_across_a_pause(shop, traced, iter([shop.chat()] * 2))


def test_a_resume_after_a_restart_is_the_same_run(shop, traced):
    spend_across_a_pause(shop, traced, (shop.chat(durable=True) for _ in range(2)))


def test_a_hand_offs_ceiling_holds_in_the_next_turn(shop, traced):
    traced(agents=CEILING)
    shop.turn(shop.chat(durable=True, triage=True), *shop.hand_off, refund(1))
    shop.turn(shop.chat(durable=True, triage=True), READ, refund(2))
    shop.turn(shop.chat("bob", durable=True), refund(3))

    assert (shop.ran, traced.denials) == (["read", 3], ["ceiling"] * 2)


def test_a_hand_offs_ceiling_holds_in_a_resume(shop, traced):
    traced(agents=CEILING, limits={"tasks": 1})
    chat = shop.chat(triage=True)
    shop.turn(chat, *shop.hand_off, CONFIRM)
    shop.resume(chat, READ, refund(1))

    assert (shop.ran, traced.denials) == (["read"], ["ceiling"])


def test_a_scopes_conversation_wins(shop, traced):
    traced(rules=[CAP])
    for name, amount in ("ann", 60), ("bob", 61):
        with mawl.scope(conversation="household"):
            shop.turn(shop.chat(name), refund(amount))

    assert shop.ran == [60]


def test_tenants_do_not_share_a_conversation(shop, traced):
    traced(rules=[CAP])
    chat = shop.chat(durable=True)
    for tenant, amount in ("acme", 60), ("zenith", 70), ("acme", 61):
        with mawl.scope(tenant=tenant):
            shop.turn(chat, refund(amount))

    assert shop.ran == [60, 70]


def test_first_turns_in_one_scope_share_its_cap(shop, traced):
    traced(rules=[CAP])
    with mawl.scope(user="ann"):
        shop.turn(shop.chat("one"), refund(60))
        shop.turn(shop.chat("two"), refund(61))

    assert shop.ran == [60]


@pytest.mark.parametrize("front_has_one", [False, True])
def test_a_delegates_own_stored_conversation_keeps_its_cap(shop, traced, front_has_one):
    class Front(gate.AgentCall):
        layer = "another framework"

    traced(rules=[CAP])
    for amount in 60, 70, 40:
        front = Front(
            "front", conversation=gate.Conversation("other", str(amount)) if front_has_one else None
        )
        gate.run(front, lambda: shop.turn(shop.chat(durable=True), refund(amount)))  # noqa: B023

    assert shop.ran == [60, 40]
