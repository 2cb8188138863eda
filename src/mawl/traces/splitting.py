"""Splits a stream of text into JSON documents and the text between them, without parsing either."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

NOT_JSON = "not JSON"

_LOOKAHEAD = 1 << 12
_OPENING = rb'(?:\xef\xbb\xbf)?(?:\{\s*(?:["}]|\Z)|\[\s*(?:[\[\]{]|\Z))'
_OPENS_HERE = re.compile(rb"[ \t]*" + _OPENING)
# The console exporter may follow an app's output that did not end its line.
_OPENS_LATER = re.compile(rb"\n(?=" + _OPENING + rb')|\{\r?\n    "name": ')
_BLANK_LINES = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*\n)?")
_UNINDENTED_LINE = re.compile(rb'\n[^\s\]},"]')

_NEXT_DOCUMENT = re.compile(r"^(?=\ufeff?\{)", re.MULTILINE)
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\ufeff]*")
_UNDECODED = re.compile("[\udc80-\udcff]")
_scan = json.JSONDecoder(parse_constant=lambda _: None).scan_once  # type: ignore[attr-defined]


class Piece(NamedTuple):
    line: int
    text: bytes
    fault: str | None = None  # why it is no document


def split(chunks: Iterator[bytes], line: int, check_size: Callable[[int], None]) -> Iterator[Piece]:
    """A document is taken to end before the next unindented line that does not continue it.

    Only a document is ever held whole. Other text comes out in pieces, as it is read.
    """
    buffer = bytearray()

    def more() -> bool:
        buffer.extend(chunk := next(chunks, b""))
        return bool(chunk)

    while True:
        while len(buffer) < _LOOKAHEAD and more():
            pass
        if not buffer:
            return
        if end := _BLANK_LINES.match(buffer).end():  # type: ignore[union-attr]
            line += buffer.count(b"\n", 0, end)
            del buffer[:end]
            continue
        if _OPENS_HERE.match(buffer):
            end, fault = _document_end(buffer, more, check_size), None
        else:
            end, fault = _text_end(buffer), NOT_JSON
        text = bytes(memoryview(buffer)[:end])
        del buffer[:end]
        if not text.isspace():
            yield Piece(line, text, fault)
        line += 1 if text.find(b"\n") == end - 1 else text.count(b"\n")


def _document_end(buffer: bytearray, more: Callable[[], bool], check_size: Callable[[int], None]) -> int:
    searched = 0
    while True:
        searched = buffer.find(b"\n", searched)  # many times quicker than a pattern, over a long line
        while searched >= 0 and (match := _UNINDENTED_LINE.search(buffer, searched)):
            end = searched = match.start() + 1
            if not buffer[max(0, end - 80) : end].rstrip().endswith((b"[", b"{", b",", b":")):
                check_size(end)
                return end
        check_size(len(buffer))
        searched = len(buffer) - 1
        if not more():
            return len(buffer)


def _text_end(buffer: bytearray) -> int:
    if match := _OPENS_LATER.search(buffer):
        return match.start() + match[0].startswith(b"\n")
    # What is kept back may be the start of a document.
    return len(buffer) if len(buffer) < _LOOKAHEAD else len(buffer) - 64


def mend(piece: Piece) -> Iterator[Piece]:
    """The documents in a piece that is not one valid document, and the places where it is not JSON.

    NaN and lone surrogates, which Python writes, are mended. A fault affects nothing past the next line that
    opens a document.
    """
    line = piece.line
    for part in _NEXT_DOCUMENT.split(piece.text.decode("utf-8", "surrogateescape")):
        yield from _in_turn(part, line)
        line += part.count("\n")


def _in_turn(text: str, line: int) -> Iterator[Piece]:
    counted = end = 0
    while (start := _BETWEEN_DOCUMENTS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, start)
        counted = start
        try:
            document, end = _next_document(text, start)
        except json.JSONDecodeError as error:
            line += text.rstrip().count("\n", start, error.pos)
            yield Piece(line, text[start:].encode("utf-8", "surrogateescape"), error.msg)
            return
        yield Piece(line, document)


def _next_document(text: str, start: int) -> tuple[bytes, int]:
    """The document at `start`, and where it ends."""
    fault, at = NOT_JSON, start
    try:
        if text[start] in "{[":
            value, end = _scan(text, start)
            if not (byte := _UNDECODED.search(text, start, end)):
                return json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"), end
            fault, at = "not UTF-8 text; save the file as UTF-8", byte.start()
    except StopIteration as stop:
        fault, at = "not valid JSON (a value is missing, or the text is cut short)", stop.value
    except json.JSONDecodeError as error:
        fault, at = "not valid JSON (damaged, or cut short)", error.pos
    except (RecursionError, ValueError):
        fault = "nested too deeply, or holds a number too long to read"
    raise json.JSONDecodeError(fault, text, at)
