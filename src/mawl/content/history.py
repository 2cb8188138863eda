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
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from mawl.content import attachments, digests
from mawl.content.truncate import Cuts, array_of_first, fit_items

T = TypeVar("T")
Message = dict[str, Any]
Searched = dict[object, tuple[int, list[Any]]]  # how many messages were searched, and what was found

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
    """The same bytes as `attachments.read` gives for the list of messages, kept piece by piece."""

    first: list[bytes]
    copies: list[object]  # each compares equal to its item for as long as that is unchanged
    ends: array[int]  # where in `messages` those of `first` end, and then those of each item
    messages: list[bytes]
    hasher: digests.Hasher  # fed all but the closing bracket
    size: int
    shown: _Shown
    searched: Searched  # at this turn
    searched_earlier: Searched
    attached: dict[bytes, Sequence[attachments.Attachment]]  # by each message that has any

    @cached_property
    def data(self) -> bytes:
        return b"[%b]" % b",".join(self.messages)

    @property
    def digest(self) -> str:
        whole = self.hasher.copy()
        whole.update(b"]")
        return whole.hexdigest()[: digests.LENGTH]

    def search(self, key: object, find: Callable[[bytes], T]) -> list[tuple[int, T]]:
        """What `find` finds in each message, by its index. The next turn reads only new ones for `key`."""
        done, found = self.searched.get(key) or self.searched_earlier.get(key, (0, []))
        found = found + [
            (at, it) for at, message in enumerate(self.messages[done:], done) if (it := find(message))
        ]
        self.searched[key] = len(self.messages), found
        return found

    def searchable(self, message: bytes) -> list[bytes]:
        """One of its messages, and what that does not show of its attachments."""
        return attachments.Reading(
            message, self.attached.get(message, ()) if self.attached else ()
        ).searchable()

    def having(self, text: bytes) -> list[int]:
        return [at for at, _ in self.search(text, lambda message: message.find(text) >= 0)]

    def __contains__(self, text: bytes) -> bool:
        return bool(self.having(text))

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
    attached = earlier.attached if earlier else {}

    def encode(message: Message) -> bytes:
        data, found = attachments.read(message)
        if found:
            attached[data] = found
        return data

    items, first = list(history.items), list(map(encode, history.first))
    earlier = start = earlier or _opening(first, _Shown(None, {}, {}))
    known, contents = len(earlier.copies), _contents(items)
    if earlier.first != first or not _is_unchanged(earlier.copies, contents[:known]):
        start = _opening(first, earlier.shown)
    copies, ends, messages = start.copies[:], start.ends[:], start.messages[:]
    for at in range(len(copies), len(items)):
        if at < known and _is_unchanged(earlier.copies[at], contents[at]):
            copies.append(earlier.copies[at])
            messages += earlier.messages[earlier.ends[at] : earlier.ends[at + 1]]
        else:
            failed_before = at < known and earlier.copies[at] is _UNCOPIED  # which can take long
            copies.append(_UNCOPIED if failed_before else _copy(contents[at]))
            translated = history.translate(items[at])
            messages += map(encode, [translated] if isinstance(translated, dict) else translated)
        ends.append(len(messages))
    added = messages[len(start.messages) :]
    tail = b",".join([b"", *added] if start.messages else added)
    hasher, size = start.hasher.copy(), start.size + len(tail)
    hasher.update(tail)
    return EncodedHistory(
        first, copies, ends, messages, hasher, size, start.shown, {}, start.searched, attached
    )


def _opening(first: list[bytes], shown: _Shown) -> EncodedHistory:
    data, hasher = b"[" + b",".join(first), digests.start()
    hasher.update(data)
    return EncodedHistory(
        first, [], array("L", [len(first)]), first, hasher, len(data) + 1, shown, {}, {}, {}
    )


def _contents(items: list[Any]) -> list[Any]:
    """What to compare the items by. Pydantic models are taken apart, so that this too runs in C."""
    try:
        return list(map(_MODEL_CONTENT, items))
    except AttributeError:
        return items


def _is_unchanged(copy: object, item: object) -> bool:
    try:
        return bool(copy == item)
    except Exception:  # something was put in it that cannot be compared, such as an array
        return False


def _copy(item: object) -> object:
    """Copies containers and shares their texts, so that a later `==` runs in C and seldom reads a text."""
    try:
        return _copied(item, 0, [_MOST_PARTS])
    except (ValueError, RuntimeError):  # the second, if another thread is changing it
        return _UNCOPIED


def _copied(value: Any, depth: int, room: list[int]) -> object:
    kind: Any = type(value)
    if kind is dict or kind is list or kind is tuple:
        room[0] -= len(value)
        if room[0] < 0 or depth > _DEEPEST:
            raise ValueError("too large to copy")
        if _SCALARS.issuperset(map(type, value.values() if kind is dict else value)):
            return kind(value)
        if kind is dict:
            return {k: v if type(v) in _SCALARS else _copied(v, depth + 1, room) for k, v in value.items()}
        items = [v if type(v) in _SCALARS else _copied(v, depth + 1, room) for v in value]
        return items if kind is list else tuple(items)
    if kind in _SCALARS or issubclass(kind, Enum | type):
        return value
    if not _is_all_in_dict(kind):
        raise ValueError("its content is hidden")
    extra = getattr(value, "__pydantic_extra__", None)
    return _CopiedObject(kind, _copied(vars(value), depth + 1, room), _copied(extra, depth + 1, room))


@lru_cache(1024)
def _is_all_in_dict(kind: Any) -> bool:
    """Whether an instance keeps nothing in slots, behind `__getattr__` or in a base written in C."""
    hides = any(vars(base).get("__slots__") or "__getattr__" in vars(base) for base in kind.__mro__)
    is_plain = kind.__new__ is object.__new__ and kind.__dictoffset__ and not hides
    return bool(is_plain or hasattr(kind, "__pydantic_fields__"))


@dataclass(slots=True)
class _CopiedObject:
    """Equal to an object of the same class and fields, without keeping one alive."""

    kind: type
    fields: object
    extra: object

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is self.kind
            and self.fields == other.__dict__
            and (self.extra is None or self.extra == getattr(other, "__pydantic_extra__", None))
        )
