"""Decides each HTTP attempt, below the app's middleware, and makes the client's retries one call."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations import bodies
from mawl_instrumentations.clients import Recognizer, Request


class HttpError(Exception):
    """Recorded, never raised: an error status that middleware has dealt with."""


class _Retries:
    """Holds a call open between one failed attempt and the next, inside its `with` block."""

    def __init__(self) -> None:
        self._waiting: tuple[Request, gate.Passage] | None = None
        self._open = False
        self.standing_in: BaseException | None = None  # a replayed or injected error: the whole call's

    def __enter__(self) -> None:
        self._open, self._outer = True, _retries.get()
        _retries.set(self)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._open, self.standing_in = False, None
        self._give_up(HttpError() if error is None else error)
        _retries.set(self._outer)  # `reset` would raise if an abandoned coroutine is closed elsewhere

    def resume(self, call: Request) -> tuple[Request, gate.Passage] | None:
        if self._waiting and (self._waiting[0].name, self._waiting[0].given()) != (call.name, call.given()):
            self._give_up(HttpError())
        waiting, self._waiting = self._waiting, None
        return waiting

    def keep(self, call: Request, passage: gate.Passage, error: BaseException) -> None:
        self._give_up(error)  # middleware may send several at once
        self._waiting = call, passage
        if not self._open:
            self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        waiting, self._waiting = self._waiting, None
        if waiting:
            waiting[1].fail(error)


_retries: ContextVar[_Retries | None] = ContextVar("mawl.anthropic.retries", default=None)


class _Attempt:
    """One HTTP request, which is the current call inside the `with` block."""

    def __init__(self, retries: _Retries, call: Request, passage: gate.Passage) -> None:
        self._retries, self.call, self.passage = retries, call, passage
        self._sent = False

    def __enter__(self) -> _Attempt:
        self._tokens = self.passage.activate()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.passage.deactivate(self._tokens)
        if error is None:
            return
        if self._sent:
            self._retries.keep(self.call, self.passage, error)
        else:
            self._retries.standing_in = error
            self.passage.fail(error)

    def send(self, proceed: Proceed) -> Any:
        self._sent = True
        return proceed()

    def has_failed(self, response: Any) -> bool:
        if not response.is_success:
            self._retries.keep(self.call, self.passage, HttpError())
        return not response.is_success


def install(patch: Patcher, model_call: Recognizer) -> None:
    def attempt(proceed: Proceed, self: Any, options: Any, stream: bool) -> Any:
        if (call := model_call(self, options, stream)) is None:
            return proceed()
        retries = _retries.get() or _Retries()
        resumed = retries.resume(call)
        with _Attempt(retries, *(resumed or (call, gate.begin(call)))) as this:
            found = None if resumed else this.passage.substitute()
            sent = (call.response(self, found.result), options) if found else this.send(proceed)
        if not this.has_failed(sent[0]):
            bodies.follow(sent[0], this.call, this.passage)
        return sent

    async def attempt_async(proceed: Proceed, self: Any, options: Any, stream: bool) -> Any:
        if (call := model_call(self, options, stream)) is None:
            return await proceed()
        retries = _retries.get() or _Retries()
        resumed = retries.resume(call)
        with _Attempt(retries, *(resumed or (call, await gate.abegin(call)))) as this:
            found = None if resumed else await this.passage.asubstitute()
            sent = (call.response(self, found.result), options) if found else await this.send(proceed)
        if not this.has_failed(sent[0]):
            await bodies.afollow(sent[0], this.call, this.passage)
        return sent

    patch.intercept("anthropic._base_client:SyncAPIClient.request", _request)
    patch.intercept("anthropic._base_client:AsyncAPIClient.request", _request_async)
    patch.intercept("anthropic._base_client:SyncAPIClient._attempt_request", attempt)
    patch.intercept("anthropic._base_client:AsyncAPIClient._attempt_request", attempt_async)
    patch.intercept("anthropic._base_client:BaseClient._should_retry_exception", _should_retry)


def _request(proceed: Proceed) -> Any:
    with _Retries():
        return proceed()


async def _request_async(proceed: Proceed) -> Any:
    with _Retries():
        return await proceed()


def _should_retry(proceed: Proceed, err: BaseException) -> Any:
    retries = _retries.get()
    return (False, None) if retries and err is retries.standing_in else proceed()
