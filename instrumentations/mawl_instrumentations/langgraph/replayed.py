"""What a replay needs of a tool: its result, and what it may write to in the graph."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from mawl import gate
from mawl.gate import field, listed
from mawl_instrumentations.langgraph import nodes
from mawl_instrumentations.langgraph.content import is_a, is_command, is_message

_KIND = "mawl.kind"
_STATE = "the graph's state"


def graph_state() -> Iterator[gate.State]:
    if (node := nodes.running.get()) is None:
        return
    yield gate.State(_STATE, node.task.input)
    yield gate.State("the updates to the graph's state", node.task.writes)  # as of a Deep Agent's files
    settings = node.task.config["configurable"]
    yield gate.State("the run's context", field(settings, "__pregel_runtime", "context"))
    if is_a(store := node.run.loop.store, "langgraph.store.memory", "InMemoryStore"):
        yield gate.State("the graph's store", store._data, (sys.modules["langgraph.store.base"].Item,))


def state_types() -> list[object]:
    from langchain_core.messages import BaseMessage

    node = nodes.running.get()
    channels = [*node.run.loop.channels.values()] if node else []
    channels += node.outer.run.loop.channels.values() if node and node.outer else ()
    return [BaseMessage, *(field(channel, "typ") for channel in channels)]


def written_by(dumped: Any) -> gate.State | None:
    """Its messages are a result like any other."""
    commands = (item for item in listed(dumped) or [dumped] if field(item, _KIND) == "Command")
    updates = (update for item in commands if isinstance(update := field(item, "fields", "update"), dict))
    written = {key: value for update in updates for key, value in update.items() if key != "messages"}
    return gate.State(_STATE, written) if written else None


class Results:
    """Plain data, with each message, `Command` and `Send` marked as one.

    LangGraph tells messages apart by ids that it makes up, so one that it has already goes by its place.
    """

    def __init__(self, call_id: str | None) -> None:
        self._call_id = call_id

    @cached_property
    def _histories(self) -> dict[str, list[Any]]:
        node = nodes.running.get()
        channels = node.run.loop.channels.items() if node else ()
        values = {name: channel.get() for name, channel in channels if channel.is_available()}
        return {name: v for name, v in values.items() if isinstance(v, list) and v and is_message(v[0])}

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        found = (
            (field(m, "id"), name, at) for name, all in self._histories.items() for at, m in enumerate(all)
        )
        return {given: (name, at) for given, name, at in found if given}

    def dump(self, value: Any) -> object:
        if is_message(value):
            return self._dump_message(value)
        if is_command(value):
            fields = {name: self.dump(getattr(value, name)) for name in ("graph", "update", "goto")}
            return {_KIND: "Command", "fields": fields}
        if is_a(value, "langgraph.types", "Send"):
            return {_KIND: "Send", "fields": {"node": value.node, "arg": self.dump(value.arg)}}
        if isinstance(value, dict):
            return {key: self.dump(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        for name, history in self._histories.items() if value and is_message(value[0]) else ():
            if value[: len(history)] == history:
                return {_KIND: "history", "of": name, "then": self.dump(value[len(history) :])}
        return list(map(self.dump, value))

    def _dump_message(self, message: Any) -> object:
        # An artifact stays as it is, so that its class is recorded.
        artifact = {"artifact": message.artifact} if hasattr(message, "artifact") else {}
        dumped = {_KIND: "message", "fields": {**message.model_dump(), **artifact}}
        if message.id and (place := self._places.get(message.id)):
            return dumped | {"at": list(place)}
        is_answer = self._call_id and field(message, "tool_call_id") == self._call_id
        return dumped | {"answers": True} if is_answer else dumped

    def load(self, data: Any) -> Any:
        match data:
            case {"mawl.kind": "message", "fields": fields}:
                return self._load_message(fields, data.get("at"), data.get("answers"))
            case {"mawl.kind": "history", "of": name, "then": added}:
                return [*self._histories[name], *self.load(added)]
            case {"mawl.kind": "Command" | "Send" as kind, "fields": fields}:
                from langgraph.types import Command, Send

                return (Command if kind == "Command" else Send)(**self.load(fields))
            case dict():
                return {key: self.load(item) for key, item in data.items()}
            case list():
                items = list(map(self.load, data))
                if items and is_message(items[0]) and gate.recorded_before(4):  # which has no places
                    for old, live in zip(items, self._histories.get("messages", ()), strict=False):
                        if (field(old, "type"), field(old, "content")) == (live.type, live.content):
                            old.id = live.id
                return items
        return data

    def _load_message(self, fields: Any, place: Any, answers: bool) -> Any:
        from langchain_core.messages import messages_from_dict

        if place:
            fields = fields | {"id": self._histories[place[0]][place[1]].id}
        if answers:
            fields = fields | {"tool_call_id": self._call_id}
        return messages_from_dict([{"type": fields["type"], "data": fields}])[0]
