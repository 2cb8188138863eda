"""When an agent's or a team's conversation starts afresh."""

import asyncio

import pytest
from autogen_core import CancellationToken

from conformance.chat import QueuedModel
from conformance.chats.autogen import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


def test_a_reset_or_a_state_that_has_never_run_starts_afresh(shop):
    chat = shop.chat()
    blank = asyncio.run(chat.top.save_state())
    shop.turn(chat, refund(60))
    asyncio.run(chat.top.on_reset(CancellationToken()))
    shop.turn(chat, refund(70))
    asyncio.run(chat.top.load_state(blank))
    shop.turn(chat, refund(80))

    assert shop.ran == [60, 70, 80]


def test_a_team_is_one_conversation_until_it_is_reset(shop):
    async def main(team):
        for calls in [*shop.hand_off, refund(60)], [refund(61)], None, [*shop.hand_off, refund(70)]:
            shop.model.queue.extend(calls or ())
            await (team.run(task="Refund me.") if calls else team.reset())

    asyncio.run(main(shop.chat(triage=True).top))

    assert shop.ran == [60, 70]
