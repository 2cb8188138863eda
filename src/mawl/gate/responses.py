"""Takes the current scope along into the parts of a web request that run after its route has returned."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Any, Generic, TypeVar

from opentelemetry import context

from mawl.gate.current import Place, claim, current, leave
from mawl.patching import Wrapper

T = TypeVar("T")
_PLACE = "_mawl_place"


class Body(Generic[T]):
    """A streamed body whose steps run in the place where it was made."""

    def __init__(self, chunks: Iterable[T]) -> None:
        self._place, self._source, self._chunks = Place(), chunks, iter(chunks)

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._place:
            return next(self._chunks)

    def close(self) -> None:
        with self._place:
            getattr(self._source, "close", lambda: None)()


class _AsyncBody(Generic[T]):
    def __init__(self, chunks: AsyncGenerator[T, Any]) -> None:
        self._place, self._chunks = Place(), chunks

    def __aiter__(self) -> AsyncIterator[T]:
        return self

    async def __anext__(self) -> T:
        with self._place:
            return await anext(self._chunks)

    async def aclose(self) -> None:
        with self._place:
            await self._chunks.aclose()


def _carried(body: object) -> object:
    if isinstance(body, AsyncGenerator):
        return _AsyncBody(body)
    return Body(body) if isinstance(body, Generator) else body


def _make_response(wrapped: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
    if current.get():
        args, kwargs = map(_carried, args), {name: _carried(value) for name, value in kwargs.items()}
    wrapped(*args, **kwargs)


def _make_task(wrapped: Callable[..., None], task: object, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    if current.get():
        vars(task)[_PLACE] = Place()


async def _run_task(wrapped: Callable[..., Any], task: object, args: Any, kwargs: Any) -> None:
    with vars(task).pop(_PLACE, nullcontext()):
        await wrapped(*args, **kwargs)


class _Dependency:
    """FastAPI enters a plain dependency on a thread, in a copy of the request's context."""

    def __init__(self, manager: AbstractContextManager[Any]) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return self._open()  # in a frame of its own, which a scope then takes for the owner of its block

    def _open(self) -> Any:
        before, value = current.get(), self._manager.__enter__()
        self.place = nullcontext() if current.get() is before else Place()
        return value

    def __exit__(self, *ending: Any) -> bool | None:
        return self._manager.__exit__(*ending)


@asynccontextmanager
async def _depend(wrapped: Callable[..., Any], _: object, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    dependency = _Dependency(args[0])
    async with wrapped(dependency, *args[1:], **kwargs) as value:
        with dependency.place:
            yield value


def _between_requests(wrapped: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Or uvicorn would start a connection's next request in the context of this one."""
    tokens = claim(None, context.Context()) if current.get() else None
    try:
        return wrapped(*args, **kwargs)
    finally:
        if tokens:
            leave(tokens)


WRAPPERS: dict[str, Wrapper] = {
    "fastapi.dependencies.utils:contextmanager_in_threadpool": _depend,
    "sse_starlette.sse:EventSourceResponse.__init__": _make_response,
    "starlette.background:BackgroundTask.__call__": _run_task,
    "starlette.background:BackgroundTask.__init__": _make_task,
    "starlette.responses:StreamingResponse.__init__": _make_response,
    "uvicorn.protocols.http.flow_control:FlowControl.resume_reading": _between_requests,
    "uvicorn.protocols.http.h11_impl:H11Protocol.on_response_complete": _between_requests,
    "uvicorn.protocols.http.httptools_impl:HttpToolsProtocol.on_response_complete": _between_requests,
    "werkzeug.wrappers.response:Response.__init__": _make_response,
}
