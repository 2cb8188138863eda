"""The patches on LiteLLM's functions, and on what tries other models for them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pkgutil import resolve_name
from typing import Any

import litellm
import wrapt

from mawl import gate
from mawl.gate import PolicyDenied, field
from mawl.patching import Patcher, Proceed, SeamError, Wrapper, signature
from mawl_instrumentations.clients import Json
from mawl_instrumentations.litellm.calls import Completion, Embedding, Request, describe, model_and_provider
from mawl_instrumentations.replies import AsyncStream, Replayed, SyncStream, sending

_UNSEEN = {"responses": "litellm.responses", "anthropic_messages": "litellm.anthropic_messages"}
_PUBLIC = {
    "litellm:responses": "responses",
    "litellm:aresponses": "responses",
    "litellm:anthropic_messages": "anthropic_messages",
    "litellm.anthropic_interface.messages:create": "anthropic_messages",
    "litellm.anthropic_interface.messages:acreate": "anthropic_messages",
}


class _Final(BaseException):
    """Carries a denial past LiteLLM's retries, fallbacks and cooldowns, which catch every `Exception`."""


_falling_back: ContextVar[list[bool]] = ContextVar("mawl.litellm.falling_back")
_dispatching: ContextVar[bool] = ContextVar("mawl.litellm.dispatching", default=False)


@gate.contextmanager
def _fallbacks() -> Iterator[None]:
    """A block in which LiteLLM may try several models. A denial ends it at once."""
    outer, is_open = _falling_back.get([]), [True]  # a task that is started inside may outlive the block
    _falling_back.set(is_open)
    try:
        yield
    except _Final as final:
        if outer:
            raise
        raise final.args[0] from None
    finally:
        is_open.clear()
        _falling_back.set(outer)


@gate.contextmanager
def _deciding() -> Iterator[None]:
    try:
        yield
    except PolicyDenied as denied:
        if _falling_back.get([]):
            raise _Final(denied) from None
        raise


def _falls_back(kind: type[Request], asked: Json) -> bool:
    """It then calls itself for each model, and those are the calls."""
    return (
        kind is Completion
        and bool(asked.get("fallbacks") or litellm.model_fallbacks)
        and not _falling_back.get([])
    )


def _call(kind: type[Request], names: list[str], wrapped: Any, _: Any, args: Any, kwargs: Json) -> Any:
    if _dispatching.get() and (kwargs.get("acompletion") or kwargs.get("aembedding")):
        return wrapped(*args, **kwargs)  # the async function has decided it, and sends it through this one
    asked = dict(zip(names, args, strict=False), **kwargs)
    if _falls_back(kind, asked):
        with _fallbacks():
            return wrapped(*args, **kwargs)
    with _deciding():
        passage = gate.begin(call := describe(kind, asked))
    with _deciding(), sending(passage):
        if found := passage.substitute():
            return _recorded(call, passage, found.result)
        if routed := call.sent_as():
            gate.begin(routed).finish()
        result = _send(wrapped, names, args, kwargs, call)
    if inspect.iscoroutine(result):  # for `atext_completion`
        return _later(passage, result)
    with _deciding():
        return _followed(passage, result) or passage.finish(result)


async def _call_async(
    kind: type[Request], names: list[str], wrapped: Any, _: Any, args: Any, kwargs: Json
) -> Any:
    asked = dict(zip(names, args, strict=False), **kwargs)
    if _falls_back(kind, asked):
        with _fallbacks():
            return await wrapped(*args, **kwargs)
    with _deciding():
        passage = await gate.abegin(call := describe(kind, asked))
    with _deciding(), sending(passage):
        if found := await passage.asubstitute():
            return _recorded(call, passage, found.result)
        if routed := call.sent_as():
            (await gate.abegin(routed)).finish()
        outer = _dispatching.get()
        _dispatching.set(True)
        try:
            result = await _send(wrapped, names, args, kwargs, call)
        finally:
            _dispatching.set(outer)  # `reset` would raise if an abandoned coroutine is closed elsewhere
    with _deciding():
        return _followed(passage, result) or await passage.afinish(result)


def _send(function: Any, names: list[str], args: Any, kwargs: Json, call: Request) -> Any:
    """With the arguments in their places, as an interceptor may have changed them."""
    placed = [call.asked[name] for name in names[: len(args)]]
    return function(*placed, *args[len(names) :], **{name: call.asked[name] for name in kwargs})


async def _later(passage: gate.Passage, work: Awaitable[Any]) -> Any:
    with sending(passage):
        result = await work
    return _followed(passage, result) or await passage.afinish(result)


class _Stream(SyncStream, AsyncStream):
    """LiteLLM's streams can be read in either way."""


class _Recorded(Replayed, litellm.CustomStreamWrapper):  # type: ignore[misc]
    """Frameworks and LiteLLM itself tell a stream by its class."""

    def __init__(self, call: Completion, result: Any) -> None:
        litellm.CustomStreamWrapper.__init__(self, None, call.name, call.asked.get("litellm_logging_obj"))
        super().__init__(call.chunks(result))


