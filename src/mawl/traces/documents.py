"""Reads each document of a file, and says what in the file could not be read."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from mawl.traces import csv_rows, formats, splitting
from mawl.traces.source import ZSTD, Contents, Problem, Source
from mawl.traces.splitting import NOT_JSON, Piece

T = TypeVar("T")

MAX_PROBLEMS = 1000  # listed for one file
MAX_UNREADABLE = 100_000  # pieces in a row, after which the rest of the file is given up

_HEAD = 1 << 16
_FRAME = re.compile(rb"[\x00-\x03]...(\n|\{\"|\x28\xb5\x2f\xfd)", re.DOTALL)
_CONSOLE_SPAN = re.compile(rb'\{\s*"name": ".*",\s*"context": \{')
_PART_OF_A_SPAN = (b'    "span_id": ', b'    "schema_url": ', b'"resourceSpans"', b'"spanId"')
_OTHER_SIGNAL = re.compile(rb'\{\s*"(resourceLogs"|resourceMetrics"|schema":\s*\d)')
_OPENS_LIKE_A_SPAN = re.compile(rb"\{(\r?\n|\Z)")


class Documents(Generic[T]):
    """What `read` makes of each document in a file, with a position that rises through the file."""

    def __init__(self, source: Source, read: Callable[[bytes], T]) -> None:
        self.source = source
        self.damage: list[Problem] = []  # to what is, or may have been, spans
        self.foreign = True  # whether all that could not be read is other JSON, or no JSON at all
        self.other_signal = False  # whether it holds logs, metrics or a report of mawl's
        self.gone = False  # the store pruned it
        self._read = read
        self._stray: list[Problem] = []  # what shows no sign of having been spans
        self._console = False
        self._unreadable = 0  # in a row
        self._in_text = False

    @property
    def problems(self) -> list[Problem]:
        """An app's own output belongs between the console exporter's spans, and in no other format."""
        found = self.damage if self._console else self.damage + self._stray
        found = sorted(found, key=lambda problem: problem.line or 1 << 62)
        if len(found) > MAX_PROBLEMS:
            found[MAX_PROBLEMS:] = [Problem(self.source.name, None, "more of it cannot be read")]
        return found

    def __iter__(self) -> Iterator[tuple[int, T]]:
        try:
            with self.source.open() as file:
                yield from self._documents(Contents(file, self.source.size_in(file)))
        except (OSError, ValueError) as error:
            self.gone = isinstance(error, FileNotFoundError) and self.source.in_store
            if not self.gone:
                self._report_error(error)

    def _documents(self, contents: Contents) -> Iterator[tuple[int, T]]:
        chunks, head = self._until_damage(iter(contents)), b""
        while len(head) < _HEAD and (chunk := next(chunks, b"")):
            head += chunk
        chunks = chain([head], chunks)
        if _FRAME.match(head):
            yield from self._frames(chunks, contents)
        elif formats.is_protobuf(head[:_HEAD]):
            yield 1, self._read(_whole(chunks, contents))
        elif delimiter := csv_rows.delimiter(head[:_HEAD]):
            yield from self._text(csv_rows.split(chunks, delimiter, contents.check_document))
        else:
            if (encoding := json.detect_encoding(head)) not in ("utf-8", "utf-8-sig"):
                chunks = self._until_damage(map(str.encode, codecs.iterdecode(chunks, encoding)))
            yield from self._text(splitting.split(chunks, self.source.line, contents.check_document))

    def _until_damage(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """So that a file that is cut short loses only its end."""
        try:
            yield from chunks
        except UnicodeError:
            self._report(None, "not text, or cut short")
        except (OSError, ValueError) as error:
            self._report_error(error)

    def _frames(self, chunks: Iterator[bytes], contents: Contents) -> Iterator[tuple[int, T]]:
        """The collector's file exporter compresses each message alone, and puts its length before it."""
        buffer, number = bytearray(), 0

        def take(size: int) -> bytes:
            while len(buffer) < size and (chunk := next(chunks, b"")):
                buffer.extend(chunk)
                contents.check_document(len(buffer))
            taken = bytes(memoryview(buffer)[:size])
            del buffer[:size]
            return taken

        while prefix := take(4):
            number += 1
            size = int.from_bytes(prefix, "big")
            if len(message := take(size)) < size or not size or len(prefix) < 4:
                raise ValueError(f"message {number} is cut short")
            try:
                if message.startswith(ZSTD):
                    inner = Contents(io.BytesIO(message), size)
                    message = _whole(iter(inner), inner)
                yield number, self._read(message)
                self._unreadable = 0
            except ValueError as error:
                self._report(None, f"message {number}: {error}")
                self._count_unreadable()

    def _text(self, pieces: Iterator[Piece]) -> Iterator[tuple[int, T]]:
        for number, piece in enumerate(pieces):
            yield from self._piece(piece, number << 32, mended=False)

    def _piece(self, piece: Piece, position: int, *, mended: bool) -> Iterator[tuple[int, T]]:
        if piece.fault:
            self._skip(piece)
            return
        try:
            document = self._read(piece.text)
        except formats.NotSpans as error:
            if b'"kind": "SpanKind.' in piece.text:
                self._report(piece.line, "a span has no trace id, span id, name or start time")
            else:
                self._note_stray(piece.line, str(error))
            self._count_unreadable()
        except ValueError as error:
            if mended:
                self._report(piece.line, str(error))
                self._count_unreadable()
            else:
                for index, part in enumerate(splitting.mend(piece)):
                    yield from self._piece(part, position + index, mended=True)
        else:
            self._in_text = False
            self._console = self._console or _CONSOLE_SPAN.match(piece.text, 0, 2000) is not None
            self.other_signal = self.other_signal or _OTHER_SIGNAL.match(piece.text) is not None
            if document or self.other_signal:
                self._unreadable = 0
            else:
                self._count_unreadable()
            yield position, document

    def _skip(self, piece: Piece) -> None:
        """Note text that is not valid JSON."""
        reason = str(piece.fault)
        if _OPENS_LIKE_A_SPAN.match(piece.text) or any(part in piece.text for part in _PART_OF_A_SPAN):
            self._report(piece.line, reason)
        else:
            self.foreign &= reason == NOT_JSON
            self._note_stray(piece.line, reason)
        self._count_unreadable()

    def _note_stray(self, line: int, reason: str) -> None:
        continued, self._in_text = self._in_text and reason == NOT_JSON, reason == NOT_JSON
        if not continued and len(self._stray) <= MAX_PROBLEMS:
            self._stray.append(Problem(self.source.name, line, reason))

    def _count_unreadable(self) -> None:
        self._unreadable += 1
        if self._unreadable > MAX_UNREADABLE:
            raise ValueError(f"read no further after {MAX_UNREADABLE:,} documents in a row with no span")

    def _report_error(self, error: Exception) -> None:
        self._report(None, getattr(error, "strerror", None) or str(error))

    def _report(self, line: int | None, reason: str) -> None:
        self.foreign = False
        if len(self.damage) <= MAX_PROBLEMS:
            self.damage.append(Problem(self.source.name, line, reason))


def _whole(chunks: Iterator[bytes], contents: Contents) -> bytes:
    whole = io.BytesIO()
    for chunk in chunks:
        whole.write(chunk)
        contents.check_document(whole.tell())
    return whole.getvalue()
