"""A checkpointer's thread is a conversation."""

from __future__ import annotations

from inspect import getclosurevars
from typing import Any

from langgraph._internal._config import ensure_config
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from mawl import gate
from mawl_instrumentations.conversations import is_in_memory
from mawl_instrumentations.langgraph.content import LAYER


def conversation(graph: Any, given: object, config: Any) -> gate.Conversation | None:
    """None without a checkpointer, since nothing then reads the `thread_id`."""
    settings = ensure_config(graph.config, config)["configurable"]
    saver, thread = settings.get(CONFIG_KEY_CHECKPOINTER, graph.checkpointer), settings.get("thread_id")
    if thread is None or graph.checkpointer is False or not isinstance(saver, BaseCheckpointSaver):
        return None
    resumed = given is None or isinstance(given, Command)
    return gate.Conversation(LAYER, str(thread), owner=_owner(saver), resumed=resumed)


def passed(given: Any, config: Any, context: object) -> dict[str, object]:
    """A turn's call of a graph, but for its messages, which its spans have."""
    settings = ensure_config(config)["configurable"].items()
    values = {
        k: v for k, v in settings if v is not None and not k.startswith(("__", "checkpoint_ns", "thread_id"))
    }
    found: dict[str, object] = {"configurable": values, "context": context}
    if isinstance(given, Command):
        return found | {"answer": given.resume, "input": {"update": given.update, "goto": given.goto}}
    if isinstance(given, dict) and "messages" in given:
        return found | {"input": {**given, "messages": None}}
    return found if isinstance(given, list) or hasattr(given, "messages") else found | {"input": given}


def _owner(saver: Any) -> object:
    """A part of a saver that is in memory. Not the saver, of which `compile` may make a shallow copy."""
    makers = {kind.__module__ for kind in type(saver).__mro__}
    if isinstance(saver, InMemorySaver):
        # `langgraph dev` has a subclass that it makes anew for each run, over storage that it saves.
        return None if "langgraph_runtime_inmem.checkpoint" in makers else saver.stack
    if "langgraph.checkpoint.sqlite" in makers:
        with saver.lock:
            _, _, database = saver.conn.execute("PRAGMA database_list").fetchone()
    elif "langgraph.checkpoint.sqlite.aio" in makers:  # whose connection only its own thread may ask
        database = getclosurevars(saver.conn._connector).nonlocals.get("database")
    else:
        return None
    return saver.lock if is_in_memory(database) else None
