"""The client's side of a request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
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


@dataclass
class Link:
    """What is known of the server behind one session."""

    address: Address
    error_class: type[Exception]
    make_error: Callable[[Json], Exception]
    read_error: Callable[[Any], Json] = lambda error: wire.dump(error.error)
    version: str | None = None
    catalog: Catalog = field(default_factory=Catalog)
    tasks: Tasks = field(default_factory=Tasks)

    async def request(self, method: str, params: Json, send: Exchange) -> Json:
        """Take a request through the gate. Like `send`, this returns its result or raises its error."""
        call = self._call(method, params)

        async def proceed(exchange: Exchange) -> Json:
            meta, sent = wire.mapping(params.get("_meta")), dict(params)
            if isinstance(call, gate.ToolCall) and "arguments" in params:
                sent["arguments"] = call.reveal(params["arguments"])
            purpose = wire.purpose(method, params)
            with hops.sending(meta, purpose, self.address.text, nearby=self.address.nearby) as entries:
                return _heed_taint(await exchange({**sent, "_meta": meta | entries}))

        with gate.off_this_disk() if self.address.is_remote else nullcontext():
            return await self._exchange(
                send, lambda exchange: self.tasks.run(call, lambda: proceed(exchange))
            )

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

    def _call(self, method: str, params: Json) -> wire.ToolRequest | wire.OtherRequest:
        server = self.address.text
        attributes = {**self.address.attributes, semconv.MCP_PROTOCOL_VERSION: self.version}
        if method != wire.CALL:
            return wire.other_call(wire.OtherRequest, method, params, server, attributes)
        name, arguments = wire.subject(params), params.get("arguments")
        call = self.catalog.call(wire.ToolRequest, name, arguments, server, attributes)
        call.answers_with_result = "task" not in params  # its caller can read only a task or an error
        return call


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
