"""Gives a graph its recorded turns, with checkpointers and stores in memory."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn, is_a
from mawl.gate import field, listed
from mawl_instrumentations.conversations import new_id
from mawl_instrumentations.langgraph.content import task_in

_INTERRUPT = re.compile("[0-9a-f]{32}")
_private: dict[type, Any] = {}  # by the class that each stands in for: an app may connect for each request


class Chat(adapters.Chat):
    kinds = "langgraph.pregel:Pregel", "langgraph.graph.state:StateGraph"
    classes = "langchain_core.messages.base:BaseMessage", "langgraph.types:Send"
    passes = "a graph's `context`, its `configurable` values, or the false and empty parts of its input"
    unrecorded = "what a graph's store had in it"

    def __init__(self, agent: Any) -> None:
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.store.memory import InMemoryStore

        graph = agent if is_a(agent, self.kinds[0]) else agent.compile()
        # A server often sets these only as it starts.
        self._has_threads = graph.checkpointer not in (None, False, True)
        self._saver = graph.checkpointer if self._has_threads else InMemorySaver()
        self.agent = graph.copy({"store": graph.store or _private.setdefault(Chat, InMemoryStore())})
        self._thread, self._state = new_id(), None

    @staticmethod
    def isolate(stores: Stores) -> None:
        stores.redirect("langgraph.checkpoint.base:BaseCheckpointSaver", _saver)
        stores.redirect("langgraph.store.base:BaseStore", _store)
        stores.redirect("langgraph.cache.base:BaseCache", _cache)
        stores.forbid(
            "langchain_core.chat_history:BaseChatMessageHistory",
            *("add_message", "add_messages", "aadd_messages", "clear", "aclear"),
            unless=lambda history: type(history).__name__ == "InMemoryChatMessageHistory",
        )

    def types(self) -> list[object]:
        builder = field(self.agent, "builder")
        return [*super().types(), self.agent.context_schema, field(builder, "input_schema")]

    def say(self, turn: Turn) -> object:
        from langgraph.types import Command

        passed = turn.passed or {}
        is_paused = field(self._state, "__interrupt__") or (self._state and turn.said == "")
        seems_resumed = turn.resumed or (turn.resumed is None and is_paused and turn.input != turn.task)
        if "answer" in passed:
            given: Any = Command(resume=self._answer(passed["answer"]), **passed["input"])
        elif passed.get("input", ...) is None:
            given = None
        elif turn.passed is None and seems_resumed:
            given = None if turn.said == "" else Command(resume=turn.input)
        else:
            given = self._input(turn)
            is_whole = len(listed(field(given, "messages"))) > 1
            if not (self._has_threads or turn.session) and (is_whole or not turn.continues):
                self._thread = new_id()
        # Without a checkpointer each turn had its own totals, which a thread would add up.
        has_thread = self._has_threads or turn.conversation or turn.resumed is not None
        self.agent.checkpointer = self._saver if has_thread else None
        settings = {"thread_id": turn.session or (self._has_threads and turn.conversation) or self._thread}
        if turn.passed is None and "user" in turn.scope:  # by LangGraph's convention
            settings["user_id"] = turn.scope["user"]
        if type(values := passed.get("configurable", {})) is not dict:
            raise NotRebuilt("its `configurable` values, which the recording does not hold")
        if "checkpoint_id" in values:
            raise NotRebuilt("the earlier checkpoint that it started from")
        config = {"configurable": {k: v for k, v in values.items() if not k.startswith("__")} | settings}
        if _needs_sync():
            self._state = self.agent.invoke(given, config, **turn.options("context"))
            return None
        return self._ainvoke(given, config, **turn.options("context"))

    async def _ainvoke(self, given: Any, config: Any, **options: Any) -> None:
        self._state = None
        self._state = await self.agent.ainvoke(given, config, **options)

    def _answer(self, answer: Any) -> Any:
        """An answer may name each interrupt by its id, which a replay makes up afresh."""
        if not (
            isinstance(answer, dict) and answer and all(_INTERRUPT.fullmatch(str(key)) for key in answer)
        ):
            return answer
        waiting, (first, *others) = listed(field(self._state, "__interrupt__")), answer.values()
        if len(waiting) != len(answer) or any(other != first for other in others):
            raise NotRebuilt("which of several interrupts each answer was for")
        return {interrupt.id: first for interrupt in waiting}

    def _input(self, turn: Turn) -> Any:
        """The turn's record has all but the messages."""
        if not (turn.passed and "input" in turn.passed):
            return self._from_spans(turn)
        given = turn.passed["input"]
        if isinstance(given, dict) and "messages" in given:
            found = self._from_spans(turn)
            return {**given, "messages": found.get("messages", []) if isinstance(found, dict) else found}
        return given

    def _from_spans(self, turn: Turn) -> Any:
        from langgraph.channels import LastValue

        given, channels = turn.input, self.agent.channels
        if "messages" not in channels or (isinstance(given, dict) and "messages" not in given):
            return given
        if isinstance(given, dict):
            return {**given, "messages": list(self._messages(given["messages"], turn))}
        # Of a workflow's input only a person's messages are recorded. Its first agent was given the rest.
        if (
            isinstance(given, list)
            and isinstance(turn.task, list)
            and not (self._has_threads or turn.session)
        ):
            given = turn.task
        state = turn.task if isinstance(turn.task, dict) and "messages" in turn.task else {}
        plain = (key for key, value in state.items() if isinstance(value, str | int | float))
        rest = {key: state[key] for key in plain if isinstance(channels.get(key), LastValue)}
        return {**rest, "messages": list(self._messages(given, turn))}

    def _messages(self, said: Any, turn: Turn) -> Iterator[Any]:
        """A recorded task has no roles. The last turn's result has them, or else the model's prompt."""
        from langchain_core.messages import convert_to_messages

        said = said if isinstance(said, list) else [said]
        earlier = listed(field(self._state, "messages"))
        roles = {part.get("content"): m["role"] for m in turn.prompt for part in m["parts"] if _is_text(part)}
        for position, item in enumerate(said):
            is_last = position == len(said) - 1
            if not is_last and earlier[position:] and task_in(earlier[position]) == item:
                yield earlier[position]
            elif isinstance(item, str):
                yield from convert_to_messages([("user" if is_last else roles.get(item, "user"), item)])
            else:
                raise NotRebuilt("a message of its input that is not text")


