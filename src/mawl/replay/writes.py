"""Puts back what a served tool wrote to its framework's state, or says why it cannot."""

from __future__ import annotations

import inspect
import sys
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec

from mawl import gate
from mawl.content import is_cut, is_redacted
from mawl.gate import tool_state
from mawl.gate.replay_record import ReplayRecord
from mawl.gate.tool_state import Path
from mawl.replay.lost_writes import LostWrites
from mawl.replay.matching import Normalizer, diff
from mawl.replay.rebuild import Builder
from mawl.replay.records import Change, Record, Wrote, title
from mawl.replay.results import Difference
from mawl.replay.unrecorded import is_in_unrecorded
from mawl.report.phrases import clean

_Step = tuple[Wrote, Record]  # and the call that ended it


@dataclass
class _LiveState:
    """One of the running app's states, and what has been put back in it."""

    state: gate.State
    call: gate.ToolCall
    steps: list[_Step] = field(default_factory=list)  # in their recorded order
    misplaced: dict[Path, Record] = field(default_factory=dict)  # changes that have found no place so far
    has_gaps: bool = False  # a list in it was shorter than when it was recorded


class Writes:
    """A state ends as it did in the recording, in whatever order its writers are served.

    The steps of overlapping calls are made together, since one may hold part of another's writes.
    Any other step that comes late is followed by those that it should have preceded, once more.
    """

    def __init__(self, records: Sequence[Record], normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._waiting: dict[object, list[_Step]] = defaultdict(list)  # by group. The next is last
        self._states: dict[object, _LiveState] = {}
        self._by_group: dict[object, _LiveState] = {}
        self._differing: list[tuple[Record, _LiveState, Difference]] = []
        self.lost = LostWrites(normalizer.fields)
        self.ran: set[Record] = set()  # those that write for themselves
        steps = [(wrote, record) for record in records for wrote in record.call.wrote]
        for wrote, record in sorted(steps, key=_number, reverse=True):
            self._waiting[record.call.process, wrote.group].append((wrote, record))

    def restore(self, call: gate.ToolCall, record: Record) -> Builder:
        """Returns the builder for the call's result. Raises `gate.CannotServe`."""
        if record.call.unread_state:
            raise gate.CannotServe(
                "was handed a context or state that could not be read when it was recorded"
            )
        if record.call.version < 4:
            self.lost.served(call, succeeded=record.call.ending == "ok")
        written = call.written(record.call.result)
        for own in record.call.wrote:
            later = self._make_steps(call, record, own)
            if written and written.name == own.name:
                for change in later:  # which the framework would undo, as it applies this result
                    written.value.pop(change.path[0], None)
        if written is None:
            return Builder(call.types())
        builder = _builder(call, None)
        for key, value in written.value.items():
            self._built(written.name, [key], value, builder)
            builder.unbuilt.clear()
        return builder

    def _make_steps(self, call: gate.ToolCall, record: Record, own: Wrote) -> list[Change]:
        """Returns the changes that came after this call's group, and had been made before it."""
        state = next((state for state in call.state() if state.name == own.name), None)
        if state is None:
            raise gate.CannotServe(f"wrote to {clean(own.name)}, which it does not have now")
        process = record.call.process
        live = self._states.setdefault((process, tool_state.key_of(state)), _LiveState(state, call))
        self._by_group[process, own.group] = live
        waiting, due = self._waiting[process, own.group], []
        while waiting and _number(waiting[-1]) <= own.step:
            due.append(waiting.pop())
        if due := [(wrote, writer) for wrote, writer in due if wrote.changes and writer not in self.ran]:
            builder, first = _builder(call, state), bisect(live.steps, _number(due[0]), key=_number)
            live.steps[first:] = sorted(live.steps[first:] + due, key=_number)
            for wrote, writer in live.steps[first:]:
                for change in wrote.changes:
                    self._apply(live, state, change, builder, writer)
        later = live.steps[bisect(live.steps, own.step, key=_number) :]
        return [change for wrote, _ in later if wrote.group != own.group for change in wrote.changes]

    def _apply(
        self, live: _LiveState, state: gate.State, change: Change, builder: Builder, writer: Record
    ) -> None:
        builder.unbuilt.clear()
        path, value = tuple(builder.value(change.path)), change.value
        if is_in_unrecorded(state.value, path):
            return
        for key in path:  # it is recorded under its keys, which redaction goes by
            value = value.get(key, value) if type(key) is str and isinstance(value, dict) else value
        if value is msgspec.UNSET:
            value = tool_state.DELETED
        elif (value := self._built(state.name, path, value, builder)) is msgspec.UNSET:
            return
        try:
            live.has_gaps |= not tool_state.apply(state.value, path, value)
        except (LookupError, TypeError, ValueError, AttributeError):
            live.misplaced[path] = writer  # a step that is still to come may make the place
        else:
            live.misplaced = {at: one for at, one in live.misplaced.items() if at[: len(path)] != path}

    def compare(self, record: Record, ended: ReplayRecord) -> None:
        """As an agent ends. A hook that wrote while tools ran has written again, perhaps after its copy."""
        for left in record.call.left:
            live = self._by_group.get((record.call.process, left.group))
            if live is None or live.has_gaps:
                continue
            state = tool_state.refreshed(live.state, live.call)
            builder = _builder(live.call, state)
            for then in left.changes:
                ((path, value),) = tool_state.values_at(state.value, [tuple(builder.value(then.path))])
                now = msgspec.json.decode(ended.change(state, path, value), type=Change)
                both = (None if one.value is msgspec.UNSET else one.value for one in (then, now))
                is_compared = not (self._ignores(path) or is_in_unrecorded(state.value, path))
                if is_compared and (shown := diff(*map(self._normalizer.value, both))):
                    name = ".".join(key for key in path if type(key) is str)
                    message = (
                        f"The {title(record.call)} left another `{name}` in {left.name}. What a hook writes "
                        "there while tools run side by side is taken for theirs, and so may be written twice."
                    )
                    self._differing.append((record, live, Difference(message + _remedy(path), shown)))

    def differences(self) -> Iterator[Difference]:
        """Once the replay is over."""
        yield from self.lost.certain
        for live in self._states.values():
            for path, writer in live.misplaced.items():
                if not self._ignores(path):
                    why = _cannot_restore(live.state.name, path, "there is no such place in it now")
                    yield Difference(f"The {title(writer.call)} {why}.")
        for record, live, difference in self._differing:
            # If another agent shared the state meanwhile, how far that had come is a matter of chance.
            others = {writer.outermost for _, writer in live.steps} - {record}
            if not any(o.span.start < record.span.end and record.span.start < o.span.end for o in others):
                yield difference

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
        if not self._ignores(path):
            raise gate.CannotServe(_cannot_restore(state, path, why))

    def _ignores(self, path: Sequence[Any]) -> bool:
        return any(type(key) is str and key in self._normalizer.fields for key in path)


def _number(step: _Step) -> int:
    return step[0].step


def _cannot_restore(state: str, path: Sequence[Any], why: str) -> str:
    where = ".".join(str(key) for key in path if key is not tool_state.CONTENT)
    what = f"`{where}` " if where else ""
    return clean(f"wrote {what}to {state}, which cannot be restored: {why}.{_remedy(path)}")


def _remedy(path: Sequence[Any]) -> str:
    names = [key for key in path if type(key) is str]
    return f" To go on without it, give --ignore {names[-1]}" if names else ""


def _builder(call: gate.ToolCall, state: gate.State | None) -> Builder:
    sources = [*call.types(), *([type(state.value), *state.classes] if state else ())]
    return Builder(sources, _classes(call, state))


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
