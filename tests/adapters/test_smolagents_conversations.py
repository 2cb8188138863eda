"""When an agent's conversation starts afresh."""

import pytest

from conformance.chat import QueuedModel
from conformance.chats.smolagents import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


def test_a_run_that_resets_starts_a_conversation_that_the_next_can_go_on_with(shop):
    agent = shop.chat().agent
    for amount, reset in (60, True), (70, True), (31, False):
        shop.model.queue.extend([refund(amount), *Chat.answer])
        agent.run("Refund me.", reset=reset)

    assert shop.ran == [60, 70]
