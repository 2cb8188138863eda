"""A memory that is passed with no `Context`."""

import asyncio

import pytest
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.storage.chat_store import SimpleChatStore

from conformance.chat import QueuedModel
from conformance.chats.llamaindex import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


def turns(shop, memories):
    async def main():
        for amount, memory in zip((60, 70, 61), memories, strict=True):
            shop.model.queue.append(refund(amount))
            await shop.chat().top.run(user_msg="Refund me.", memory=memory)
            if engine := getattr(getattr(memory, "sql_store", None), "_async_engine", None):
                engines.add(engine)
        for engine in engines:
            await engine.dispose()

    engines = set()
    asyncio.run(main())
    return shop.ran


def test_a_memory_in_this_process_is_a_conversation_whatever_its_id(shop):
    first, second = (Memory.from_defaults("ann") for _ in range(2))
    assert turns(shop, [first, second, first]) == [60, 70]


def test_a_memory_in_a_database_goes_by_its_session_id(shop):
    where = {"async_database_uri": "sqlite+aiosqlite:///memory.db"}
    assert turns(shop, [Memory.from_defaults(name, **where) for name in ("ann", "bob", "ann")]) == [60, 70]


def test_a_chat_store_has_a_conversation_for_each_key(shop):
    store = SimpleChatStore()
    buffers = [
        ChatMemoryBuffer.from_defaults(chat_store=store, chat_store_key=k) for k in ("ann", "bob", "ann")
    ]
    assert turns(shop, buffers) == [60, 70]
