"""When an agent's conversation starts afresh."""

import pytest

from conformance.chat import QueuedModel
from conformance.chats.strands import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


def test_an_agent_whose_messages_are_cleared_starts_afresh(shop):
    chat = shop.chat()
    shop.turn(chat, refund(60))
    chat.top.messages.clear()
    shop.turn(chat, refund(70))

    assert shop.ran == [60, 70]


def test_each_call_of_a_swarm_with_no_session_starts_afresh(shop):
    chat = shop.chat(triage=True)
    for amount in 60, 70:
        shop.turn(chat, *shop.hand_off, refund(amount))

    assert shop.ran == [60, 70]


def test_a_graph_whose_agents_remember_is_one_conversation(shop):
    from strands.multiagent import GraphBuilder

    chat, builder = shop.chat(), GraphBuilder()
    builder.add_node(chat.top, "billing")
    chat.top = builder.build()
    for amount in 60, 61:
        shop.turn(chat, refund(amount))

    assert shop.ran == [60]


@pytest.mark.needs("strands-agents>=1.72")
def test_sessions_in_memory_are_private_to_their_storage(shop):
    from strands import Agent
    from strands.session import SnapshotSessionManager
    from strands.storage import InMemoryStorage

    first, second = InMemoryStorage(), InMemoryStorage()
    for storage, amount in (first, 60), (second, 70), (first, 61):
        chat = shop.chat()
        tools, session = (
            chat.top.tool_registry.registry.values(),
            SnapshotSessionManager("ann", storage=storage),
        )
        chat.top = Agent(chat.top.model, tools=[*tools], session_manager=session, callback_handler=None)
        shop.turn(chat, refund(amount))

    assert shop.ran == [60, 70]
