"""What a tool changes in the objects that its framework hands it. Only a recording or a replay asks."""

from __future__ import annotations

import dataclasses
import inspect
import io
import itertools
import site
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping, MutableSequence, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, reduce
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from mawl.gate.calls import State, ToolCall

Path = tuple[Any, ...]  # keys, indexes and attributes' names
Change = tuple[Path, Any]
DELETED = object()
CONTENT = None  # the last key of a change to a set, a bytearray or an in-memory file, which is refilled
# Packages whose agents, messages and the like are no part of an app's state.
FRAMEWORKS = frozenset(
    {"agent_framework", "agents", "autogen_agentchat", "autogen_core", "crewai", "google.adk", "langgraph"}
    | {"llama_index", "pydantic_ai", "smolagents", "strands", "workflows"}
)
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_CHANGEABLE = dict, list, set, deque, bytearray, io.BytesIO, io.StringIO
_INSTALLED = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
_groups, _steps = itertools.count(1), itertools.count(1)
_lock = threading.RLock()


def package_of(kind: type | None) -> str:
    module = kind.__module__ if kind else ""
    return "google.adk" if module.startswith("google.adk.") else module.partition(".")[0]


def is_the_apps(module: str) -> bool:
    """Whether a loaded module is neither installed nor mawl's. A lazy one is not woken."""
    file = str(inspect.getattr_static(sys.modules.get(module), "__file__", None) or "")
    is_own = module.partition(".")[0] in ("mawl", "mawl_instrumentations")
    return module == "__main__" or (bool(file) and not is_own and not file.startswith(_INSTALLED))


@lru_cache(1024)
def holds_data(kind: type) -> bool:
    """Whether its objects are looked into. A library's client or connection is the outside world."""
    if kind is SimpleNamespace:
        return True
    if is_the_apps(kind.__module__):
        return not issubclass(kind, type) and not any(map(_runs_agents, kind.__mro__))
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")
    return is_record and package_of(kind) not in (*FRAMEWORKS, "langchain_core", "mawl")


def _runs_agents(kind: type) -> bool:
    return package_of(kind) in FRAMEWORKS and kind.__name__.endswith("Agent")


def in_arguments(arguments: Mapping[str, object]) -> list[State]:
    """Those that a tool can change for its caller, when that is code and not a model."""
    return [
        State(f"its argument `{name}`", value)
        for name, value in arguments.items()
        if isinstance(value, _CHANGEABLE) or holds_data(type(value))  # type: ignore[arg-type]
    ]


def attributes_of(value: object) -> dict[str, Any]:
    """As they are stored, with no property run, and without those that are only cached."""
    kind, found = type(value), {}
    with suppress(AttributeError):
        stored = object.__getattribute__(value, "__dict__")
        found = {k: v for k, v in stored.items() if not isinstance(getattr(kind, k, None), cached_property)}
    for name, slot in _slots(kind):  # type: ignore[arg-type]
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


@lru_cache(1024)
def _slots(kind: type) -> list[tuple[str, Any]]:
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).items())
    return [(name, member) for name, member in members if type(member) is MemberDescriptorType]


class _Seen(NamedTuple):
    """An object as it was. `members` is None if it is compared as a whole."""

    value: Any
    members: dict[Any, Any] | None = None
    copy: object = None


class Snapshot:
    def __init__(self, state: State) -> None:
        self._state = state
        self._seen: dict[int, _Seen] = {}
        self._root = self._look(state.value)

    @property
    def classes(self) -> set[type]:
        return {type(seen.value) for seen in self._seen.values()}

    def _look(self, value: Any) -> Any:
        if (kind := type(value)) in _SCALARS:
            return value
        if known := self._seen.get(id(value)):
            return known
        if issubclass(kind, dict):
            members = list(dict.items(value))
        elif issubclass(kind, list | deque | tuple):
            members = list(enumerate(value))
        elif issubclass(kind, set | bytearray):
            return _Seen(value, copy=set(value) if issubclass(kind, set) else bytes(value))
        elif issubclass(kind, io.BytesIO | io.StringIO) and not value.closed:
            return _Seen(value, copy=value.getvalue())
        elif kind in self._state.classes or holds_data(kind):  # type: ignore[arg-type]
            members = list(attributes_of(value).items())
        elif value is self._state.value:  # an installed app's own, or a client, whose workings are private
            members = [member for member in attributes_of(value).items() if not member[0].startswith("_")]
        else:
            return _Seen(value)
        found: dict[Any, Any] = {}
        seen = self._seen[id(value)] = _Seen(value, found)
        found.update((key, self._look(item)) for key, item in members)
        return seen

    def changes_since(self, earlier: Snapshot) -> list[Change]:
        """An object that is reached in two ways changes in both, since a replay may have two of it."""
        compared: dict[tuple[int, int], list[Change]] = {}
        is_copied = self._state.owner is not None

        def changes(old: Any, new: Any) -> list[Change]:
            if type(old) is not _Seen or type(new) is not _Seen:
                is_same = old is new or (type(old) is type(new) and old == new)
                return [] if is_same else [((), new.value if type(new) is _Seen else new)]
            is_same = old.value is new.value or (is_copied and type(old.value) is type(new.value))
            if is_same and new.members is None and old.value is not new.value:
                is_same = package_of(type(new.value)) in FRAMEWORKS or (old.value == new.value) is True
            if not is_same:
                return [((), new.value)]
            if new.copy is not None and old.copy != new.copy:
                return [((CONTENT,), new.copy)]
            if (pair := (id(old), id(new))) not in compared:
                compared[pair] = []  # which ends a cycle
                before, after = old.members or {}, new.members or {}
                found = [((key,), DELETED) for key in reversed(before) if key not in after]
                for key, item in after.items():
                    found += (((key, *at), it) for at, it in changes(before.get(key, DELETED), item))
                is_frozen = isinstance(new.value, tuple) and old.value is not new.value
                compared[pair] = [((), new.value)] if found and is_frozen else found
            return compared[pair]

        return changes(earlier._root, self._root)


