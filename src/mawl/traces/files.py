"""Finds trace files in folders, globs and stdin, decompresses them, and splits them into documents."""

from __future__ import annotations

import glob
import gzip
import io
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, Generic, TypeVar

from mawl.traces import formats, remote
from mawl.traces.remote import RemoteFile
from mawl.traces.span import TraceError

T = TypeVar("T")
Position = tuple[int, int]  # a line or a message, and an offset that tells apart the documents on one line

MAX_DOCUMENT = 1 << 30  # bytes, after decompression
SUFFIXES = {".json", ".jsonl", ".ndjson", ".otlp", ".pb", ".binpb", ".proto", ".bin", ".gz", ".zst", ".zstd"}

_NO_TRACE_FILES = f"no trace files in this folder (looked for {' '.join(sorted(SUFFIXES))})"
_BUFFER = 1 << 22
_HEAD = 1 << 16
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_FRAME = re.compile(rb"[\x00-\x03]...(\n|\{\"|\x28\xb5\x2f\xfd)", re.DOTALL)
_NEXT_DOCUMENT = re.compile(r"^(?=\ufeff?\{)", re.MULTILINE)
_BETWEEN_DOCUMENTS = re.compile(r"[\s,\ufeff]*")


@dataclass(frozen=True)
class Source:
    name: str  # as messages show it
    path: Path | RemoteFile
    size: int
    named: bool  # by the user, and not merely found in a folder or by a glob

    def open(self) -> io.RawIOBase:
        return io.FileIO(self.path) if isinstance(self.path, Path) else remote.Download(self.path)


