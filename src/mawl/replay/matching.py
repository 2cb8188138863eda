"""Matches each live call to a recorded one, and shows the difference when none matches."""

from __future__ import annotations

import difflib
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import msgspec

from mawl.content import attachments
from mawl.content.deltas import checksum
from mawl.errors import MawlError
from mawl.replay.records import CallData, Lacking, Record, title
from mawl.report.phrases import clean

T = TypeVar("T")

IGNORED = "[IGNORED]"
DIFF_LINES, DIFF_WIDTH = 60, 100
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Of an object, which no two processes share; and those that LangChain and ADK give to blocks, runs and calls.
_OBJECT_ID = re.compile(rf" #[0-9a-f]{{12}}\b| at 0x[0-9a-fA-F]+|(?:lc_|lc_run--|adk-){_UUID}")
_MESSAGE_ID = re.compile(rf", id='(?:run-+)?{_UUID}(?:-\d+)?'")  # in the repr of a LangChain message
# The fields by which a framework's message is known, and those of it that the framework makes up.
_MADE_UP = (
    ({"additional_kwargs", "response_metadata"}, ("id",)),  # LangChain
    ({"part_kind"}, ("timestamp",)),  # Pydantic AI
    ({"kind", "parts", "run_id"}, ("timestamp", "run_id", "conversation_id")),
    ({"models_usage", "source"}, ("id", "created_at")),  # AutoGen
    ({"author", "invocation_id", "actions"}, ("id", "invocation_id", "timestamp")),  # ADK
    ({"contents", "role", "message_id"}, ("message_id",)),  # Agent Framework
    ({"content", "role", "tracking_id"}, ("tracking_id",)),  # Strands
)
_ANYWHERE = object()
_canonical = msgspec.json.Encoder(order="sorted").encode
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]|\0")
_DEEPEST = 100


