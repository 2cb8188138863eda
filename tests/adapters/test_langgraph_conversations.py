"""Which threads are one conversation, beyond what every framework is tested for."""

import asyncio
import copy

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from conformance.chat import QueuedModel
from conformance.chats.langgraph import Chat
from conformance.shop import CAP, CHECK, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


ASKED = {"messages": [("user", "Refund me.")]}


def test_a_thread_id_means_nothing_without_a_checkpointer(shop):
    chat = shop.chat()
    chat.graph.checkpointer = None
    for amount in 60, 70:
        shop.turn(chat, refund(amount))

    assert shop.ran == [60, 70]


def test_a_copy_of_a_saver_and_an_id_that_is_bound_or_a_number_are_the_same_thread(shop):
    chat = shop.chat("7")
    shop.turn(chat, refund(60))
    chat.graph.checkpointer = copy.copy(chat.graph.checkpointer)
    chat.graph, chat.thread = chat.graph.with_config(configurable={"thread_id": 7}), None
    shop.turn(chat, refund(61))

    assert shop.ran == [60]


def test_an_sqlite_saver_in_memory_keeps_its_threads_to_itself(shop):
    chat = shop.chat()
    for _ in range(2):
        with SqliteSaver.from_conn_string(":memory:") as chat.graph.checkpointer:
            shop.turn(chat, refund(60))
            shop.turn(chat, refund(61))

    assert shop.ran == [60, 60]


@pytest.mark.parametrize(("database", "paid"), [(":memory:", [60, 61]), ("threads.db", [60])])
def test_an_async_sqlite_saver_is_shared_only_if_it_is_on_disk(shop, database, paid):
    async def turn(graph, thread):
        async with AsyncSqliteSaver.from_conn_string(database) as graph.checkpointer:
            await graph.ainvoke(ASKED, thread)

    for amount in 60, 61:
        chat = shop.chat()
        shop.model.queue.append(refund(amount))
        asyncio.run(turn(chat.graph, chat.thread))

    assert shop.ran == paid


def test_going_on_from_a_breakpoint_is_the_same_run(shop, traced):
    traced(tools={"send_refund": {"after": ["check_fraud"]}})
    chat = shop.chat()
    shop.model.queue.extend([CHECK, refund(60)])
    chat.graph.invoke(ASKED, chat.thread, interrupt_after=["tools"])
    assert shop.ran == []
    chat.graph.invoke(None, chat.thread)

    assert shop.ran == [60]
