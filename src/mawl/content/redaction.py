"""Take credentials out of text and JSON."""

from __future__ import annotations

import functools
import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar, cast
from urllib.parse import quote, quote_plus

from mawl.content import names, raw
from mawl.content.markers import REDACTED
from mawl.content.needles import Needles
from mawl.content.plain import MAX_DEPTH
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.content.scanning import Scanner

T = TypeVar("T")

LOOKAHEAD = 4096
_MARKER = REDACTED.encode()
_QUOTED_MARKER = b'"%s"' % _MARKER
# Under a credential's name, these give nothing away.
_NO_SECRET = r"(?:(?:Bearer |Basic )?secret://[\w.-]+|true|false|null|True|False|None|)"

_secrets = Needles[bytes]()
_registering = threading.Lock()


def register_secret(value: str) -> None:
    """From now on, redact this text wherever it appears: as it is, in JSON, in a repr or in a URL."""
    if not isinstance(value, str):
        raise MawlError(f"A secret must be text, not {type(value).__name__}.")
    plain = value.strip().encode(errors="backslashreplace")
    if not plain or plain in _secrets:
        return
    forms = {plain.decode(), quote(plain), quote(plain, safe=""), quote_plus(plain), repr(plain)[2:-1]}
    forms |= {repr(value.strip())[1:-1], repr(value.strip() + '"')[1:-2]}
    for _ in range(3):  # JSON in a string, in JSON in a string, in JSON
        forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (False, True)}
    with _registering:
        for form in sorted(forms, key=lambda form: form.encode() == plain):  # last, since it stands for all
            _secrets.add(form.encode())


def secrets_version() -> int:
    """It rises whenever a secret is registered."""
    return len(_secrets)