class Normalizer:
    """Normalizes content for comparison. `ignore` has field names and regular expressions."""

    def __init__(self, ignore: Iterable[str], version: int) -> None:
        """`version` is that of the recording, to which live calls are brought down."""
        self._version = version
        self._numbers: dict[bytes, int] = {}  # one for each distinct value
        self._values = _Memo(lambda value: self._number(self.value(value)))
        self._messages = _Memo(self._numbered_message)
        self.fields: set[str] = set()
        self._patterns: list[tuple[re.Pattern[str], str]] = []
        for given in ignore:
            if re.fullmatch(r"[\w-]+", given):
                self.fields.add(given)
                # Frameworks show a result to the model as its repr, so the field may be inside text.
                value = r"""(?:"[^"]*"|'[^']*'|[\w.]+\([^()]*(?:\([^()]*\)[^()]*)*\)|[^\s,;)}\]]+)"""
                named = rf"""((?<![\w-]){given}["']?\s*[:=]\s*){value}"""
                self._patterns.append((re.compile(named), rf"\1{IGNORED}"))
            else:
                self._patterns.append((_pattern(given), IGNORED))

    def request(self, call: CallData) -> Any:
        given = _as_version_1(call.input) if self._version == 1 else call.input
        if call.kind == "model":
            messages = _in_call_order(map(self._message, given)) if isinstance(given, list) else None
            return {"tools": sorted(call.offered), "messages": messages or self.value(given)}
        if call.files and self._version >= 4:
            return {"input": self.value(given), "files": call.files}
        return self.value(given)

    def key(self, call: CallData) -> bytes:
        """Equal for calls whose `request` is. A message that many histories have is normalized once."""
        data = call.input_json()
        if (
            self._version == 1
            or (call.files and self._version >= 4)
            or (call.kind == "model" and not data.startswith(b"["))
        ):
            shape = self.request(call)
        elif call.kind == "model":
            shape = sorted(call.offered), _in_call_order(self._messages.of_items(data))
        elif data.startswith(b"{"):
            fields = self._compared(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
            shape = {name: item is IGNORED or self._numbered(bytes(item)) for name, item in fields.items()}
        else:
            shape = self._numbered(data)
        return hashlib.sha256(_canonical(shape)).digest()

    def _numbered(self, data: bytes) -> object:
        return list(self._values.of_items(data)) if data.startswith(b"[") else self._values[data]

    def _number(self, normalized: Any) -> int:
        return self._numbers.setdefault(hashlib.sha256(_canonical(normalized)).digest(), len(self._numbers))

    def _message(self, message: Any) -> _Message:
        match message:
            case {"parts": list(parts)}:
                bare = [
                    {k: v for k, v in p.items() if k != "id"} if isinstance(p, dict) else p for p in parts
                ]
                firsts: dict[bytes, str] = {}
                ids = tuple(
                    (given := str(part["id"]), firsts.setdefault(_canonical(rest), given))
                    for part, rest in zip(parts, bare, strict=True)
                    if isinstance(part, dict) and "id" in part
                )
                is_answer = message.get("role") == "tool" and len(ids) == len(parts) == 1
                return _Message(self.value({**message, "parts": bare}), ids, is_answer)
        return _Message(self.value(message), (), False)

    def _numbered_message(self, message: Any) -> _Message:
        found = self._message(message)
        return found._replace(content=self._number(found.content))

    def _compared(self, fields: dict[str, Any]) -> dict[str, Any]:
        made_up = [name for signs, names in _MADE_UP if fields.keys() >= signs for name in names]
        return {k: IGNORED if k in self.fields else v for k, v in fields.items() if k not in made_up}

    def outcome(self, call: CallData) -> Any:
        if call.denial:
            return {"denied": call.denial.decision.rule}
        if call.error and (call.kind == "agent" or call.ending != "failed"):
            return {"raised": call.error.classes[0][1]}  # its message may quote a framework's whole state
        if call.error:
            return {"error": self.value(call.error.message), "type": call.error.classes[0][1]}
        return self.value(_as_version_1(call.output) if self._version == 1 else call.output)

    def value(self, value: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            return value
        if isinstance(value, dict):
            kept = self._compared(value).items()
            return {k: v if v is IGNORED else self.value(v, depth + 1) for k, v in kept}
        if isinstance(value, list):
            return [self.value(item, depth + 1) for item in value]
        if not isinstance(value, str):
            number = type(value) in (int, float) and str(value)
            return IGNORED if number and any(p.fullmatch(number) for p, _ in self._patterns) else value
        if value.startswith(("{", "[")):  # redaction writes JSON afresh, with other spacing
            with suppress(ValueError, RecursionError):
                return self.value(json.loads(value), depth + 1)
        if "additional_kwargs=" in value:
            value = _MESSAGE_ID.sub("", value)
        for pattern, replacement in [(_OBJECT_ID, ""), *self._patterns]:
            value = pattern.sub(replacement, value)
        return value


def _pattern(given: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(given)
    except re.error as error:
        raise MawlError(
            f"Cannot ignore {given!r}: it is no field name or regular expression ({error})."
        ) from None
    if pattern.fullmatch(""):
        raise MawlError(f"Cannot ignore {given!r}: it matches empty text.")
    return pattern


def _as_version_1(value: Any) -> Any:
    """That has none of a message's attachments, and has those of a result in forms that are not kept now."""

    def reduced(item: Any) -> Any:
        match item:
            case {"role": _, "parts": list(parts)}:
                kept = {key: inner for key, inner in item.items() if key != "source"}
                return kept | {"parts": [reduced(_without_attachment(part)) for part in parts]}
            case dict():
                return {key: reduced(inner) for key, inner in item.items()}
            case list():
                return [kept for kept in map(reduced, item) if kept != {"role": "system", "parts": []}]
            case str() if attachments.is_binary(item) or _ESCAPED_BYTE.search(item):
                return "[binary]"
        return item

    return reduced(attachments.opened(value))


def _without_attachment(part: Any) -> Any:
    rest = {key: item for key, item in part.items() if key != "source"} if isinstance(part, dict) else part
    return "[attachment]" if isinstance(rest, dict) and rest.keys() == {"type"} else rest


class _Message(NamedTuple):
    content: Any  # without its call ids
    ids: tuple[tuple[str, str], ...]  # each with that of the first equal call in the message
    is_answer: bool


def _in_call_order(messages: Iterable[_Message]) -> list[Any]:
    """Each call id gives way to its number, and answers go in their calls' order, whichever came first.

    Equal calls that were asked for together share a number, since threads take their answers in any order.
    """
    numbers: dict[str, int] = {}
    plain: list[Any] = []
    answers: list[dict[str, Any]] = []
    for content, ids, is_answer in chain(messages, [_Message(None, (), False)]):
        if answers and not is_answer:
            plain += sorted(answers, key=lambda answer: (answer["calls"], _canonical(answer["message"])))
            answers.clear()
        if ids:
            calls = [numbers.setdefault(own, numbers.get(first, len(numbers) + 1)) for own, first in ids]
            (answers if is_answer else plain).append({"calls": calls, "message": content})
        else:
            plain.append(content)
    return plain[:-1]


class _Memo(dict[bytes, T]):
    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out = work_out

    def __missing__(self, data: bytes) -> T:
        found = self[data] = self._work_out(msgspec.json.decode(data))
        return found

    def of_items(self, data: bytes) -> Iterator[T]:
        return map(self.__getitem__, map(bytes, msgspec.json.decode(data, type=list[msgspec.Raw])))


class RecordedCalls:
    """The recorded calls, indexed for matching. Each is matched at most once."""

    def __init__(self, records: list[Record], normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._left = dict.fromkeys(records)
        self._alike: dict[object, list[Record]] = defaultdict(list)
        self._queues: dict[object, list[Record]] = defaultdict(list)  # the next to be matched is last
        self._by_content: set[object] = set()  # the identities whose calls are queued by that too
        for record in records:
            self._alike[_identity(record.call)].append(record)
        for record in reversed(records):
            self._enqueue(_identity(record.call), record)

    def take(self, call: CallData, parent: Record | None, *, loosely: bool = False) -> Record | None:
        """Matches a call. `loosely` accepts one of the same name and agents if none has equal content."""
        record = self._best(_identity(call), call, parent)
        if record and not _is_identical(record.call, call):
            record = self._equal_to(call, parent) or (record if loosely else None)
        if record:
            del self._left[record]
        return record

    def _equal_to(self, call: CallData, parent: Record | None) -> Record | None:
        """Normalizing reads every history, so it waits until a call is not the next one, byte for byte."""
        if (identity := _identity(call)) not in self._by_content:
            self._by_content.add(identity)
            keyed = [(self._key(one.call), one) for one in self._alike[identity] if one in self._left]
            for content, record in reversed(keyed):
                self._enqueue((identity, content), record)
        return self._best((identity, self._key(call)), call, parent) or self._best(
            (identity, (frozenset(call.offered), checksum(call.input_json()))), call, parent
        )

    def _key(self, call: CallData) -> object:
        try:
            return self._normalizer.key(call)
        except Lacking as lacking:
            return frozenset(call.offered), lacking.checksum

    def _enqueue(self, group: object, record: Record) -> None:
        for key in _preferences(group, record.call, record.parent):
            self._queues[key].append(record)

    def cover(self, record: Record) -> None:
        """Marks as used the calls inside one that does not run, since they will not be made."""
        for inner in record.within():
            self._left.pop(inner, None)

    def alike(self, call: CallData) -> list[Record]:
        return self._alike[_identity(call)]

    def expected(self, call: CallData, parent: Record | None) -> Record | None:
        """The recorded call that one with no match most likely stands in place of."""
        beside = (record for record in self._left if record.parent is parent)
        return self._best(_identity(call), call, parent) or next(beside, None)

    def unused(self) -> list[Record]:
        return list(self._left)

    def _best(self, group: object, call: CallData, parent: Record | None) -> Record | None:
        for key in _preferences(group, call, parent):
            queue = self._queues.get(key)
            while queue:
                if queue[-1] in self._left:
                    return queue[-1]
                queue.pop()
        return None

    def diff(self, expected: CallData | None, actual: CallData) -> str:
        try:
            before = [title(expected), *_lines(self._normalizer.request(expected))] if expected else []
        except Lacking as lacking:
            return str(lacking)
        return _diff(before, [title(actual), *_lines(self._normalizer.request(actual))])


def _preferences(group: object, call: CallData, parent: Record | None) -> list[object]:
    """Equal calls go in order of starting, but concurrent ones keep to their own agent and id."""
    return [(group, parent, call.call_id), (group, parent), (group, _ANYWHERE, call.call_id), (group,)]


def _identity(call: CallData) -> object:
    return call.kind, call.name, call.agents


def _is_identical(recorded: CallData, live: CallData) -> bool:
    with suppress(Lacking):
        is_alike = (recorded.offered, recorded.files) == (live.offered, live.files)
        return is_alike and recorded.input_json() == live.input_json()
    return False


def diff(expected: Any, actual: Any) -> str:
    """Empty if the two are equal."""
    is_equal = _canonical(expected) == _canonical(actual)
    return "" if is_equal else _diff(_lines(expected), _lines(actual))


def _lines(value: Any) -> list[str]:
    """Long text is folded, so that the part that differs is what shows."""
    lines = re.split(r"\n|(?<=\\n)", json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False))
    return [line[at : at + DIFF_WIDTH] for line in lines for at in range(0, len(line), DIFF_WIDTH)]


def _diff(before: list[str], after: list[str]) -> str:
    lines = list(difflib.unified_diff(before, after, "expected", "actual", lineterm=""))
    more = [f"... and {len(lines) - DIFF_LINES} more lines"] if len(lines) > DIFF_LINES else []
    return "\n".join([*map(clean, lines[:DIFF_LINES]), *more])
