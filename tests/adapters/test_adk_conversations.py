"""What tells two sessions with one id apart."""

import pytest

from conformance.chat import QueuedModel
from conformance.chats.adk import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


def test_one_session_id_is_a_conversation_for_each_app_and_user(shop):
    for app, user, amount in (
        ("desk", "ann", 60),
        ("desk", "bob", 70),
        ("till", "ann", 80),
        ("desk", "ann", 61),
    ):
        chat = shop.chat(durable=True)
        chat.runner.app_name, chat.user = app, user
        shop.turn(chat, refund(amount))

    assert shop.ran == [60, 70, 80]