def _recorded(call: Request, passage: gate.Passage, result: Any) -> Any:
    if call.streamed and isinstance(call, Completion):
        return _Stream(_Recorded(call, result), passage, lambda _: False, lambda: result)
    return passage.finish(result)


def _followed(passage: gate.Passage, result: Any) -> _Stream | None:
    if isinstance(result, litellm.CustomStreamWrapper):
        return _Stream(result, passage, lambda _: False, partial(_put_together, result.chunks))
    return None


def _put_together(chunks: list[Any]) -> Any:
    """From the stream's own list, since the chunks that the app gets have had their usage taken off."""
    reply = litellm.stream_chunk_builder(list(chunks))
    counts = (field(c, "usage") or field(c, "_hidden_params", "usage") for c in chunks)
    if reply and not any(field(used, "prompt_tokens") for used in counts):
        reply.usage = litellm.Usage()  # LiteLLM has counted by itself, and without the prompt
    return reply


def _route(proceed: Proceed) -> Any:
    with _fallbacks():
        result = proceed()
    return _route_later(result) if inspect.iscoroutine(result) else result


async def _route_later(work: Awaitable[Any]) -> Any:
    with _fallbacks():
        return await work


class _Cached(gate.ModelCall):
    """A framework would charge the usage of the reply that the cache has kept."""

    layer = "litellm.cache"

    def billed(self, result: Any) -> gate.Usage:
        return gate.Usage(0, 0)


def _cached(asked: Json, found: Any) -> _Cached | None:
    joins = found is not None and "messages" in asked and gate.in_model_call()
    return _Cached(str(asked.get("model"))) if joins else None


def _look_up(proceed: Proceed) -> Any:
    if call := _cached(proceed.kwargs, found := proceed()):
        gate.begin(call).finish()
    return found


async def _look_up_async(proceed: Proceed) -> Any:
    if call := _cached(proceed.kwargs, found := await proceed()):
        (await gate.abegin(call)).finish()
    return found


def _warn(what: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if not gate.in_model_call():
        asked = dict(zip(signature(wrapped).parameters, args, strict=False), **kwargs)
        gate.unseen(what, models={str(asked.get("model")), model_and_provider(asked)[0]})
    return wrapped(*args, **kwargs)


def _decorated(function: Any) -> Any:
    """The cell in which LiteLLM's `client` decorator holds a function, or None."""
    while function is not None:
        names = getattr(getattr(function, "__code__", None), "co_freevars", ())
        if "original_function" in names:
            return function.__closure__[names.index("original_function")]
        function = getattr(function, "__wrapped__", None)
    return None


def _replace(patch: Patcher, cell: Any, wrapper: Wrapper) -> None:
    original = cell.cell_contents
    cell.cell_contents = wrapt.FunctionWrapper(original, wrapper)
    patch.on_undo(partial(setattr, cell, "cell_contents", original))


def _check_routes() -> None:
    """Later releases can send a call through native code, which would not reach these functions."""
    catalog = sys.modules.get("litellm.rust_bridge.catalog")
    if catalog and hasattr(catalog, "rust_might_handle"):
        for route in catalog.Route.CHAT_COMPLETIONS, catalog.Route.EMBEDDINGS:
            if catalog.rust_might_handle(route, catalog.RULES):
                raise SeamError(f"it may send {route.value} through its Rust core")


def install(patch: Patcher) -> None:
    _check_routes()
    seams: list[tuple[str, Callable[..., Any], type[Request], str]] = [
        ("completion", _call, Completion, "completion"),
        ("acompletion", _call_async, Completion, "acompletion"),
        ("embedding", _call, Embedding, "embedding"),
        ("aembedding", _call_async, Embedding, "embedding"),  # it takes `*args`, and passes them on
    ]
    for name, wrapper, kind, declared in seams:
        if (cell := _decorated(getattr(litellm.main, name, None))) is None:
            raise SeamError(f"litellm.main:{name} is not decorated as expected")
        parameters = signature(getattr(litellm.main, declared)).parameters.values()
        names = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        _replace(patch, cell, partial(wrapper, kind, names))
    _cover(patch, litellm.Router)
    patch.intercept("litellm:Cache.get_cache", _look_up)
    patch.intercept("litellm:Cache.async_get_cache", _look_up_async)
    for name, what in _UNSEEN.items():
        if cell := _decorated(getattr(litellm, name, None)):
            _replace(patch, cell, partial(_warn, what))
    # Later releases may send these through native code, which only their public names lead to.
    for target, what in _PUBLIC.items():
        with suppress(ImportError, AttributeError):  # an early release has none
            if callable(resolve_name(target)):
                patch.wrap(target, partial(_warn, _UNSEEN[what]))


def install_for_router_core(patch: Patcher) -> None:
    """In later releases a `Router` has no methods of its own, and passes each call to this class."""
    _cover(patch, sys.modules["litellm.router_rust.core"].RustCore)


def _cover(patch: Patcher, router: type) -> None:
    for name in vars(router).keys() & {"completion", "acompletion", "embedding", "aembedding"}:
        patch.intercept(f"{router.__module__}:{router.__name__}.{name}", _route)
