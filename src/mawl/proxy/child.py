"""A server that is a child process, on its standard input and output."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from mawl._internal import diagnostics
from mawl.errors import MawlError
from mawl.proxy import messages
from mawl.proxy.framing import Lines
from mawl.proxy.session import Session
from mawl_instrumentations.mcp import addresses
from mawl_instrumentations.mcp.wire import Json

_EXIT_SECONDS = 1  # after its input is closed, and again after SIGTERM


class ChildServer:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = [shutil.which(command[0]) or command[0], *command[1:]]  # `npx` is npx.cmd on Windows
        self.address = addresses.of_command(command[0], command[1:])

    async def open(self, session: Session) -> None:
        self._session = session
        try:
            self._process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if name[:5].upper() != "MAWL_"},
                start_new_session=True,  # so that what `npx` or a shell starts can be ended with it
            )
        except OSError as error:
            raise MawlError(f"cannot start {self._command[0]}: {error.strerror}") from None
        self._reading = asyncio.create_task(self._read())
        self._watching = asyncio.create_task(self._watch())

    def send(self, message: Json) -> None:
        pipe = self._process.stdin
        assert pipe
        unread = pipe.transport.get_write_buffer_size() / self._session.limit
        if unread > 4 and "method" in message and "id" in message:
            self._session.fail(message["id"], "The MCP server is not reading its input.")
        elif unread > 8:
            self._session.end("The MCP server has stopped reading its input.")
        elif not pipe.is_closing():
            pipe.write(messages.encode(message) + b"\n")

    async def close(self, *, at_once: bool) -> None:
        assert self._process.stdin
        self._watching.cancel()
        self._process.stdin.close()
        try:
            await self._exit(0 if at_once else _EXIT_SECONDS)
            self._signal(force=False)
            await self._exit(_EXIT_SECONDS)
        finally:
            self._signal(force=True)
        await self._exit(_EXIT_SECONDS)
        await asyncio.wait([self._reading], timeout=_EXIT_SECONDS)
        self._reading.cancel()

    async def _read(self) -> None:
        assert self._process.stdout
        lines = Lines(self._session.limit)
        with diagnostics.contained("reading from an MCP server"):
            while chunk := await self._process.stdout.read(2**18):
                for line in filter(bytes.strip, lines.feed(chunk)):
                    await self._session.from_server(line)
            if (last := lines.take()).strip():
                await self._session.from_server(last)

    async def _watch(self) -> None:
        """By polling, since `wait` also waits for any process that has inherited the pipes."""
        assert self._process.stdin
        while not (self._reading.done() or self._process.stdin.is_closing()):
            await asyncio.wait([self._reading], timeout=0.5)
            if self._process.returncode is not None:
                self._signal(force=False)
                break
        await asyncio.wait([self._reading], timeout=_EXIT_SECONDS)
        await self._exit(0.2)
        status = self._process.returncode
        how = "closed the connection" if status is None else f"exited with status {status}"
        self._session.end(f"The MCP server {how}.")

    async def _exit(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._process.returncode is None:
                    await asyncio.sleep(0.01)

    def _signal(self, *, force: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL if force else signal.SIGTERM)