def _member(holder: Any, key: Any) -> Any:
    return holder[key] if isinstance(holder, Mapping | Sequence) else attributes_of(holder)[key]


def apply(root: Any, path: Sequence[Any], value: Any) -> bool:
    """Makes one change. No property or validator runs. False if a list lacks the items before it."""
    *way, last = path
    holder = reduce(_member, way, root)
    if last is CONTENT and not isinstance(holder, dict):
        _refill(holder, value)
        return True
    if isinstance(holder, MutableSequence) and last >= (length := len(holder)):
        holder.extend([] if value is DELETED else [value])
        return bool(last == length)
    is_container = isinstance(holder, dict | list | deque)
    if value is DELETED:
        with suppress(KeyError, AttributeError):
            holder.__delitem__(last) if is_container else object.__delattr__(holder, last)
    elif is_container:
        holder[last] = value
    elif any(name == last for name, _ in _slots(type(holder))):  # type: ignore[arg-type]
        object.__setattr__(holder, last, value)
    else:
        vars(holder)[last] = value
    return True


def _refill(holder: Any, content: Any) -> None:
    if isinstance(holder, io.BytesIO | io.StringIO):
        holder.truncate(holder.seek(0))
        holder.write(content)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(content)


def values_at(root: Any, paths: Iterable[Path]) -> list[Change]:
    """What is at these paths now. For paths into a list, that is all of it from the first of them on."""
    values: dict[Path, Any] = {}
    lists: dict[Path, tuple[int, Any]] = {}
    for path in paths:
        value = root
        try:
            for depth, key in enumerate(path):
                if isinstance(value, MutableSequence) and type(key) is int:
                    lists[path[:depth]] = min(key, lists.get(path[:depth], (key,))[0]), value
                    break
                value = _member(value, key)
            else:
                values[path] = value
        except (LookupError, TypeError):
            values[path] = DELETED
    return [*values.items(), *(((*at, first), list(items)[first:]) for at, (first, items) in lists.items())]


def key_of(state: State) -> tuple[str, int]:
    return state.name, id(state.value if state.owner is None else state.owner)


def refreshed(state: State, call: ToolCall) -> State:
    """The same state, with the value that its owner has now."""
    return state if state.owner is None else next(s for s in call.state() if s.name == state.name)


class _Group:
    """Calls that overlap in time and share a state. Each step has what changed since the one before it."""

    def __init__(self, state: State) -> None:
        self.number, self.step, self.calls, self.overlapped = next(_groups), 0, 0, False
        self.snapshot = Snapshot(state)


class Step(NamedTuple):
    state: State
    group: int
    number: int  # in the order of all the process's steps
    changes: list[Change]
    overlapped: bool  # so some changes may be those of the app's hooks, which ran between the calls


class Watch:
    """From before one tool call runs until it ends. `groups` is shared by the calls of a run."""

    def __init__(self, groups: dict[object, Any], states: Collection[State]) -> None:
        self._groups = groups
        self._keys = {state.name: key_of(state) for state in states}
        with _lock:
            for state in states:
                if (key := self._keys[state.name]) not in groups:
                    groups[key] = _Group(state)
                groups[key].calls += 1
                groups[key].overlapped |= groups[key].calls > 1

    def end(self, states: Collection[State]) -> list[Step]:
        steps = []
        with _lock:
            for state in (state for state in states if state.name in self._keys):
                group = self._groups[key := self._keys[state.name]]
                earlier, group.snapshot = group.snapshot, Snapshot(state)
                if changes := group.snapshot.changes_since(earlier):
                    group.step = next(_steps)
                group.calls -= 1
                if not group.calls:
                    del self._groups[key]
                if group.step:
                    steps.append(Step(state, group.number, group.step, changes, group.overlapped))
        return steps
