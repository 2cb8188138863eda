"""A server at a URL, over Streamable HTTP."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mawl._internal import diagnostics
from mawl.content import register_secret
from mawl.errors import MawlError
from mawl.proxy import messages
from mawl.proxy.framing import Buffer, Events
from mawl.proxy.session import Session
from mawl_instrumentations.mcp import addresses, wire
from mawl_instrumentations.mcp.wire import Json

httpx: Any = import_module("httpx2" if find_spec("httpx2") else "httpx")  # the SDK brings one or the other
_SESSION, _VERSION = "mcp-session-id", "mcp-protocol-version"
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([ -~]*)", re.ASCII).fullmatch
_WAIT_SECONDS = 10  # for a connection, and for a notification to be accepted. A request has no limit.
_MOST_FAILED_RECONNECTIONS = 3


class _Failed(Exception):
    """Why a message got no answer, in words that hold nothing of the URL or the headers."""


def parse_headers(text: str, source: str) -> dict[str, str]:
    """One `Name: value` on each line. The values are redacted from spans, and no message quotes them."""
    headers = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if found := _HEADER(line):
            headers[found[1].lower()] = found[2]
            # A short word, such as `Bearer` or `prod`, is no secret, and would be redacted everywhere.
            for word in re.findall(r"[^\s;,]{8,}", found[2]):
                register_secret(word)
        elif line:
            raise MawlError(f"{source}:{number}: a header is written `Name: value`, in ASCII")
    return headers


class RemoteServer:
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self.address, self._url = addresses.of_url(url), httpx.URL(url)
        accepted = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        # Uncompressed, since a small body could otherwise unpack far past the limit in one step.
        self._headers = {"user-agent": "mawl", **headers, **accepted, "accept-encoding": "identity"}
        self._in_order = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[str, tuple[asyncio.Task[None], bool]] = {}  # with whether each has no handshake
        self._has_handshake = False

    async def open(self, session: Session) -> None:
        self._session = session
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(None, connect=_WAIT_SECONDS),
            limits=httpx.Limits(max_connections=None),
            verify=_tls(),
        )

    def send(self, message: Json) -> None:
        if self._session.ended.is_set():
            return
        if "method" in message and "id" in message:
            self._has_handshake |= message["method"] == "initialize"
            task, id = self._start(self._request(message)), str(message["id"])
            self._requests[id] = task, messages.revision(message) is not None
            task.add_done_callback(lambda _: self._requests.pop(id))
            return
        if message.get("method") == messages.CANCELLED:
            id = str(wire.mapping(message.get("params")).get("requestId"))
            running, is_stateless = self._requests.get(id, (None, not self._has_handshake))
            if running:  # from 2026-07-28, to close the response is to cancel
                asyncio.get_running_loop().call_later(0 if is_stateless else 2, running.cancel)
            if is_stateless:
                return
        self._start(self._notify(message))

    async def close(self, *, at_once: bool) -> None:
        with suppress(TimeoutError, _Failed):
            async with asyncio.timeout(1 if at_once else 2), self._in_order:
                if _SESSION in self._headers:
                    async with self._response("DELETE"):
                        pass
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.aclose()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _notify(self, message: Json) -> None:
        """Send a notification or a response. What comes after it waits, as `initialized` needs."""
        try:
            async with (
                self._in_order,
                asyncio.timeout(_WAIT_SECONDS),
                self._response("POST", message) as response,
            ):
                await self._body(response)
        except (TimeoutError, _Failed) as error:
            diagnostics.logger().warning("mawl could not pass on a message", cause=str(error) or "timeout")
            return
        if not response.is_success:
            diagnostics.logger().warning("mawl could not pass on a message", status=response.status_code)
        elif message.get("method") == "notifications/initialized":
            self._start(self._listen())

    async def _request(self, message: Json) -> None:
        id, events, why = message["id"], Events(self._session.limit), "The MCP server sent no response."
        with diagnostics.contained("asking an MCP server"):
            try:
                await self._post(message, events)
            except _Failed as failed:
                why = str(failed)
            if events.last_id and self._session.awaits(id):
                await self._resume(events, id)
        self._session.fail(id, why)

    async def _post(self, message: Json, events: Events) -> None:
        posting, response = self._response("POST", message, self._routing_headers(message)), None
        async with AsyncExitStack() as stack:
            async with self._in_order:
                if message["method"] == "initialize":  # what follows it needs the session's id
                    response = await stack.enter_async_context(posting)
                    if _SESSION in response.headers and response.is_success:
                        self._headers[_SESSION] = response.headers[_SESSION]
            response = response or await stack.enter_async_context(posting)
            kind = response.headers.get("content-type", "").lower()
            if kind.startswith("text/event-stream") and response.is_success:
                await self._read_events(response, events, message["id"])
            elif response.is_success:
                await self._session.from_server(await self._body(response), message["id"])
            else:
                await self._read_error(response, message["id"])

    async def _read_error(self, response: Any, id: object) -> None:
        """A server's own JSON-RPC error is passed on, whatever id it has put on it."""
        with suppress(messages.Invalid):
            said = messages.check(messages.parse(await self._body(response), self._session.limit))
            if "error" in said:
                return await self._session.from_server(messages.encode(said | {"id": id}))
        hint = " Set MAWL_PROXY_HEADERS, or give --headers-file." if response.status_code == 401 else ""
        raise _Failed(f"The MCP server answered with HTTP status {response.status_code}.{hint}")

    async def _listen(self) -> None:
        with diagnostics.contained("listening to an MCP server"):
            await self._resume(Events(self._session.limit), None)

    async def _resume(self, events: Events, id: object) -> None:
        """Read the rest of a request's stream, or with no `id` the session's own, through reconnections."""
        failures, delay = 0, 0.0 if id is None else events.retry_seconds
        while id is None or (self._session.awaits(id) and failures < _MOST_FAILED_RECONNECTIONS):
            await asyncio.sleep(delay)
            events.restart()
            failures += 1
            with suppress(_Failed):
                headers = {"last-event-id": events.last_id} if events.last_id else {}
                async with self._response("GET", None, headers) as response:
                    if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                        failures = 0
                        await self._read_events(response, events, id)
                    elif response.status_code < 500 and response.status_code not in (409, 429):
                        return  # it offers no such stream
            delay = min(max(events.retry_seconds, 0.1) * 2 ** min(failures, 5), 30)

    async def _read_events(self, response: Any, events: Events, id: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                async for chunk in response.aiter_raw():
                    for data in events.feed(chunk):
                        await self._session.from_server(data, id)
                    if id is not None and not self._session.awaits(id) and deadline.when() is None:
                        # Only a response that is read to its end leaves its connection open for the next.
                        deadline.reschedule(asyncio.get_running_loop().time() + 1)

    async def _body(self, response: Any) -> bytes:
        body = Buffer(self._session.limit)
        async for chunk in response.aiter_raw():
            body.add(chunk)
            if response.num_bytes_downloaded > self._session.limit:
                break
        return body.take()

    @asynccontextmanager
    async def _response(
        self, method: str, message: Json | None = None, extra: Json | None = None
    ) -> AsyncIterator[Any]:
        version = {_VERSION: self._session.link.version} if self._session.link.version else {}
        headers, body = self._headers | version | (extra or {}), message and messages.encode(message)
        try:
            for _ in range(2):
                async with self._client.stream(method, self._url, headers=headers, content=body) as response:
                    if self._follows(response):
                        continue
                    if response.status_code == 404 and method == "POST" and _SESSION in headers:
                        self._session.end("The MCP server has ended the session.")
                    yield response
                    return
        except httpx.HTTPError as error:
            raise _Failed(f"The connection to the MCP server failed ({type(error).__name__}).") from None
        raise _Failed("The MCP server redirects in a loop.")

    def _follows(self, response: Any) -> bool:
        """Only to add or drop a last slash, as servers do: the policy knows the server by its URL."""
        if response.status_code not in (307, 308) or response.next_request is None:
            return False
        moved = response.next_request.url
        if moved.copy_with(path=moved.path.rstrip("/")) != self._url.copy_with(
            path=self._url.path.rstrip("/")
        ):
            return False
        self._url = moved
        return True

    def _routing_headers(self, message: Json) -> dict[str, str]:
        """From 2026-07-28 the headers repeat parts of the body. They are made from what was judged."""
        if (revision := messages.revision(message)) is None:
            return {}
        try:
            from mcp.shared import inbound
        except ImportError:
            raise _Failed("To use this version of MCP over HTTP, install mcp 2 beside mawl.") from None
        method, params = message["method"], message["params"]
        stated = {_VERSION: revision, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "taskId")), str):
            stated[inbound.MCP_NAME_HEADER] = name
        headers = {header: inbound.encode_header_value(value) for header, value in stated.items()}
        schema = self._session.link.catalog.schema(params["name"]) if method == wire.CALL else None
        if schema and inbound.find_invalid_x_mcp_header(schema) is None:
            headers |= inbound.mcp_param_headers(
                inbound.x_mcp_header_map(schema), params.get("arguments") or {}
            )
        return headers


@cache
def _tls() -> object:
    """One for all sessions, since loading the certificates takes many milliseconds."""
    return httpx.create_ssl_context()
