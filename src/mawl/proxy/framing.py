"""Splitting a stream of bytes into messages, in memory that a size limit bounds."""

from __future__ import annotations

from collections.abc import Iterator

ENDS = 1024  # the bytes kept at each end of an oversize message, where its id is


class Oversize(bytes):
    """What is kept of a message that is over the limit: its start and its end."""


class Buffer:
    """The parts of one message."""

    def __init__(self, limit: int) -> None:
        self._limit, self._data, self._is_over = limit, bytearray(), False

    def add(self, part: bytes) -> None:
        self._data += part
        if self._is_over or len(self._data) > self._limit or isinstance(part, Oversize):
            self._is_over = True
            del self._data[ENDS:-ENDS]

    def take(self) -> bytes:
        data = (Oversize if self._is_over else bytes)(self._data)
        self._data, self._is_over = bytearray(), False
        return data


class Lines(Buffer):
    def feed(self, chunk: bytes) -> Iterator[bytes]:
        *ended, rest = chunk.split(b"\n")
        for part in ended:
            self.add(part)
            yield self.take()
        self.add(rest)


class Events:
    """The data of server-sent events. It can be fed again from a resumed stream, after `restart`."""

    def __init__(self, limit: int) -> None:
        self._lines, self._data = Lines(limit + ENDS), Buffer(limit)
        self._kind = self._id = self.last_id = b""
        self.retry_seconds = 1.0

    def restart(self) -> None:
        self._lines.take()
        self._data.take()
        self._kind, self._id = b"", self.last_id

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for line in self._lines.feed(chunk):
            field, _, value = line.removesuffix(b"\r").partition(b":")
            if line in (b"", b"\r"):
                data, kind, self._kind, self.last_id = self._data.take(), self._kind, b"", self._id
                if data.strip() and kind in (b"", b"message"):
                    yield data
            elif field == b"data":
                self._data.add(type(line)(value + b"\n"))
            elif field == b"event":
                self._kind = value.strip()
            elif field == b"id":
                self._id = value.strip()
            elif field == b"retry" and value.strip().isdigit():
                self.retry_seconds = int(value.strip()[:9]) / 1000