def _is_text(part: Any) -> bool:
    return isinstance(part.get("content"), str)


def _needs_sync() -> bool:
    """`ainvoke` runs every kind of node, but not middleware that has only the sync form of a hook."""
    base = getattr(sys.modules.get("langchain.agents.middleware.types"), "AgentMiddleware", None)
    return any(
        hook in vars(kind) and f"a{hook}" not in vars(kind)
        for kind in (base.__subclasses__() if base else ())
        for hook in ("wrap_model_call", "wrap_tool_call")
        if kind.__module__ != "langchain.agents.middleware" and not kind.__module__.startswith("deepagents")
    )


def _saver(saver: Any) -> Any:
    from langgraph.checkpoint.memory import InMemorySaver

    if type(saver) is InMemorySaver and type(saver.storage) is defaultdict:
        return saver
    return _private.get(type(saver)) or _private.setdefault(type(saver), InMemorySaver(serde=saver.serde))


def _store(store: Any) -> Any:
    from langgraph.store.memory import InMemoryStore

    if type(store) is InMemoryStore:
        return store
    if type(store) not in _private:
        _private[type(store)] = InMemoryStore(index=getattr(store, "index_config", None))
    return _private[type(store)]


def _cache(cache: Any) -> Any:
    from langgraph.cache.memory import InMemoryCache

    return cache if type(cache) is InMemoryCache else _private.setdefault(type(cache), InMemoryCache())
