"""A model's input, encoded once for each new message and not again at each turn."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from itertools import filterfalse
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from mawl.content import digests
from mawl.content.encoding import encode
from mawl.content.truncate import Cuts, array_of_first, fit_items

Message = dict[str, Any]

_SCALARS = frozenset(
    {str, int, float, bool, type(None), bytes, Decimal, datetime, date, time, timedelta, UUID}
)
_MODEL_CONTENT = attrgetter("__class__", "__dict__", "__pydantic_extra__")
_MOST_PARTS = 2000  # of one message; a larger one is translated at each turn
_DEEPEST = 16
_UNCOPIED = object()


class History(NamedTuple):
    """What `ModelCall.given` returns for a conversation that grows from call to call.

    `translate` turns one of the framework's `items` into a GenAI message, or several, and must depend
    on nothing but that item. `first` are messages that come before them all, such as the instructions.
    """

    items: Sequence[Any]
    translate: Callable[[Any], Message | Iterable[Message]]
    first: Sequence[Message] = ()


@dataclass(eq=False)
class EncodedHistory:
    """The same bytes as `encode` gives for the list of messages, kept piece by piece."""

    first: list[bytes]
    copies: list[object]  # each compares equal to its item for as long as that is unchanged
    ends: array[int]  # where in `messages` those of `first` end, and then those of each item
    messages: list[bytes]
    hasher: digests.Hasher  # fed all but the closing bracket
    size: int
    shown: _Shown
    searched: dict[bytes, tuple[int, list[int]]]  # by a text: how many messages were searched, and its places

    @cached_property
    def data(self) -> bytes:
        return b"[%b]" % b",".join(self.messages)

    @property
    def digest(self) -> str:
        whole = self.hasher.copy()
        whole.update(b"]")
        return whole.hexdigest()[: digests.LENGTH]

    def places(self, text: bytes) -> list[int]:
        """Which of `messages` have this text. At the next turn only the new ones are searched."""
        messages, (done, found) = self.messages, self.searched.get(text, (0, []))
        found = found + [at for at in range(done, len(messages)) if messages[at].find(text) >= 0]
        self.searched[text] = len(messages), found
        return found

    def __contains__(self, text: bytes) -> bool:
        return bool(self.places(text))

    def captured(self, redact: Callable[[bytes], bytes], version: object, room: int) -> bytes:
        """Redacted and capped. A message is redacted again only when `version` says that the rules differ."""
        shown, messages = self.shown, self.messages
        if shown.version != version or len(shown.redacted) > 2 * len(messages):
            shown = _Shown(version, {}, {})
        if not shown.overflowed or shown.overflowed != messages[: len(shown.overflowed)]:
            redacted = shown.redacted
            redacted |= {message: redact(message) for message in filterfalse(redacted.__contains__, messages)}
            kept = fit_items(list(map(redacted.__getitem__, messages)), room, shown.cuts)
            shown = _Shown(version, redacted, shown.cuts, kept, messages if len(kept) < len(messages) else ())
        self.shown = shown
        return array_of_first(shown.kept, len(messages))


class _Shown(NamedTuple):
    version: object
    redacted: dict[bytes, bytes]
    cuts: Cuts
    kept: Sequence[bytes] = ()
    overflowed: Sequence[bytes] = ()  # messages that did not all fit: of any that start so, `kept` is shown


def encode_history(history: History, earlier: EncodedHistory | None) -> EncodedHistory:
    """Encode a history, with the work already done for those of its items that are as they were `earlier`."""
    items, first = list(history.items), list(map(encode, history.first))
    known = len(earlier.copies) if earlier else 0
    contents = _contents(items)
    if earlier and earlier.first == first and _is_unchanged(earlier.copies, contents[:known]):
        return _extended(
            earlier, [_encode_item(items[at], contents[at], history) for at in range(known, len(items))]
        )
    entries: list[tuple[object, list[bytes]]] = []
    for at, (item, content) in enumerate(zip(items, contents, strict=True)):
        copy = earlier.copies[at] if earlier and at < known else None
        if copy is _UNCOPIED:  # and to try again could cost far more than translating it
            entries.append((copy, _encoded(item, history)))
        elif earlier and at < known and _is_unchanged(copy, content):
            entries.append((copy, earlier.messages[earlier.ends[at] : earlier.ends[at + 1]]))
        else:
            entries.append(_encode_item(item, content, history))
    opening, ends = b"[" + b",".join(first), array("L", [len(first)])
    shown = earlier.shown if earlier else _Shown(None, {}, {})
    empty = EncodedHistory(first, [], ends, first, digests.start(), len(opening) + 1, shown, {})
    empty.hasher.update(opening)
    return _extended(empty, entries)


def _extended(earlier: EncodedHistory, entries: list[tuple[object, list[bytes]]]) -> EncodedHistory:
    copies, ends, messages = earlier.copies[:], earlier.ends[:], earlier.messages[:]
    for copy, encoded in entries:
        copies.append(copy)
        messages += encoded
        ends.append(len(messages))
    added = messages[len(earlier.messages) :]
    tail = b",".join([b"", *added] if earlier.messages else added)
    hasher, size = earlier.hasher.copy(), earlier.size + len(tail)
    hasher.update(tail)
    searched = earlier.searched.copy()
    return EncodedHistory(earlier.first, copies, ends, messages, hasher, size, earlier.shown, searched)


def _contents(items: list[Any]) -> list[Any]:
    """What to compare the items by. Pydantic models are taken apart, so that this too runs in C."""
    try:
        return list(map(_MODEL_CONTENT, items))
    except AttributeError:
        return items


def _encode_item(item: object, content: object, history: History) -> tuple[object, list[bytes]]:
    try:
        copy = _Copier().copy(content, 0)
    except (_CannotCopy, RuntimeError):  # the second, if another thread is changing it
        copy = _UNCOPIED
    return copy, _encoded(item, history)


def _encoded(item: object, history: History) -> list[bytes]:
    messages = history.translate(item)
    return [encode(messages)] if isinstance(messages, dict) else list(map(encode, messages))


def _is_unchanged(copy: object, item: object) -> bool:
    try:
        return bool(copy == item)
    except Exception:  # something was put in it that cannot be compared, such as an array
        return False


class _CannotCopy(Exception):
    pass


class _Copier:
    """Copies containers and shares their texts, so that a later `==` runs in C and seldom reads a text."""

    __slots__ = ("room",)

    def __init__(self) -> None:
        self.room = _MOST_PARTS

    def copy(self, value: Any, depth: int) -> object:
        kind: Any = type(value)
        if kind is dict:
            self._spend(len(value), depth)
            return {k: v if type(v) in _SCALARS else self.copy(v, depth + 1) for k, v in value.items()}
        if kind is list or kind is tuple:
            self._spend(len(value), depth)
            return kind([v if type(v) in _SCALARS else self.copy(v, depth + 1) for v in value])
        if kind in _SCALARS or issubclass(kind, Enum | type):
            return value
        if _is_all_in_dict(kind):
            extra = getattr(value, "__pydantic_extra__", None)
            return _CopiedObject(kind, self.copy(vars(value), depth + 1), self.copy(extra, depth + 1))
        raise _CannotCopy

    def _spend(self, parts: int, depth: int) -> None:
        self.room -= parts
        if self.room < 0 or depth > _DEEPEST:
            raise _CannotCopy


@lru_cache(1024)
def _is_all_in_dict(kind: Any) -> bool:
    """Whether an instance keeps none of its content in slots, or in a base that is written in C."""
    is_slotted = any(vars(base).get("__slots__") for base in kind.__mro__)
    is_plain = kind.__new__ is object.__new__ and kind.__dictoffset__ and not is_slotted
    return bool(is_plain or hasattr(kind, "__pydantic_fields__"))


class _CopiedObject:
    """Equal to an object of the same class and fields, without keeping one alive."""

    __slots__ = ("_extra", "_fields", "_kind")

    def __init__(self, kind: type, fields: object, extra: object) -> None:
        self._kind, self._fields, self._extra = kind, fields, extra

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is self._kind
            and self._fields == other.__dict__
            and (self._extra is None or self._extra == getattr(other, "__pydantic_extra__", None))
        )
