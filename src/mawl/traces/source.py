"""A trace file's bytes: as they were when it was found, decompressed, and within limits."""

from __future__ import annotations

import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from mawl import store
from mawl.traces.remote import Download, RemoteFile

MAX_DOCUMENT = 1 << 30  # bytes
# What compressed data may expand to: so many times its size, but at least so many bytes.
DOCUMENT_EXPANSION = 100, 32 << 20
FILE_EXPANSION = 1000, 256 << 20

GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK = 1 << 20


class Source(Struct, frozen=True):
    """A file, or a run of whole lines in it."""

    name: str  # as messages show it
    path: Path | RemoteFile
    size: int  # what is appended later is not read, so that both passes read the same
    named: bool  # by the user, and not merely found in a folder or by a glob
    offset: int = 0
    line: int = 1  # the number of the line at `offset`

    @property
    def in_store(self) -> bool:
        return isinstance(self.path, Path) and store.is_segment(self.path)

    def open(self) -> io.RawIOBase:
        if not isinstance(self.path, Path):
            return Download(self.path)
        file = store.open_segment(self.path) if self.in_store else io.FileIO(self.path)
        file.seek(self.offset)
        return file

    def size_in(self, file: io.RawIOBase) -> int:
        """In the store, with the rest of a line that was being written when the file was found."""
        if not (self.in_store and self.size):
            return self.size
        file.seek(self.offset + self.size - 1)
        rest = file.readline()[1:]
        file.seek(self.offset)
        return self.size + len(rest)


@dataclass(frozen=True)
class Problem:
    """Input that could not be read, or that is known to lack spans."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.reason}" if self.line else f"{self.file}: {self.reason}"


class Contents:
    """Iterates over `size` bytes of a file in chunks, decompressed. Damage raises `ValueError` when met."""

    def __init__(self, file: io.RawIOBase | io.BytesIO, size: int) -> None:
        self._raw = _FixedLength(file, size)
        self._file = io.BufferedReader(self._raw)
        self._size = size
        self._magic = self._file.peek(4)
        self._compressed = self._magic.startswith((GZIP, ZSTD))
        self._max_document = MAX_DOCUMENT
        if self._compressed:
            self._max_document = min(MAX_DOCUMENT, self._expanded(*DOCUMENT_EXPANSION))

    def __iter__(self) -> Iterator[bytes]:
        yield from self._decompressed() if self._compressed else iter(lambda: self._file.read(_CHUNK), b"")
        if self._raw.left:
            raise ValueError("the file was cut short while it was being read")

    def check_document(self, size: int) -> None:
        if size > self._max_document:
            remedy = "write it as JSON Lines" if self._max_document == MAX_DOCUMENT else "decompress it first"
            raise ValueError(f"holds a document of over {self._max_document >> 20:,} MiB; {remedy}")

    def _expanded(self, times: int, at_least: int) -> int:
        return max(self._size * times, at_least)

    def _decompressed(self) -> Iterator[bytes]:
        stream, errors = _decompressor(self._file, self._magic)
        room = limit = self._expanded(*FILE_EXPANSION)
        try:
            while chunk := stream.read1(_CHUNK):  # unlike `read`, it loses nothing that precedes an error
                if (room := room - len(chunk)) < 0:
                    raise ValueError(f"expands to over {limit >> 20:,} MiB; decompress it first")
                yield chunk
        except EOFError:
            raise ValueError("the compressed data is cut short") from None
        except errors:
            raise ValueError("the compressed data is damaged") from None


def _decompressor(file: Any, magic: bytes) -> tuple[io.BufferedIOBase, tuple[type[Exception], ...]]:
    if magic.startswith(GZIP):
        import gzip
        import zlib

        return gzip.GzipFile(fileobj=file), (gzip.BadGzipFile, zlib.error)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(file), (zstd.ZstdError,)


class _FixedLength(io.RawIOBase):
    def __init__(self, file: io.RawIOBase | io.BytesIO, size: int) -> None:
        self._file = file
        self.left = size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._file.readinto(buffer[: self.left]) or 0
        self.left -= count
        return count
