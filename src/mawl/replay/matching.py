"""Matches each live call to a recorded one, and shows the difference when none matches."""

from __future__ import annotations

import difflib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mawl.content import attachments
from mawl.errors import MawlError
from mawl.replay.records import CallData, Record, title
from mawl.report.phrases import clean

IGNORED = "[IGNORED]"
DIFF_LINES, DIFF_WIDTH = 60, 100
_OBJECT_ID = re.compile(r" #[0-9a-f]{12}\b| at 0x[0-9a-f]+")  # of an object, which no two processes share
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]|\0")
_DEEPEST = 100


class Normalizer:
    """Normalizes content for comparison. `ignore` has field names and regular expressions."""

    def __init__(self, ignore: Iterable[str], version: int) -> None:
        """`version` is that of the recording, to which live calls are brought down."""
        self._version = version
        self._fields: set[str] = set()
        self._patterns: list[tuple[re.Pattern[str], str]] = []
        for given in ignore:
            if re.fullmatch(r"[\w-]+", given):
                self._fields.add(given)
                # Frameworks show a result to the model as its repr, so the field may be inside text.
                value = r"""(?:"[^"]*"|'[^']*'|[\w.]+\([^()]*(?:\([^()]*\)[^()]*)*\)|[^\s,;)}\]]+)"""
                named = rf"""((?<![\w-]){given}["']?\s*[:=]\s*){value}"""
                self._patterns.append((re.compile(named), rf"\1{IGNORED}"))
            else:
                self._patterns.append((_pattern(given), IGNORED))

    def request(self, call: CallData) -> Any:
        given = _as_version_1(call.input) if self._version == 1 else call.input
        if call.kind == "model":
            return {"tools": sorted(call.offered), "messages": self.value(_without_ids(given))}
        return self.value(given)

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
            return {k: IGNORED if k in self._fields else self.value(v, depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self.value(item, depth + 1) for item in value]
        if not isinstance(value, str):
            number = type(value) in (int, float) and str(value)
            return IGNORED if number and any(p.fullmatch(number) for p, _ in self._patterns) else value
        if value.startswith(("{", "[")):  # redaction writes JSON afresh, with other spacing
            with suppress(ValueError, RecursionError):
                return self.value(json.loads(value), depth + 1)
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


def _without_ids(messages: Any) -> Any:
    """Each call id gives way to its number, and answers go in their calls' order, whichever came first."""
    numbers: dict[str, int] = {}
    plain: list[Any] = []
    answers: list[tuple[int, Any]] = []

    def numbered(part: Any) -> Any:
        if not isinstance(part, dict) or "id" not in part:
            return part
        number = numbers.setdefault(str(part["id"]), len(numbers) + 1)
        return {key: item for key, item in part.items() if key != "id"} | {"call": number}

    if not isinstance(messages, list):
        return messages
    message: Any
    for message in [*messages, None]:
        match message:
            case {"role": "tool", "parts": [{"id": _} as part]}:
                part = numbered(part)
                answers.append((part["call"], {**message, "parts": [part]}))
                continue
            case {"parts": list(parts)}:
                message = {**message, "parts": list(map(numbered, parts))}
        plain += [*(answer for _, answer in sorted(answers, key=lambda pair: pair[0])), message]
        answers.clear()
    return plain[:-1]


class RecordedCalls:
    """The recorded calls, indexed for matching. Each is matched at most once."""

    def __init__(self, records: list[Record], normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._left = dict.fromkeys(records)
        self._equal: dict[object, list[Record]] = defaultdict(list)
        self._alike: dict[object, list[Record]] = defaultdict(list)
        for record in records:
            self._equal[self._key(record.call)].append(record)
            self._alike[_identity(record.call)].append(record)

    def take(self, call: CallData, parent: Record | None, *, loosely: bool = False) -> Record | None:
        """Matches a call. `loosely` accepts one of the same name and agents if none has equal content."""
        record = self._best(self._equal[self._key(call)], call, parent)
        record = record or (self._best(self._alike[_identity(call)], call, parent) if loosely else None)
        if record:
            del self._left[record]
        return record

    def cover(self, record: Record) -> None:
        """Marks as used the calls inside one that does not run, since they will not be made."""
        for inner in record.within():
            self._left.pop(inner, None)

    def alike(self, call: CallData) -> list[Record]:
        return self._alike[_identity(call)]

    def expected(self, call: CallData, parent: Record | None) -> Record | None:
        """The recorded call that one with no match most likely stands in place of."""
        beside = (record for record in self._left if record.parent is parent)
        return self._best(self.alike(call), call, parent) or next(beside, None)

    def unused(self) -> list[Record]:
        return list(self._left)

    def _best(self, candidates: list[Record], call: CallData, parent: Record | None) -> Record | None:
        """Equal calls go in order of starting, but concurrent ones keep to their own agent and id."""
        left = (record for record in candidates if record in self._left)
        return min(left, key=lambda r: (r.parent is not parent, r.call.call_id != call.call_id), default=None)

    def _key(self, call: CallData) -> object:
        return _identity(call), json.dumps(self._normalizer.request(call), sort_keys=True)

    def diff(self, expected: CallData | None, actual: CallData) -> str:
        before = [title(expected), *_lines(self._normalizer.request(expected))] if expected else []
        return _diff(before, [title(actual), *_lines(self._normalizer.request(actual))])


def _identity(call: CallData) -> object:
    return call.kind, call.name, call.agents


def diff(expected: Any, actual: Any) -> str:
    """Empty if the two are equal."""
    return _diff(_lines(expected), _lines(actual))


def _lines(value: Any) -> list[str]:
    """Long text is folded, so that the part that differs is what shows."""
    lines = re.split(r"\n|(?<=\\n)", json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False))
    return [line[at : at + DIFF_WIDTH] for line in lines for at in range(0, len(line), DIFF_WIDTH)]


def _diff(before: list[str], after: list[str]) -> str:
    lines = list(difflib.unified_diff(before, after, "expected", "actual", lineterm=""))
    more = [f"... and {len(lines) - DIFF_LINES} more lines"] if len(lines) > DIFF_LINES else []
    return "\n".join([*map(clean, lines[:DIFF_LINES]), *more])
