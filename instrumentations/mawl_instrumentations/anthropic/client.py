"""The patches on the client."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx2

from mawl import gate, semconv
from mawl.diagnostics import contained
from mawl.patching import Patcher
from mawl_instrumentations import bodies
from mawl_instrumentations.anthropic import tools
from mawl_instrumentations.anthropic.api import Json, Request

_UNSEEN = {
    "v1/messages/batches": "the model calls in a message batch",
    "v1/sessions": "what a managed agent does at Anthropic",
}


class HttpError(Exception):
    """Recorded, never raised: an error status that middleware has dealt with."""


@dataclass
class _Retries:
    """Holds a call open between one failed attempt and the next."""

    waiting: tuple[Request, gate.Passage] | None = None
    over: bool = False
    standing_in: BaseException | None = None  # a replayed or injected error, which is the whole call's

    def resume(self, call: Request) -> tuple[Request, gate.Passage] | None:
        if self.waiting and (self.waiting[0].name, self.waiting[0].given()) != (call.name, call.given()):
            self.give_up(HttpError())
        waiting, self.waiting = self.waiting, None
        return waiting

    def keep(self, call: Request, passage: gate.Passage, error: BaseException) -> None:
        self.give_up(error)  # middleware may send several at once
        self.waiting = call, passage
        if self.over:
            self.give_up(error)

    def give_up(self, error: BaseException) -> None:
        waiting, self.waiting = self.waiting, None
        if waiting:
            waiting[1].fail(error)


_retries: ContextVar[_Retries | None] = ContextVar("mawl.anthropic.retries", default=None)


def install(patch: Patcher) -> None:
    patch.wrap("anthropic._base_client:SyncAPIClient._request", _request)
    patch.wrap("anthropic._base_client:AsyncAPIClient._request", _request_async)
    patch.wrap("anthropic._base_client:SyncAPIClient._attempt_request", _attempt)
    patch.wrap("anthropic._base_client:AsyncAPIClient._attempt_request", _attempt_async)
    patch.wrap("anthropic._base_client:BaseClient._should_retry_exception", _should_retry)
    tools.install(patch)


def _request(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with _retrying():
        return wrapped(*args, **kwargs)


async def _request_async(
    wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    with _retrying():
        return await wrapped(*args, **kwargs)


def _should_retry(wrapped: Callable[..., Any], _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    retries = _retries.get()
    return (False, None) if retries and args[0] is retries.standing_in else wrapped(*args, **kwargs)


@contextmanager
def _retrying() -> Iterator[None]:
    outer, retries = _retries.get(), _Retries()
    _retries.set(retries)
    try:
        yield
    except BaseException as error:
        retries.give_up(error)
        raise
    finally:
        retries.over = True
        retries.give_up(HttpError())
        _retries.set(outer)  # `reset` would raise if an abandoned coroutine is closed in another context


def _attempt(wrapped: Callable[..., Any], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (call := _model_call(client, *args, **kwargs)) is None:
        return wrapped(*args, **kwargs)
    attempt = _Attempt(call)
    passage = attempt.passage or gate.begin(call)
    with attempt.intercepting(passage):
        found = None if attempt.passage else passage.substitute()
    with attempt.sending(passage):
        sent = _recorded(client, call, args[0], found.result) if found else wrapped(*args, **kwargs)
    attempt.answered(passage, sent[0], asynchronous=False)
    return sent


async def _attempt_async(
    wrapped: Callable[..., Any], client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if (call := _model_call(client, *args, **kwargs)) is None:
        return await wrapped(*args, **kwargs)
    attempt = _Attempt(call)
    passage = attempt.passage or await gate.abegin(call)
    with attempt.intercepting(passage):
        found = None if attempt.passage else await passage.asubstitute()
    with attempt.sending(passage):
        sent = _recorded(client, call, args[0], found.result) if found else await wrapped(*args, **kwargs)
    attempt.answered(passage, sent[0], asynchronous=True)
    return sent


def _model_call(client: Any, options: Any, *, stream: bool = False, **_: Any) -> Request | None:
    path, address = urlsplit(options.url).path.strip("/"), client.base_url
    if options.method.lower() != "post":
        return None
    if path in _UNSEEN:
        gate.unseen(_UNSEEN[path])
    if path != "v1/messages":
        return None
    body = options.json_data if isinstance(options.json_data, dict) else {}
    call = Request(
        str(body.get("model") or "unknown"),
        provider=client._gen_ai_provider_name,
        streamed=stream,
        attributes={
            semconv.SERVER_ADDRESS: address.host,
            semconv.SERVER_PORT: address.port or (443 if address.scheme == "https" else 80),
        },
        body=body,
    )
    for name in call.hosted():
        gate.unseen(f"the {name} tool, which runs at the model's provider", hosted=name)
    if body.get("fallbacks"):
        gate.unseen("the fallback models, which the model's provider turns to by itself")
    return call


class _Attempt:
    """One HTTP request. `passage` is that of the attempt which it repeats, if it repeats one."""

    def __init__(self, call: Request) -> None:
        self._retries = _retries.get() or _Retries(over=True)
        resumed = self._retries.resume(call)
        self._call = resumed[0] if resumed else call
        self.passage = resumed[1] if resumed else None

    @contextmanager
    def intercepting(self, passage: gate.Passage) -> Iterator[None]:
        try:
            with passage.active():
                yield
        except BaseException as error:
            self._retries.standing_in = error
            passage.fail(error)
            raise

    @contextmanager
    def sending(self, passage: gate.Passage) -> Iterator[None]:
        try:
            with passage.active():
                yield
        except BaseException as error:
            self._retries.keep(self._call, passage, error)
            raise

    def answered(self, passage: gate.Passage, response: httpx2.Response, *, asynchronous: bool) -> None:
        if not response.is_success:
            self._retries.keep(self._call, passage, HttpError())
            return
        with contained("following a model's reply"):
            bodies.follow(response, bodies.Reply(self._call, passage), asynchronous=asynchronous)


def _recorded(client: Any, call: Request, options: Any, reply: Json) -> tuple[httpx2.Response, Any]:
    """A recorded reply as an HTTP response, from which the client builds whatever the app asked for."""
    request = client._build_request(options)
    if not call.streamed:
        return httpx2.Response(200, json=reply, request=request), options
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in call.events(reply))
    headers = {"content-type": "text/event-stream"}
    return httpx2.Response(200, text=text, headers=headers, request=request), options
