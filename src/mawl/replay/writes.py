"""Puts back what a served tool wrote to its framework's state, or says why it cannot."""

from __future__ import annotations

import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from mawl import gate
from mawl.content import is_cut, is_redacted
from mawl.gate import tool_state
from mawl.replay.rebuild import Builder
from mawl.replay.records import Change, Record, Wrote
from mawl.report.phrases import clean


class Writes:
    """Overlapping calls share one order of steps, so the state ends the same whichever is served first."""

    def __init__(self, records: Sequence[Record], ignored: Collection[str]) -> None:
        self._ignored = ignored
        self._steps: dict[object, list[tuple[Wrote, Record]]] = defaultdict(list)  # the next is last
        self.ran: set[Record] = set()  # those that write for themselves
        for record in records:
            for wrote in record.call.wrote:
                self._steps[record.call.process, wrote.group].append((wrote, record))
        for steps in self._steps.values():
            steps.sort(key=lambda pair: -pair[0].step)

    def restore(self, call: gate.ToolCall, record: Record) -> Builder:
        """Returns the builder for the call's result. Raises `gate.CannotServe`."""
        if record.call.unread_state:
            raise gate.CannotServe(
                "was handed a context or state that could not be read when it was recorded"
            )
        for own in record.call.wrote:
            state = next((state for state in call.state() if state.name == own.name), None)
            if state is None:
                raise gate.CannotServe(f"wrote to {clean(own.name)}, which it does not have now")
            builder, steps = _builder(call, state), self._steps[record.call.process, own.group]
            while steps and steps[-1][0].step <= own.step:
                wrote, writer = steps.pop()
                for change in () if writer in self.ran else wrote.changes:
                    self._apply(state, change, builder)
        if (written := call.written(record.call.result)) is None:
            return Builder(call.types())
        builder = _builder(call, None)
        for key, value in written.value.items():
            self._built(written.name, [key], value, builder)
            builder.unbuilt.clear()
        return builder

    def _apply(self, state: gate.State, change: Change, builder: Builder) -> None:
        builder.unbuilt.clear()
        path, value = builder.value(change.path), change.value
        for key in path:  # it is recorded under its keys, which redaction goes by
            value = value.get(key, value) if type(key) is str and isinstance(value, dict) else value
        if value is msgspec.UNSET:
            value = tool_state.DELETED
        elif (value := self._built(state.name, path, value, builder)) is msgspec.UNSET:
            return
        try:
            tool_state.apply(state.value, path, value)
        except (LookupError, TypeError, ValueError, AttributeError):
            self._refuse(state.name, path, "there is no such place in it now")

    def _built(self, state: str, path: Sequence[Any], data: Any, builder: Builder) -> Any:
        value, text = builder.value(data), msgspec.json.encode([list(map(str, path)), data]).decode()
        if is_redacted(text):
            self._refuse(state, path, "it was redacted. If it is no secret, exempt it with mawl.Redaction")
        elif builder.unbuilt:
            self._refuse(state, path, f"mawl cannot rebuild its {', '.join(sorted(builder.unbuilt))}")
            return msgspec.UNSET
        elif is_cut(text) or '"<cycle>"' in text:
            self._refuse(state, path, "it is too large to record, or holds itself")
        return value

    def _refuse(self, state: str, path: Sequence[Any], why: str) -> None:
        names = [key for key in path if type(key) is str]
        if not any(name in self._ignored for name in names):
            remedy = f" To go on without it, give --ignore {names[-1]}" if names else ""
            where = ".".join(map(str, path))
            raise gate.CannotServe(
                clean(f"wrote `{where}` to {state}, which cannot be restored: {why}.{remedy}")
            )


def _builder(call: gate.ToolCall, state: gate.State | None) -> Builder:
    return Builder([*call.types(), *([type(state.value)] if state else ())], _classes(call, state))


def _classes(call: gate.ToolCall, state: gate.State | None) -> Iterator[type]:
    """The app's loaded classes. Of two with one name, the later is nearer to the tool, and counts."""
    yield from _named_once(len(sys.modules))
    for function in filter(callable, call.code()):
        yield from _data_classes(getattr(inspect.unwrap(function), "__globals__", {}))
    if state:
        yield from filter(tool_state.holds_data, tool_state.Snapshot(state).classes)
        yield from state.classes


@lru_cache(1)
def _named_once(_modules_loaded: int) -> list[type]:
    modules = filter(tool_state.is_the_apps, list(sys.modules))
    found = {kind for name in modules for kind in _data_classes(vars(sys.modules[name]))}
    names = Counter(kind.__qualname__ for kind in found)
    return [kind for kind in found if names[kind.__qualname__] == 1]


def _data_classes(names: dict[str, Any]) -> list[type]:
    kinds = (value for value in list(names.values()) if issubclass(type(value), type))
    return list(filter(tool_state.holds_data, kinds))
