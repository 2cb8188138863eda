"""The ways to go on with a conversation that are no `SQLiteSession`."""

import asyncio
from pathlib import Path

import pytest
from agents import OpenAIResponsesModel

from conformance.chat import QueuedModel
from conformance.chats.openai_agents import Chat
from conformance.drivers.openai_agents import connect, finished
from conformance.shop import CAP, CONFIRM, Shop, refund
from support.model import MODEL


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


each_mode = pytest.mark.parametrize("mode", ["async", "stream"])


def turn(shop, mode, amount, **options):
    agent = shop.chat().first
    agent.model = OpenAIResponsesModel(MODEL, connect(shop.model.url))
    shop.model.queue.append(refund(amount))
    return asyncio.run(finished(agent, "Refund me.", mode, **options))


@each_mode
def test_a_chain_of_responses_is_a_conversation(shop, mode):
    last = None
    for amount in 50, 40, 20:
        last = turn(shop, mode, amount, previous_response_id=last).last_response_id
    turn(shop, mode, 70)

    assert shop.ran == [50, 40, 70]


@pytest.mark.needs("openai-agents>=0.3")
@each_mode
def test_a_conversation_at_openai_is_one_by_its_id(shop, mode):
    turn(shop, mode, 60, conversation_id="conv_1")
    turn(shop, mode, 70, conversation_id="conv_2")
    turn(shop, mode, 61, conversation_id="conv_1")

    assert shop.ran == [60, 70]


@pytest.mark.needs("openai-agents>=0.8")
def test_a_session_that_wraps_another_is_that_one(shop):
    from agents import OpenAIResponsesCompactionSession

    chat = shop.chat()
    shop.turn(chat, refund(60))
    client = connect(shop.model.url)
    chat.options["session"] = OpenAIResponsesCompactionSession("ann", chat.options["session"], client=client)
    shop.turn(chat, refund(61))

    assert shop.ran == [60]


@pytest.mark.needs("openai-agents>=0.8")
def test_a_run_with_no_session_is_stored_only_once_it_pauses(shop, traced):
    def chat(name):
        made = shop.chat(name, durable=True)
        made.options = {}
        return made

    shop.turn(chat("cy"), refund(99))
    assert not list(Path().glob(".mawl/state*"))

    shop.turn(chat("ann"), refund(50), CONFIRM)
    shop.turn(chat("bob"), refund(10), CONFIRM)
    shop.resume(chat("ann"), refund(51), refund(40), CONFIRM)
    shop.resume(chat("ann"), refund(11))
    shop.resume(chat("bob"), refund(90))

    assert shop.ran == [99, 50, 10, 40, 90]
