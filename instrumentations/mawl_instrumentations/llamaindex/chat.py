"""Gives an agent or an agent workflow its recorded turns, with chat stores in memory."""

from __future__ import annotations

from functools import cache
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn
from mawl_instrumentations.conversations import memory_engine

_CORE = "llama_index.core"
_STORE_METHODS = "set_messages", "get_messages", "add_message", "delete_messages", "delete_message"
_DB_METHODS = *_STORE_METHODS, "add_messages", "count_messages", "delete_oldest_messages"


class Chat(adapters.Chat):
    kinds = f"{_CORE}.agent.workflow:BaseWorkflowAgent", f"{_CORE}.agent.workflow:AgentWorkflow"
    unrecorded = "what the app put in a `Context`, or its `memory`"
    _saved: Any = None

    @staticmethod
    def isolate(stores: Stores) -> None:
        methods = [*_STORE_METHODS, "delete_last_message", "get_keys"]
        methods += [f"a{name}" if name != "add_message" else "async_add_message" for name in methods]
        stores.redirect(f"{_CORE}.storage.chat_store.base:BaseChatStore", _chat_store, methods)
        database = f"{_CORE}.storage.chat_store.base_db:AsyncDBChatStore"
        stores.redirect(database, _database, [*_DB_METHODS, "archive_oldest_messages", "get_keys"])
        stores.forbid(f"{_CORE}.memory.memory:BaseMemoryBlock", "aput", unless=_is_in_memory)
        stores.forbid(f"{_CORE}.memory.vector_memory:VectorMemory", "put", "set", "reset")

    async def say(self, turn: Turn) -> None:
        from llama_index.core.workflow import Context, InputRequiredEvent, JsonPickleSerializer

        if turn.resumed:
            raise NotRebuilt("the event that it waited for")
        pickling = JsonPickleSerializer()  # of the last turn's live objects: as JSON, it loses its memory
        if self._saved and turn.continues:
            context = Context.from_dict(self.agent, self._saved, pickling)
        else:
            context = Context(self.agent)
        handler = self.agent.run(user_msg=turn.text, ctx=context)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                raise NotRebuilt("the event that it waited for")
        await handler
        self._saved = handler.ctx.to_dict(pickling)


def _is_in_memory(block: Any) -> bool:
    return type(block).__name__ in ("StaticMemoryBlock", "FactExtractionMemoryBlock")


def _chat_store(store: Any) -> Any:
    return store if type(store) is type(_simple()) else _simple()


def _database(store: Any) -> Any:
    if engine := getattr(store, "_async_engine", None):
        return store if memory_engine(engine) else _sqlite()
    return store if getattr(store, "async_database_uri", "") == "sqlite+aiosqlite:///:memory:" else _sqlite()


@cache
def _simple() -> Any:
    from llama_index.core.storage.chat_store import SimpleChatStore

    return SimpleChatStore()


@cache
def _sqlite() -> Any:
    from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

    return SQLAlchemyChatStore(table_name="mawl")