class Redaction:
    """What is taken out of captured content, on top of the built-in names and token shapes.

    Args:
        fields: More names whose values are redacted. `ssn` also covers `customerSSN` and `customer_ssn`.
        patterns: Regular expressions whose matches are redacted.
        exempt_fields: Whole names that are not to be taken for a credential's.
        exempt_patterns: Regular expressions. A value that one matches in full is kept, unless it is
            a registered secret.
    """

    def __init__(
        self,
        *,
        fields: Iterable[str] = (),
        patterns: Iterable[str | re.Pattern[str]] = (),
        exempt_fields: Iterable[str] = (),
        exempt_patterns: Iterable[str | re.Pattern[str]] = (),
    ) -> None:
        fields = _listed(fields)
        self._fields = frozenset(map(_field, fields))
        self._exempt_fields = frozenset(map(_field, _listed(exempt_fields)))
        self._patterns = tuple(map(_regex, _listed(patterns)))
        self._exempt_patterns = tuple(map(_regex, _listed(exempt_patterns)))
        # The quick scan reads JSON still escaped, where a user's pattern or a name with spaces may not show.
        self._scan_suffices = not self._patterns and not any(" " in field for field in fields)

    @functools.cached_property
    def _scanner(self) -> Scanner:
        from mawl.content.scanning import Scanner

        return Scanner(self._is_credential)

    def _is_credential(self, name: str) -> bool:
        name = name[-128:]
        if self._fields or self._exempt_fields:
            words = names.split(name)
            if "".join(words) in self._exempt_fields:
                return False
            if any("".join(words[start:]) in self._fields for start in range(len(words))):
                return True
        return names.is_credential(name)

    def _is_kept(self, value: str) -> bool:
        return bool(re.fullmatch(_NO_SECRET, value)) or any(p.fullmatch(value) for p in self._exempt_patterns)

    def _is_clean(self, data: bytes, end: int | None = None) -> bool:
        """Whether nothing needs redacting: in the whole, or starting before `end`."""
        if _secrets.any_in(data):
            return False
        if end is not None:
            data = data[: end + LOOKAHEAD]
        return self._scan_suffices and not self._scanner.suspects(data)

    def _text(self, data: bytes) -> bytes:
        """Redact UTF-8 text. Everything is found first, so that one marker cannot hide part of a match."""
        if self._is_clean(data):
            return data
        found = [
            (start, end, quote)
            for start, end, quote in self._find(data)
            if not self._is_kept(data[start:end].decode(errors="replace"))
        ]
        found += ((start, end, b"") for start, end in _secrets.places(data))
        parts = []
        done = 0
        for start, end, mark in sorted(found, key=lambda span: (span[0], -span[1])):
            if start >= done:
                parts += [data[done:start], mark, _MARKER, mark]
            done = max(done, end)
        return b"".join([*parts, data[done:]])

    def _find(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        from mawl.content.extents import value_at

        if self._scan_suffices or self._scanner.suspects(data):
            for start, end in self._scanner.shapes(data):
                yield start, end, b""
            covered = 0
            for position, name in self._scanner.named(data):
                # A name inside the last value is covered, unless its own opening quote may have ended that.
                if position >= covered - 16:
                    (start, end), mark = value_at(data, position, name)
                    covered = max(covered, end)
                    yield start, end, mark
        text = data.decode() if self._patterns else ""
        for pattern in self._patterns:
            end = read = 0
            for match in pattern.finditer(text):
                start = end + len(text[read : match.start()].encode())
                end, read = start + len(match[0].encode()), match.end()
                yield start, end, b""

    def _json(self, data: bytes, depth: int = 0) -> bytes:
        """Redact JSON. Only the branches in which the scan sees something are taken apart."""
        if self._is_clean(data):
            return data
        if depth > MAX_DEPTH:  # JSON inside a string has had no limit put on it
            return _QUOTED_MARKER
        if data.startswith(b"{"):
            return self._object(raw.members(data), depth + 1)
        if data.startswith(b"["):
            return self._array(raw.elements(data), depth + 1)
        if data.startswith(b'"'):
            return raw.string(self._string(raw.text(data).encode(), depth + 1).decode())
        return data if self._text(data) == data else _QUOTED_MARKER

    def _string(self, text: bytes, depth: int) -> bytes:
        """A string that holds JSON, as a model's tool call does, must still parse afterwards."""
        clean = self._text(text)
        if clean != text and text.startswith((b"{", b"[")):
            with suppress(ValueError, RecursionError, raw.DecodeError):
                return self._json(text, depth)
        return clean

    def _object(self, members: dict[str, bytes], depth: int) -> bytes:
        label = members.get("name") or members.get("key") or members.get("Name") or b""
        labelled = self._is_credential(raw.text(label))  # {"name": "Authorization", "value": ...}
        clean: dict[str, bytes] = {}
        for name, value in members.items():
            hidden = self._is_credential(name) or (labelled and name in ("value", "Value"))
            shown = self._text(name.encode()).decode()
            if shown != name:
                shown = f"{shown} {len(clean)}"  # two redacted keys must not become one
            clean[shown] = self._hidden(value) if hidden else self._json(value, depth)
        return raw.object_of(clean)

    def _array(self, elements: list[bytes], depth: int) -> bytes:
        clean = []
        before = ""
        for element in elements:
            # ["authorization", "x"], or [..., "--password", "x", ...]
            named = (len(elements) == 2 or before.startswith("--")) and re.fullmatch(r"[\w-]{2,66}", before)
            if named and self._is_credential(before) and not element.startswith(b'"-'):
                clean.append(self._hidden(element))
            else:
                clean.append(self._json(element, depth))
            before = raw.text(element)
        return raw.array_of(clean)

    def _hidden(self, value: bytes) -> bytes:
        if self._is_kept(raw.text(value) if value.startswith(b'"') else value.decode()):
            return _QUOTED_MARKER if _secrets.any_in(value) else value
        return _QUOTED_MARKER


def _listed(given: Iterable[T]) -> list[T]:
    """One name where a list was expected is that name, not its letters."""
    return [cast(T, given)] if isinstance(given, str | re.Pattern) else list(given)


def _field(name: str) -> str:
    if words := names.split(name):
        return "".join(words)
    raise MawlError(f"A field name for redaction needs a letter in it, and {name!r} has none.")


def _regex(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise MawlError(f"A redaction pattern must be text, and {pattern!r} is not.")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise MawlError(f"The redaction pattern {pattern!r} is not a regular expression: {error}.") from None
