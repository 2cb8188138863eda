"""`POST /v1/traces`. A 200 means that the spans are on the disk."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from mawl.errors import MawlError
from mawl.server import otlp
from mawl.server.refusal import Refusal
from mawl.server.service import Service

MAX_BACKLOG = 64 * 2**20  # well within the smallest store, so that nothing is pruned before it is read
MAX_PENDING_BYTES = 64 * 2**20  # the bodies of all requests that are not yet answered
MAX_REQUESTS = 256
BODY_SECONDS = 30.0

_WRITERS = 4
_DISCARD_SECONDS = 5.0


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


class Receiver:
    def __init__(self, service: Service, max_mb: int) -> None:
        self._service, self._max_mb = service, max_mb
        self._requests = self._pending_bytes = 0  # only the event loop touches these
        self._writers = ThreadPoolExecutor(_WRITERS, "mawl-receiver")
        self._decoding = threading.Lock()  # a second at once would be no faster, and would double the memory

    async def export(self, request: Request) -> Response:
        kind = media_type(request)
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if kind not in (otlp.JSON, otlp.PROTOBUF):
            raise Refusal(415, f"the Content-Type must be {otlp.PROTOBUF} or {otlp.JSON}")
        if encoding not in otlp.ENCODINGS:
            raise Refusal(415, "the Content-Encoding must be gzip, deflate or none")
        if int(request.headers.get("content-length", 0)) > self._max_mb * 2**20:
            await _discard(request)
            raise otlp.over_limit(self._max_mb)
        if self._requests >= MAX_REQUESTS or self._service.backlog() > MAX_BACKLOG:
            await _discard(request)
            raise _overloaded()
        chunks: list[bytes] = []
        self._requests += 1
        try:
            await self._read(request, chunks)
            loop = asyncio.get_running_loop()
            batch = await loop.run_in_executor(self._writers, self._store, chunks, kind, encoding)
        finally:
            self._requests -= 1
            self._pending_bytes -= sum(map(len, chunks))
        self._service.metrics.answered(200, batch.rejected)
        return Response(otlp.success(batch, kind), media_type=kind)

    async def _read(self, request: Request, chunks: list[bytes]) -> None:
        size = 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._pending_bytes += len(chunk)
                    if size > self._max_mb * 2**20:
                        raise otlp.over_limit(self._max_mb)
                    if self._pending_bytes > MAX_PENDING_BYTES:
                        raise _overloaded()
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "the body did not arrive whole and in time", {"Connection": "close"}) from None

    def _store(self, chunks: list[bytes], kind: str, encoding: str) -> otlp.Batch:
        with self._decoding:
            if self._service.backlog() > MAX_BACKLOG:  # small bodies that were let in together may be large
                raise _overloaded()
            batch = otlp.read(b"".join(chunks), kind, encoding, self._max_mb)
        try:
            if batch.lines:
                self._service.journal.append(batch.lines)
        except (OSError, MawlError) as error:
            self._service.metrics.problem("store", "cannot write spans to the store", cause=str(error))
            cause = getattr(error, "strerror", None) or "see the server's log"
            raise Refusal(503, f"the spans could not be stored: {cause}", {"Retry-After": "5"}) from None
        return batch


async def _discard(request: Request) -> None:
    """A client that is still sending when its connection is closed gets a reset, and not the answer."""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_DISCARD_SECONDS):
            async for _ in request.stream():
                pass


def _overloaded() -> Refusal:
    return Refusal(429, "the server is behind; send these spans again shortly", {"Retry-After": "1"})