@dataclass(frozen=True)
class Problem:
    """A part of a file that could not be read."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" if self.line else f"{self.file}: {self.reason}"


def find(sources: Sequence[str | Path], cleanup: ExitStack) -> list[Source]:
    """Each file that `sources` stand for, once."""
    found: dict[Path | RemoteFile, Source] = {}
    for given in map(str, sources):
        try:
            for source in _find_remote(given) if remote.is_url(given) else _find(given, cleanup):
                path = source.path.resolve() if isinstance(source.path, Path) else source.path
                found.setdefault(path, replace(source, path=path))  # absolute, for other processes
        except OSError as error:
            raise TraceError(f"{shown(given)}: {error.strerror or error}") from None
    return list(found.values())


def among(path: Path, sources: Sequence[str | Path]) -> bool:
    """Whether `path` holds spans, and is one of the local files that `sources` stand for."""
    if not path.is_file():
        return False
    local = (given.removeprefix("file://") for given in map(str, sources))
    paths = (_path(given) for given in local if not remote.is_url(given))
    found = (file for given in paths for file in _files_in(_matches(given)))
    if not any(file.is_file() and path.samefile(file) for file in found):
        return False
    documents = Documents(Source(str(path), path, path.stat().st_size, named=True), formats.trace_ids)
    return any(trace_ids for _, trace_ids in documents)


def shown(given: str | Path) -> str:
    return remote.shown(str(given)) if remote.is_url(str(given)) else str(given)


def _find_remote(url: str) -> list[Source]:
    found, named = remote.find(url)
    wanted = [one for one in found if not one.in_folder or _is_trace_file(PurePosixPath(one.file.path))]
    if not wanted:
        raise OSError(_NO_TRACE_FILES if found else "no such file or folder")
    return [Source(one.name, one.file, one.size, named) for one in wanted]


def _find(given: str, cleanup: ExitStack) -> list[Source]:
    path = _path(given)
    if given == "-":
        return [_spool("standard input", sys.stdin.buffer, cleanup)]
    if path.is_file():
        return [Source(given, path, path.stat().st_size, named=True)]
    if path.exists() and not path.is_dir():  # a pipe, such as the shell's <(...)
        return [_spool(given, cleanup.enter_context(path.open("rb")), cleanup)]
    if not (files := _files_in(_matches(path))):
        raise TraceError(f"{given}: {_NO_TRACE_FILES if _matches(path) else 'no such file or folder'}")
    return [Source(str(file), file, file.stat().st_size, named=False) for file in files]


def _path(given: str) -> Path:
    return Path(given).expanduser() if given.startswith("~/") else Path(given)


def _matches(path: Path) -> list[Path]:
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _files_in(matches: list[Path]) -> list[Path]:
    return [file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])]


def _in_folder(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if _is_trace_file(file) and file.is_file())


def _is_trace_file(path: PurePath) -> bool:
    return not path.name.startswith(".") and not SUFFIXES.isdisjoint(map(str.lower, path.suffixes))


def _spool(name: str, stream: IO[bytes], cleanup: ExitStack) -> Source:
    """Large inputs are read twice, which a pipe does not allow."""
    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mawl-"))) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return Source(name, path, path.stat().st_size, named=True)


class Documents(Generic[T]):
    """What `read` makes of each document in a file, with a position that rises through the file."""

    def __init__(self, source: Source, read: Callable[[bytes], T]) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self.foreign = 0  # how many of the problems are about something other than spans
        self._read = read

    def __iter__(self) -> Iterator[tuple[Position, T]]:
        try:
            with self.source.open() as file:
                stream = _decompressed(io.BufferedReader(_FixedLength(file, self.source.size), _BUFFER))
                head = stream.peek(_HEAD)[:_HEAD]
                if _FRAME.match(head):
                    yield from self._frames(stream)
                elif formats.is_protobuf(head):
                    yield from self._one(_within_limit(stream.read(MAX_DOCUMENT + 1)), None)
                else:
                    yield from self._text(_lines(stream, json.detect_encoding(head)))
        except OSError as error:
            self._report(None, error.strerror or str(error))
        except ValueError as error:
            self._report(None, str(error))

    def _frames(self, stream: IO[bytes]) -> Iterator[tuple[Position, T]]:
        """The collector's file exporter compresses each message alone, and puts its length before it."""
        number = 0
        while prefix := stream.read(4):
            number += 1
            size = int.from_bytes(prefix, "big")
            message = stream.read(min(size, MAX_DOCUMENT))
            if len(prefix) < 4 or len(message) < size:
                raise ValueError(f"message {number} is cut short")
            try:
                if message.startswith(_ZSTD):
                    inner = _decompressed(io.BufferedReader(io.BytesIO(message)))
                    message = _within_limit(inner.read(MAX_DOCUMENT + 1))
                if message:
                    yield (number, 0), self._read(message)
            except ValueError as error:
                self._report(None, f"message {number}: {error}")

    def _text(self, lines: Iterable[bytes]) -> Iterator[tuple[Position, T]]:
        """A line that is a whole document is read at once. Other lines are gathered and read together."""
        gathered, first = bytearray(), 1
        for number, line in enumerate(lines, 1):
            if line.startswith(b'{"') and not gathered[-80:].rstrip().endswith((b"[", b",", b":")):
                try:
                    document = self._read(_within_limit(line))
                except ValueError:
                    pass  # `_gathered` says what is wrong, if anything is
                else:
                    if gathered:
                        yield from self._gathered(bytes(gathered), first)
                        gathered.clear()
                    yield (number, 0), document
                    first = number + 1
                    continue
            gathered += line
            _within_limit(gathered)
        yield from self._gathered(bytes(gathered), first)

    def _gathered(self, block: bytes, line: int) -> Iterator[tuple[Position, T]]:
        try:
            document = self._read(block)
        except ValueError:
            # A parse error affects nothing past the next line that opens a document.
            for part in _NEXT_DOCUMENT.split(block.decode("utf-8", "surrogateescape")):
                yield from self._salvage(part, line)
                line += part.count("\n")
        else:
            yield (line, 0), document

    def _salvage(self, text: str, line: int) -> Iterator[tuple[Position, T]]:
        """Read documents that follow one another, as far as the first error."""
        counted = end = 0
        while (start := _BETWEEN_DOCUMENTS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line += text.count("\n", counted, start)
            counted = start
            try:
                document, end = _next_document(text, start)
            except _ParseError as damage:
                self._report(line + text.rstrip().count("\n", start, damage.offset), damage.reason)
                self.foreign += text[start] not in "{["
                return
            yield from self._one(document, line, start)

    def _one(self, document: bytes, line: int | None, offset: int = 0) -> Iterator[tuple[Position, T]]:
        try:
            spans = self._read(document)
        except ValueError as error:
            self.foreign += isinstance(error, formats.NotSpans)
            self._report(line, str(error))
        else:
            yield (line or 1, offset), spans

    def _report(self, line: int | None, reason: str) -> None:
        self.problems.append(Problem(self.source.name, line, reason))


@dataclass
class _ParseError(Exception):
    offset: int
    reason: str


_scan = json.JSONDecoder(parse_constant=str).scan_once  # type: ignore[attr-defined]
_UNDECODED = re.compile("[\udc80-\udcff]")


def _next_document(text: str, start: int) -> tuple[bytes, int]:
    """The document at `start` and where it ends. NaN and lone surrogates, which Python writes, are mended."""
    if text[start] not in "{[":
        raise _ParseError(start, "not JSON")
    try:
        value, end = _scan(text, start)
        if byte := _UNDECODED.search(text, start, end):
            raise _ParseError(byte.start(), "not UTF-8 text; save the file as UTF-8")
        return json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"), end
    except StopIteration as stop:
        raise _ParseError(
            stop.value, "not valid JSON (a value is missing, or the text is cut short)"
        ) from None
    except json.JSONDecodeError as error:
        raise _ParseError(error.pos, "not valid JSON (damaged, or cut short)") from None
    except (RecursionError, ValueError):
        raise _ParseError(start, "nested too deeply, or holds a number too long to read") from None


def _lines(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf-8":
        return iter(lambda: stream.readline(MAX_DOCUMENT + 1), b"")
    text = io.TextIOWrapper(stream, encoding)
    return map(str.encode, iter(lambda: text.readline(MAX_DOCUMENT + 1), ""))


_Bytes = TypeVar("_Bytes", bytes, bytearray)


def _within_limit(document: _Bytes) -> _Bytes:
    if len(document) > MAX_DOCUMENT:
        raise ValueError(f"holds a document of over {MAX_DOCUMENT >> 20} MiB; write it as JSON Lines")
    return document


def _decompressed(file: io.BufferedReader[Any]) -> io.BufferedReader[Any]:
    magic = file.peek(4)
    if magic.startswith(_GZIP):
        return io.BufferedReader(_Decompressing(gzip.GzipFile(fileobj=file), zlib.error), _BUFFER)
    if magic.startswith(_ZSTD):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return io.BufferedReader(_Decompressing(zstd.ZstdFile(file), zstd.ZstdError), _BUFFER)
    return file


class _FixedLength(io.RawIOBase):
    """A file without what has been appended to it since it was found, so that both passes read the same."""

    def __init__(self, file: io.RawIOBase, size: int) -> None:
        self._file = file
        self._left = size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._file.readinto(buffer[: self._left]) or 0
        self._left -= count
        return count


class _Decompressing(io.RawIOBase):
    """Returns data as it is decompressed, so that a file cut short loses only its end."""

    def __init__(self, stream: io.BufferedIOBase, error: type[Exception]) -> None:
        self._stream = stream
        self._error = error

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            return self._stream.readinto1(buffer)
        except EOFError:
            raise ValueError("the compressed data is cut short") from None
        except (gzip.BadGzipFile, self._error):
            raise ValueError("the compressed data is damaged") from None
