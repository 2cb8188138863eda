"""The client's side of a request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from pydantic import RootModel

from mawl import gate, semconv
from mawl.gate import hops
from mawl_instrumentations.mcp import wire
from mawl_instrumentations.mcp.addresses import Address
from mawl_instrumentations.mcp.catalog import Catalog
from mawl_instrumentations.mcp.tasks import Tasks
from mawl_instrumentations.mcp.wire import Json

Exchange = Callable[[Json], Awaitable[Json]]
Call = wire.ToolRequest | wire.OtherRequest


@dataclass
class JsonLink:
    """What is known of the server behind one session. The proxy uses it with no SDK session."""

    address: Address
    _: KW_ONLY
    version: str | None = None
    catalog: Catalog = field(default_factory=Catalog)
    tasks: Tasks = field(default_factory=Tasks)

    def call(self, method: str, params: Json, attributes: Json | None = None) -> Call:
        server = self.address.text
        known = {**self.address.attributes, semconv.MCP_PROTOCOL_VERSION: self.version, **(attributes or {})}
        if method != wire.CALL:
            return wire.other_call(wire.OtherRequest, method, params, server, known)
        call = self.catalog.call(
            wire.ToolRequest, wire.subject(params), params.get("arguments"), server, known
        )
        call.answers_with_result = "task" not in params  # its caller can read only a task or an error
        return call

    async def run(self, call: Call, params: Json, exchange: Exchange, *, propagate: bool = True) -> Json:
        """Take a call through the gate. Like `exchange`, this returns a JSON-RPC reply.

        With `propagate`, the request carries the trace and the chain of agents in `_meta`.
        """

        async def proceed() -> Json:
            meta, sent = wire.mapping(params.get("_meta")), dict(params)
            if isinstance(call, gate.ToolCall) and "arguments" in params:
                sent["arguments"] = call.reveal(params["arguments"])
            if not propagate:
                return _heed_taint(await exchange(sent))
            purpose = wire.purpose(wire.CALL if isinstance(call, gate.ToolCall) else call.name, params)
            with hops.sending(meta, purpose, self.address.text, nearby=self.address.nearby) as entries:
                return _heed_taint(await exchange({**sent, "_meta": meta | entries}))

        with gate.off_this_disk() if self.address.is_remote else nullcontext():
            return await self.tasks.run(call, proceed)


@dataclass
class Link(JsonLink):
    """For an SDK's session, which gives a request's result or raises its error."""

    error_class: type[Exception]
    make_error: Callable[[Json], Exception]
    read_error: Callable[[Any], Json] = lambda error: wire.dump(error.error)

    async def request(self, method: str, params: Json, send: Exchange) -> Json:
        """Take a request through the gate. Like `send`, this returns its result or raises its error."""
        return await self._exchange(send, partial(self.run, self.call(method, params), params))

    async def poll(self, method: str, params: Json, send: Exchange) -> Json:
        """Ask after a task. It needs no decision, and what it brings is checked as its call's result."""

        async def through(exchange: Exchange) -> Json:
            return self.tasks.polled(method, params, await exchange(params))

        return await self._exchange(send, through)

    async def _exchange(self, send: Exchange, through: Callable[[Exchange], Awaitable[Json]]) -> Json:
        """`through` works on JSON-RPC replies, where the SDK gives a result or raises an error."""
        raised: list[Any] = []

        async def exchange(params: Json) -> Json:
            try:
                return {"result": await send(params)}
            except self.error_class as error:
                raised.append(error)
                return {"error": self.read_error(error)}

        try:
            reply = await through(exchange)
            if "result" in reply:
                return wire.mapping(reply["result"])
            unchanged = raised and self.read_error(raised[0]) == reply["error"]
            raise raised[0] if unchanged else self.make_error(reply["error"])
        finally:
            raised.clear()  # the error's traceback leads back to this list


class Unparsed:
    """A result type for `send_request` that leaves the result as it came."""

    @staticmethod
    def model_validate(result: Json, **_: object) -> Json:
        return result


def with_params(request: Any, params: Json) -> Any:
    if isinstance(request, RootModel):  # 1.x wraps each request in a union of them all
        return request.model_copy(update={"root": with_params(request.root, params)})
    return type(request).model_validate({**wire.dump(request), "params": params})


def _heed_taint(reply: Json) -> Json:
    """Act on an instrumented server's note, and take it out: the app gets what the handler gave."""
    kind, place = ("result", "_meta") if "result" in reply else ("error", "data")
    notes = wire.mapping(reply[kind].get(place))
    if wire.TAINT not in notes:
        return reply
    hops.take_taint(notes.pop(wire.TAINT))
    rest = {key: value for key, value in reply[kind].items() if key != place}
    return {kind: rest | ({place: notes} if notes else {})}
