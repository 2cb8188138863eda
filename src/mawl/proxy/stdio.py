"""A client on the proxy's own standard input and output."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import stat
import sys
import threading
from contextlib import suppress
from typing import Any

from mawl._internal.background import in_background
from mawl.proxy import messages
from mawl.proxy.framing import Lines
from mawl.proxy.session import Server, Session

_CHUNK = 2**18
_FINISH_SECONDS = 5  # for the requests in flight when the input ends
_LINGER_SECONDS = 1  # for which a client is still told why, once the server has gone


class StdioClient:
    def __init__(self, server: Server, limit: int) -> None:
        self._session = Session(server, self._send, limit)
        self._handling: set[asyncio.Task[None]] = set()
        # From here on, whatever prints goes to standard error.
        self._output = os.dup(1)
        os.dup2(2, 1)

    async def serve(self) -> str | None:
        """Until the input ends or a signal comes, or else the server goes. Then it returns why."""
        loop, session = asyncio.get_running_loop(), self._session
        stopped = loop.create_future()
        for name in "SIGINT", "SIGTERM", "SIGHUP":
            with suppress(AttributeError, NotImplementedError):  # Windows
                loop.add_signal_handler(getattr(signal, name), stopped.cancel)
        await session.open()
        try:
            await self._connect()
            reading, ended = asyncio.create_task(self._read()), asyncio.create_task(session.ended.wait())
            await asyncio.wait([stopped, reading, ended], return_when=asyncio.FIRST_COMPLETED)
            if why := session.why_ended:
                await asyncio.wait([reading], timeout=_LINGER_SECONDS)
        finally:
            await session.close(at_once=stopped.done())
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(0.5 if stopped.done() else _FINISH_SECONDS):
                await self._flush()
        return why or None

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._copied = None
        if os.name == "posix" and _is_pipe(0) and _is_pipe(self._output):
            self._reader = asyncio.StreamReader(_CHUNK)
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(self._reader), sys.stdin.buffer)
            unread = asyncio.StreamReader()
            pipe, flow = await loop.connect_write_pipe(
                lambda: asyncio.StreamReaderProtocol(unread), os.fdopen(self._output, "wb", 0)
            )
            self._writer = asyncio.StreamWriter(pipe, flow, None, loop)
        else:  # the event loop cannot wait on a file, or on Windows's pipes, so threads copy them to a socket
            ours, theirs = socket.socketpair()
            threading.Thread(target=_copy_input, args=[theirs], daemon=True).start()
            self._copied = asyncio.wrap_future(in_background(lambda: _copy_output(theirs, self._output)))
            self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=_CHUNK)
        self._writer.transport.set_write_buffer_limits(self._session.limit)

    async def _read(self) -> None:
        lines = Lines(self._session.limit)
        with suppress(OSError):
            while chunk := await self._reader.read(_CHUNK):
                for line in lines.feed(chunk):
                    self._start(line)
                await self._writer.drain()
        self._start(lines.take())
        if self._handling:
            await asyncio.wait(self._handling, timeout=_FINISH_SECONDS)

    def _start(self, line: bytes) -> None:
        if line.strip():
            self._handling.add(task := asyncio.create_task(self._handle(line)))
            task.add_done_callback(self._handling.discard)

    async def _handle(self, line: bytes) -> None:
        if response := await self._session.from_client(line, self._send):
            await self._send(response)

    async def _send(self, message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(messages.encode(message) + b"\n")
            with suppress(OSError):
                await self._writer.drain()

    async def _flush(self) -> None:
        if self._handling:
            await asyncio.wait(self._handling)
        self._writer.close()
        await (self._copied or self._writer.wait_closed())


def _is_pipe(descriptor: int) -> bool:
    """Node gives its children sockets. One socket for both directions would look closed to the writer."""
    status = os.fstat(descriptor)
    is_shared = descriptor != 0 and os.path.samestat(status, os.fstat(0))
    return stat.S_ISFIFO(status.st_mode) or (stat.S_ISSOCK(status.st_mode) and not is_shared)


def _copy_input(to: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, _CHUNK):
            to.sendall(chunk)
    with suppress(OSError):
        to.shutdown(socket.SHUT_WR)


def _copy_output(source: socket.socket, descriptor: int) -> None:
    with suppress(OSError), os.fdopen(descriptor, "wb") as output:
        while chunk := source.recv(_CHUNK):
            output.write(chunk)
            output.flush()
