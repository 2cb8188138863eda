"""Which conversation a run is a turn of: that of the memory in its `Context`."""

from __future__ import annotations

import weakref
from typing import Any

from llama_index.core.storage.chat_store import SimpleChatStore
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore

from mawl import gate
from mawl.gate import field
from mawl_instrumentations.conversations import memory_engine, new_id
from mawl_instrumentations.llamaindex.models import LAYER

_KEY = "mawl_conversation"  # in a Context's store, so that it goes wherever `to_dict` takes the messages
_names: dict[int, dict[str, str]] = {}  # by each holder's `id`, as a Pydantic model has no hash, then by key


async def conversation(store: Any, *, resumed: bool) -> gate.Conversation:
    memory = await store.get("memory", default=None)  # `to_dict` leaves out one that it cannot serialise
    name = await store.get(_KEY, default=None)
    key = field(memory, "session_id") or field(memory, "chat_store_key") or ""
    if (holder := _holder(memory)) is None:
        name = key or name or new_id()
    else:
        if id(holder) not in _names:
            _names[id(holder)] = {}
            weakref.finalize(holder, _names.pop, id(holder))
        names = _names[id(holder)]
        name = names[key] = name or names.get(key) or new_id()
    await store.set(_KEY, name)
    return gate.Conversation(LAYER, name, resumed=resumed)


def _holder(memory: Any) -> object:
    """What holds a memory's messages, if that is in this process."""
    kept = field(memory, "sql_store") or field(memory, "chat_store")
    if isinstance(kept, SQLAlchemyChatStore):
        return memory_engine(kept._async_engine)  # which the run has made by now, to store its task
    if kept is None:
        return memory
    return kept if isinstance(kept, SimpleChatStore) else None
