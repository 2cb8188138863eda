"""`@mawl.agent` and `@mawl.tool`, for code that is built on no framework."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar, cast, overload

import wrapt

from mawl.gate import gated_tools, path, runtime, streams
from mawl.gate.arguments import binder
from mawl.gate.calls import AgentCall, Call, Mode, State, ToolCall
from mawl.gate.control import Position
from mawl.gate.current import current
from mawl.gate.generators import first_step
from mawl.gate.passage import OFF, Passage
from mawl.gate.tool_state import in_arguments
from mawl.patching import signature

F = TypeVar("F", bound=Callable[..., Any])
Arguments = dict[str, Any]
Translator = Callable[[Arguments], Call]
EFFECTS = ("read", "write", "execute", "network", "external")
RISKS = ("low", "medium", "high", "critical")
_DESCRIBE = "_mawl_describe"


@overload
def agent(function: F, /) -> F: ...
@overload
def agent(
    *,
    name: str | None = None,
    description: str | None = None,
    needs: Sequence[str] = (),
    hand_off: bool = False,
) -> Callable[[F], F]: ...
def agent(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    needs: Sequence[str] = (),
    hand_off: bool = False,
) -> F | Callable[[F], F]:
    """Make each call of a function an agent run. Inside another agent, that is a delegation.

    `needs` names the capabilities that its tasks call for; the evaluator holds them against the policy's.
    `hand_off` says that it takes over from its caller, which will do nothing more with its answer. It takes
    the same functions as `tool` does.
    """
    needs = _names(needs)
    mode: Mode | None = "pass_control" if hand_off else None

    def translate(own_name: str, _: object) -> Translator:
        return lambda arguments: _DecoratedAgent(name or own_name, arguments, description, needs, mode)

    return _apply(translate, function)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, name: str | None = None, effects: Iterable[str] | None = None, risk: str | None = None
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    effects: Iterable[str] | None = None,
    risk: str | None = None,
) -> F | Callable[[F], F]:
    """Make each call of a function a tool call. If it is refused, the body does not run: see `PolicyDenied`.

    A policy's manifest for the tool overrides `effects` and `risk`. Arguments are named by the signature, so
    put this below any decorator that adds or reorders them. A function that is also a framework's tool, under
    the same name, is one span and one decision. While mawl is off, this does nothing.

    It takes functions and methods, sync or async, and both kinds of generator. A coroutine or generator is
    decided when it is first driven. A coroutine is a call of whoever awaits it. A generator belongs to the
    scope that it was called in, unless an agent or an inner scope drives it.
    """
    declared = None if effects is None else _names(effects)
    for value, allowed in [*((effect, EFFECTS) for effect in declared or ()), (risk or "low", RISKS)]:
        if value not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(allowed)}")

    def translate(own_name: str, body: object) -> Translator:
        gated_tools.note(name or own_name)

        def describe(arguments: Arguments) -> Call:
            call = _DecoratedTool(name or own_name, arguments, None, None, None, declared, risk)
            call.function = body
            return call

        return describe

    return _apply(translate, function)


@dataclass(slots=True, eq=False)
class _DecoratedTool(ToolCall):
    function: object = None

    def types(self) -> Iterable[object]:
        return (self.function,)

    def state(self) -> Iterable[State]:
        return in_arguments(self.arguments)


class _DecoratedAgent(AgentCall):
    __slots__ = ()

    def given(self) -> object:
        """A lone argument is the task itself, as it is in the frameworks."""
        arguments = cast(Arguments, self.task)
        return next(iter(arguments.values())) if len(arguments) == 1 else arguments


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _apply(translate: Callable[[str, object], Translator], function: F | None) -> F | Callable[[F], F]:
    def decorate(function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return cast(F, type(function)(decorate(cast(F, function.__func__))))
        if not callable(function):
            raise TypeError(
                f"Expected a function, not {function!r}. To give a name, write name={function!r}."
            )
        inner = function.func if isinstance(function, functools.partial) else function
        own_name = getattr(inner, "__name__", type(inner).__name__)
        gated = functools.wraps(function)(_gated(function, translate(own_name, inner)))
        is_generator = inspect.isgeneratorfunction(gated) or inspect.isasyncgenfunction(gated)
        return cast(F, _GeneratorFunction(gated) if is_generator else gated)

    return decorate if function is None else decorate(function)


def _gated(function: Callable[..., Any], translate: Translator) -> Callable[..., Any]:
    """A wrapper of the function's own kind, since frameworks and `inspect` go by that."""
    bind = binder(function)

    def invoke(call: Call, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        if isinstance(call, ToolCall) and call.secrets:
            args, kwargs = call.reveal((args, kwargs))
        return function(*args, **kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if runtime.setup is None:
            return function(*args, **kwargs)
        call = translate(bind(args, kwargs))
        return path.run(call, functools.partial(invoke, call, args, kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        call = translate(bind(args, kwargs))
        return await path.arun(call, functools.partial(invoke, call, args, kwargs))

    def generator(
        *args: Any, _mawl_made_at: Position | None = None, **kwargs: Any
    ) -> Generator[Any, Any, Any]:
        call, at = translate(bind(args, kwargs)), _belongs_at(_mawl_made_at)
        return (yield from streams.stream(call, functools.partial(invoke, call, args, kwargs), at=at))

    async def async_generator(
        *args: Any, _mawl_made_at: Position | None = None, **kwargs: Any
    ) -> AsyncGenerator[Any, Any]:
        call, at = translate(bind(args, kwargs)), _belongs_at(_mawl_made_at)
        source = streams.astream(call, functools.partial(invoke, call, args, kwargs), at=at)
        step = first_step(source)
        while True:  # there is no `yield from` for async generators
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = source.asend((yield item))
            except GeneratorExit:
                await source.aclose()
                raise
            except BaseException as thrown:
                step = source.athrow(thrown)

    kinds: list[tuple[Callable[[object], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, async_generator),
    ]
    call_method = type(function).__call__
    wrapper = next((wrapper for test, wrapper in kinds if test(function) or test(call_method)), plain)
    vars(wrapper)[_DESCRIBE] = lambda args: translate(bind(args, {}))
    return wrapper


class _GeneratorFunction(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Notes where it is called, which a generator function cannot. To `inspect` it still is one."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, _mawl_made_at=Position(), **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__wrapped__.__qualname__

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: object) -> Any:
        return self


def _belongs_at(made_at: Position | None) -> Passage:
    """A generator is a call of the scope that made it, unless an agent or an inner scope drives it."""
    driver = current.get()
    if not (made_at and made_at.action) or (
        driver and (driver.task.agent or made_at.action in driver.lineage())
    ):
        return OFF
    return made_at


def call_for(function: object, args: Sequence[object]) -> Call | None:
    """The call that a decorated function or method would bring to the gate, given these arguments."""
    inner: Any = getattr(function, "__func__", function)
    if (describe := getattr(inner, _DESCRIBE, None)) is None:
        return None
    is_method = next(iter(signature(inner).parameters), None) in ("self", "cls")
    return cast(Call, describe((None, *args) if is_method else tuple(args)))
