"""What the `openai` and `anthropic` clients share: one generator makes both, around one `request` method."""

from __future__ import annotations

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import pydantic

from mawl import gate, semconv
from mawl.gate import Attributes, error_type
from mawl.patching import Patcher, Proceed
from mawl_instrumentations import aws_events, bodies

Json = dict[str, Any]


@dataclass(slots=True, eq=False, kw_only=True)
class Request(gate.ModelCall, ABC):
    """Its result is the client's own object, or the same as plain data if it was streamed or left raw."""

    options: Any  # the client's, from which it builds the request
    body: Json
    aws_framed: bool = False  # its stream is not server-sent events
    unparsed: str | None = None  # the type of the error with which `parse` turned the reply down

    def read(self, result: Any) -> gate.Outcome:
        outcome = self.translate(result)
        outcome.error = outcome.error or self.unparsed
        return outcome

    def dump(self, result: Any) -> Any:
        if isinstance(result, pydantic.BaseModel):
            return result.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
        return result

    def tool_choice(self) -> object:
        return self.body.get("tool_choice")

    def switch(self, model: str) -> bool:
        self.send("model", model)
        return True

    def send(self, key: str, value: object) -> None:
        """Change the request and its retries. The client has copied what the app gave."""
        self.body[key] = self.options.json_data[key] = value
        if key in (self.options.extra_json or ()):
            self.options.extra_json[key] = value

    def response(self, client: Any, reply: Json) -> Any:
        """A recorded reply as an HTTP response, from which the client builds whatever the app asked for."""
        request = client._build_request(self.options)
        http = sys.modules[type(request).__module__.partition(".")[0]]  # httpx or httpx2
        if not self.streamed:
            return http.Response(200, json=reply, request=request)
        if self.aws_framed:
            content = b"".join(map(aws_events.chunk, self.events(reply)))
            headers = {"content-type": aws_events.CONTENT_TYPE}
            return http.Response(200, content=content, headers=headers, request=request)
        text = "".join(map(self.frame, self.events(reply)))
        return http.Response(200, text=text, headers={"content-type": "text/event-stream"}, request=request)

    def skim(self, reply: Json, event: Json) -> bool:
        """As `fold`, where a framework records the reply and only its model and usage are wanted."""
        return self.fold(reply, event)

    @abstractmethod
    def translate(self, result: Any) -> gate.Outcome: ...

    @abstractmethod
    def fold(self, reply: Json, event: Json) -> bool:
        """Add a stream's event to the reply so far, and say whether the reply is now whole."""

    @abstractmethod
    def events(self, reply: Json) -> Iterator[Json]:
        """A stream that folds to this reply."""

    @abstractmethod
    def frame(self, event: Json) -> str:
        """An event as the provider sends it."""


# Given the client, its request options and whether it streams. None if the request asks no model.
Recognizer = Callable[[Any, Any, bool], Request | None]


def intercept_requests(patch: Patcher, package: str, model_call: Recognizer) -> None:
    """Decide each request once, outside the client's retries."""

    def request(
        proceed: Proceed, self: Any, cast_to: Any, options: Any, stream: bool, stream_cls: Any
    ) -> Any:
        if (call := model_call(self, options, stream)) is None:
            return proceed()
        with _Exchange(call, gate.begin(call)) as exchange:
            found = exchange.passage.substitute()
            result = _rebuilt(self, call, found.result, cast_to, stream_cls) if found else proceed()
        if (response := _http_response(result)) is None:
            return exchange.passage.finish(result)
        bodies.follow(response, call, exchange.passage)
        return result

    async def request_async(
        proceed: Proceed, self: Any, cast_to: Any, options: Any, stream: bool, stream_cls: Any
    ) -> Any:
        if (call := model_call(self, options, stream)) is None:
            return await proceed()
        with _Exchange(call, await gate.abegin(call)) as exchange:
            found = await exchange.passage.asubstitute()
            result = _rebuilt(self, call, found.result, cast_to, stream_cls) if found else proceed()
            if inspect.isawaitable(result):  # the earliest async clients build a result synchronously
                result = await result
        if (response := _http_response(result)) is None:
            return await exchange.passage.afinish(result)
        await bodies.afollow(response, call, exchange.passage)
        return result

    patch.intercept(f"{package}._base_client:SyncAPIClient.request", request)
    patch.intercept(f"{package}._base_client:AsyncAPIClient.request", request_async)


def posted_to(options: Any) -> str | None:
    """The path of a POST request, below the client's base URL."""
    return str(urlsplit(options.url).path).strip("/") if options.method.lower() == "post" else None


def body_of(options: Any, *, model_in_url: bool) -> Json:
    """What is sent, `extra_body` included. A model that moves into the URL is taken before that is merged."""
    own, extra = (p if isinstance(p, Mapping) else {} for p in (options.json_data, options.extra_json))
    return {**own, **extra, **({"model": own["model"]} if model_in_url and "model" in own else {})}


def server_of(client: Any) -> Attributes:
    address = client.base_url
    port = address.port or (443 if address.scheme == "https" else 80)
    return {semconv.SERVER_ADDRESS: address.host, semconv.SERVER_PORT: port}


def own_error(package: Any, error: Exception, status: int | None) -> Exception:
    """What a client raises, once its retries are spent, for an HTTP status or for no reply."""
    http = http_library(package)
    request = http.Request("POST", "/")
    own: Exception = package.APIConnectionError(message=str(error), request=request)
    if status:
        kind = package.PermissionDeniedError if status == 403 else package.InternalServerError
        own = kind(str(error), response=http.Response(status, request=request), body=None)
    elif isinstance(error, TimeoutError):
        own = package.APITimeoutError(request)
    return own


def http_library(package: Any) -> Any:
    """httpx or httpx2, whichever this release of a client is built on."""
    return getattr(package._base_client, "httpx2", None) or package._base_client.httpx


def _rebuilt(client: Any, call: Request, reply: Json, cast_to: Any, stream_cls: Any) -> Any:
    return client._process_response(
        cast_to=cast_to,
        options=call.options,
        response=call.response(client, reply),
        stream=call.streamed,
        stream_cls=stream_cls,
    )


class _Exchange:
    """A request that the gate has let through. It is the current call inside the `with` block."""

    def __init__(self, call: Request, passage: gate.Passage) -> None:
        self._call, self.passage = call, passage
        # `parse` raises if a reply does not fit its type, and that reply has been paid for all the same.
        self._replies: list[Any] = []
        if callable(parser := call.options.post_parser):
            call.options.post_parser = partial(_keeping, self._replies, parser)

    def __enter__(self) -> _Exchange:
        self._tokens = self.passage.activate()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.passage.deactivate(self._tokens)
        if error is not None:
            if self._replies:
                self._call.unparsed = error_type(error)
                self.passage.finish(self._replies[0])
            self.passage.fail(error)


def _http_response(result: Any) -> Any:
    """A raw response has an `http_response`, and a stream a `response`."""
    response = getattr(result, "http_response", None) or getattr(result, "response", result)
    return response if hasattr(response, "iter_bytes") else None


def _keeping(replies: list[Any], parser: Callable[[Any], Any], reply: Any) -> Any:
    replies.append(reply)
    return parser(reply)
