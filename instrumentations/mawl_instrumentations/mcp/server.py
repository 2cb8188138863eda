"""The server's side of a request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

from opentelemetry import context, trace

from mawl import gate, semconv
from mawl.gate import contextmanager, hops
from mawl.patching import Proceed
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.catalog import Catalog, ListTools
from mawl_instrumentations.mcp.tasks import POLLS, Tasks
from mawl_instrumentations.mcp.wire import Json

_catalogs: WeakKeyDictionary[object, Catalog] = WeakKeyDictionary()
_tasks: WeakKeyDictionary[object, Tasks] = WeakKeyDictionary()
_unclaimed: ContextVar[list[NativeSpan] | None] = ContextVar("mawl.mcp.span", default=None)
current: ContextVar[Incoming | None] = ContextVar("mawl.mcp.request", default=None)


@dataclass
class NativeSpan:
    span: trace.Span
    refused: bool = False


class Served(wire.Request):
    layer: ClassVar[str] = "mcp.server"
    span: trace.Span | None = None

    def own_span(self) -> trace.Span | None:
        return self.span


class ServedTool(Served, wire.ToolRequest):
    answers_with_result = True


class ServedOther(Served, wire.OtherRequest):
    pass


@dataclass
class Incoming:
    server: object
    session: object  # lives as long as the client's session, which may be this one request
    method: str
    params: Json
    request_id: object
    version: str | None
    http: Any  # the HTTP request that brought it, if one did
    list_tools: ListTools
    catalog: Catalog = field(init=False)
    tasks: Tasks = field(init=False)

    def __post_init__(self) -> None:
        self.catalog = _catalogs.setdefault(self.server, Catalog())
        self.tasks = _tasks.setdefault(self.server, Tasks())

    async def serve(self, handle: Callable[[Json], Awaitable[Json]]) -> Json:
        """Take the request through the gate as its caller. `handle` gives a JSON-RPC reply, as this does."""
        if self.method in POLLS:
            return self.tasks.polled(self.method, self.params, await handle(self.params))
        meta = wire.mapping(self.params.get("_meta"))
        waiting = _unclaimed.get()
        native = waiting.pop() if waiting else None
        token = current.set(self)
        try:
            purpose = wire.purpose(self.method, self.params)
            session = self.session if self.method in wire.DECIDED else None
            with hops.serving(meta, purpose, session=session) as taint, _within(native):
                if self.method not in wire.DECIDED and not hops.in_run():
                    return await handle(self.params)
                call = await self._call()
                if native:
                    call.span = native.span
                    native.span.update_name(purpose)
                reply = await self.tasks.run(call, lambda: handle(self._revealed(call)))
                if native:
                    native.refused = call.refused
                return wire.with_taint(reply, level) if (level := taint()) else reply
        finally:
            current.reset(token)

    async def tool_call(self, kind: type[ServedTool], name: str, arguments: object) -> ServedTool:
        await self.catalog.refresh(name, self.list_tools)
        return self.catalog.call(kind, name, arguments, gate.SERVER_SELF, self._attributes())

    async def _call(self) -> ServedTool | ServedOther:
        if self.method != wire.CALL:
            return wire.other_call(
                ServedOther, self.method, self.params, gate.SERVER_SELF, self._attributes()
            )
        call = await self.tool_call(ServedTool, wire.subject(self.params), self.params.get("arguments"))
        call.answers_with_result = "task" not in self.params
        return call

    def _attributes(self) -> Json:
        headers = getattr(self.http, "headers", {})
        return {
            semconv.REQUEST_ID: str(self.request_id),
            semconv.MCP_PROTOCOL_VERSION: self.version,
            semconv.MCP_SESSION_ID: headers.get("mcp-session-id"),
            semconv.NETWORK_TRANSPORT: "tcp" if self.http is not None else None,
        }

    def _revealed(self, call: gate.Call) -> Json:
        if isinstance(call, gate.ToolCall) and call.secrets:
            return {**self.params, "arguments": call.reveal(self.params.get("arguments"))}
        return self.params


@contextmanager
def note_span(proceed: Proceed) -> Iterator[trace.Span]:
    """Wraps the context manager that opens a server's own span for a request."""
    with proceed() as span:
        native = NativeSpan(span)
        token = _unclaimed.set([native] if span.is_recording() else None)
        try:
            yield span
        finally:
            _unclaimed.reset(token)
            if native.refused:  # by now the library has put it down as an ordinary failure
                span.set_attribute(semconv.ERROR_TYPE, semconv.POLICY_DENIED)


@contextmanager
def _within(native: NativeSpan | None) -> Iterator[None]:
    """As `trace.use_span`, which cannot pass on a frozen error."""
    token = context.attach(trace.set_span_in_context(native.span) if native else context.get_current())
    try:
        yield
    finally:
        context.detach(token)
