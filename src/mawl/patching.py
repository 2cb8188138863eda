"""Wraps other libraries' functions in a way that can be undone, and checks that each is as expected.

A wrapped function is called a seam. A seam that is missing, or whose signature has changed, raises
`SeamError`: it is never passed over, since the calls through it would go unchecked.
"""

from __future__ import annotations

import copy
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet, ref

import wrapt

# wrapt's form: (wrapped, instance, args, kwargs)
Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]
# Takes a `Proceed`, and then those of the seam's own parameters that it needs, by name.
Handler = Callable[..., Any]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_KEYWORD_ONLY = 1 << 30  # a position that no call reaches


class SeamError(Exception):
    """A function that an adapter must wrap is missing or has changed."""


class _Method(wrapt.BoundFunctionWrapper):  # type: ignore[type-arg]
    """A wrapped method, which can be copied and pickled as a plain one can. wrapt's own cannot."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if inspect.ismethod(self.__wrapped__):
            return self.__wrapped__.__reduce_ex__(protocol)
        return pkgutil.resolve_name, (f"{self.__module__}:{self.__qualname__}",)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        if not inspect.ismethod(self.__wrapped__) or isinstance(self.__self__, type):
            return self
        owner = copy.deepcopy(self.__self__, memo)
        return self._self_parent.__get__(owner, type(owner))


class _Wrapper(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """Tells mawl's wrappers from those of other libraries."""

    __bound_function_wrapper__ = _Method


class _OnInstance(partial[Any]):
    """A wrapper that lives in an app's object, which must stay fit for `deepcopy`. wrapt's are not."""

    __wrapped__: Callable[..., Any]


class _Place(NamedTuple):
    """Where a call puts one argument, and its value if the call leaves it out."""

    position: int
    keyword: str
    default: object


class Proceed:
    """An intercepted call that has not been made yet. Call this to make it, with any arguments changed."""

    __slots__ = ("_places", "args", "function", "kwargs")

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        places: Mapping[str, _Place],
    ) -> None:
        self.function, self.args, self.kwargs, self._places = function, args, kwargs, places

    def __call__(self, /, **changes: Any) -> Any:
        if not changes:
            return self.function(*self.args, **self.kwargs)
        args, kwargs = list(self.args), dict(self.kwargs)
        for name, value in changes.items():
            position, keyword, _ = self._places[name]
            if position < len(args):
                args[position] = value
            else:
                kwargs[keyword] = value
        return self.function(*args, **kwargs)


class Patcher:
    """The patches of one hook. `version` is the installed release of its framework, if that is known."""

    def __init__(self, version: str | None = None) -> None:
        self._version = version
        self._on = [True]  # emptied to turn the wrappers off; wrapt can test a list without calling Python
        self._undo: list[Callable[[], object]] = []

    def since(self, version: str) -> bool:
        """Whether the framework is at least this release. One of unknown version is taken for the newest."""
        return self._version is None or release(self._version) >= release(version)

    @staticmethod
    def first(*targets: str) -> str:
        """The first of these targets that exists, for a seam that has moved between releases."""
        for target in targets:
            try:
                _resolve(target)
            except SeamError:
                continue
            return target
        raise SeamError(f"{targets[0]} is missing")

    def intercept(self, target: str, handler: Handler) -> None:
        """Send calls of `package.module:Class.method` to `handler(proceed, ...)`.

        The handler's other parameters name the arguments that it wants, and `self` is the instance. The
        target must have each one that has no default, and must be async if the handler is.
        """
        owner, name, original = _resolve(target)
        _check(target, original, handler)
        self._replace(owner, name, original, _by_name(handler, _parameters(owner, original)))

    def intercept_overrides(self, base: type, name: str, handler: Handler) -> None:
        """As `intercept`, for a method as each subclass has it. `super()` makes no second call."""
        target = f"{base.__module__}:{base.__qualname__}.{name}"
        declared = inspect.getattr_static(base, name, None)
        if declared is None:
            raise SeamError(f"{target} is missing")
        _check(target, declared, handler)
        contract = _parameters(base, declared)
        self._cover(base, name, lambda method: _by_name(handler, _parameters(base, method), contract))

    def intercept_replaced(self, instance: object, base: type, name: str, handler: Handler) -> None:
        """Call this before an object's method is used, for one that `intercept_overrides` cannot know of.

        That is a method assigned to the object, or to its class after the class was made, or one of a class
        that only looks like `base`. If it calls the method that it replaced, both handlers get the call.
        """
        method = inspect.getattr_static(instance, name, None)
        if method is None or type(method) is _Wrapper:
            return
        contract = _parameters(base, inspect.getattr_static(base, name))
        if inspect.isfunction(method) and name not in getattr(instance, "__dict__", ()):
            kind = type(instance)
            self._replace(kind, name, method, _by_name(handler, _parameters(kind, method), contract))
            return
        method = method.__wrapped__ if isinstance(method, _OnInstance) else getattr(instance, name)
        wrapper = _by_name(handler, _parameters(instance, method), contract)

        def call(*args: Any, **kwargs: Any) -> Any:
            return wrapper(method, instance, args, kwargs) if self._on else method(*args, **kwargs)

        vars(instance)[name] = ours = _OnInstance(call)
        ours.__wrapped__ = method

    def intercept_reads(self, kind: Any, name: str, read: Callable[[Any, Any, FrameType], Any]) -> None:
        """Answer each read of an attribute with `read(instance, value, the frame that reads it)`.

        A property would miss a subclass that has a method of that name.
        """

        def get(instance: Any, asked: str) -> Any:
            value = object.__getattribute__(instance, asked)
            return read(instance, value, sys._getframe(1)) if asked == name else value

        kind.__getattribute__ = get
        self.on_undo(lambda: delattr(kind, "__getattribute__"))

    def wrap(self, target: str, wrapper: Wrapper) -> None:
        """Wrap a target in wrapt's form, which leaves its signature unchecked."""
        owner, name, original = _resolve(target)
        self._replace(owner, name, original, wrapper)

    def wrap_overrides(self, base: type, name: str, wrapper: Wrapper) -> None:
        """As `wrap`, for a method as each subclass has it. The base class need not declare it."""
        self._cover(base, name, lambda _: wrapper)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo.append(step)

    def undo(self) -> None:
        self._on.clear()
        while self._undo:
            self._undo.pop()()

    def _cover(self, base: type, name: str, wrapper_for: Callable[[Any], Wrapper]) -> None:
        """Wrap a method in the base class and in each subclass, those defined later too."""
        covered: WeakSet[type] = WeakSet()

        def cover(kind: type) -> None:
            definer = next((found for found in kind.__mro__ if name in vars(found)), None)
            if definer and kind not in covered and (definer is kind or not issubclass(definer, base)):
                wrapper = wrapper_for(vars(definer)[name])

                def outermost(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
                    own = type(instance)
                    if kind is own or kind is next(filter(covered.__contains__, own.__mro__), None):
                        return wrapper(wrapped, instance, args, kwargs)
                    return wrapped(*args, **kwargs)

                covered.add(kind)
                self._replace(kind, name, vars(definer)[name], outermost)
            subclasses: list[type] = kind.__subclasses__()
            for subclass in subclasses:
                cover(subclass)

        def inherit(kind: Any, /, **options: Any) -> None:
            super(base, kind).__init_subclass__(**options)  # type: ignore[arg-type]

        def defined(wrapped: Callable[..., Any], kind: type, args: Any, kwargs: Any) -> None:
            wrapped(*args, **kwargs)
            cover(kind)

        hook = vars(base).get("__init_subclass__", classmethod(inherit))
        self._replace(base, "__init_subclass__", hook, defined)
        cover(base)

    def _replace(self, owner: Any, name: str, original: Any, wrapper: Wrapper) -> None:
        inherited = name not in vars(owner)
        ours = _Wrapper(original, wrapper, enabled=self._on)  # type: ignore[arg-type]
        setattr(owner, name, ours)

        def restore() -> None:
            # If another library has wrapped ours since, ours stays where it is and does nothing.
            place, found = owner_ref(), ours_ref()
            if place is not None and found is not None and vars(place).get(name) is found:
                delattr(place, name) if inherited else setattr(place, name, found.__wrapped__)

        def forget(_: object) -> None:
            if restore in self._undo:  # it uses no global, since those are gone when the interpreter exits
                self._undo.remove(restore)

        # Weakly, since an app may define a subclass for each request, as Temporal's sandbox does.
        owner_ref, ours_ref = ref(owner, forget), ref(ours)
        self.on_undo(restore)


def release(version: str) -> tuple[int, ...]:
    """A version's numbers, for comparing. A pre-release counts as the release that it leads to."""
    numbers = re.match(r"[\d.]*", version)
    return (*map(int, re.findall(r"\d+", numbers[0] if numbers else "")), 0, 0, 0)[:4]


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`. From Python 3.14 that evaluates annotations, which may fail."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def _resolve(target: str) -> tuple[Any, str, Any]:
    module, _, path = target.partition(":")
    try:
        owner, name, original = wrapt.resolve_path(importlib.import_module(module), path)
    except (ImportError, AttributeError) as error:
        raise SeamError(f"{target} is missing") from error
    return owner, name, original


def _function(method: Any) -> Any:
    return method.__func__ if isinstance(method, staticmethod | classmethod) else method


def _parameters(owner: Any, original: Any) -> dict[str, _Place]:
    """The place of each named parameter. As in wrapt, the instance is not among a method's arguments."""
    function = _function(original)
    declared = list(signature(function).parameters.values()) if callable(function) else []
    is_method = isinstance(owner, type) and not isinstance(original, staticmethod)
    return {
        parameter.name: _Place(
            position if parameter.kind in _POSITIONAL else _BY_KEYWORD_ONLY,
            parameter.name,
            None if parameter.default is Parameter.empty else parameter.default,
        )
        for position, parameter in enumerate(declared[is_method:])
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    }


def _wanted(handler: Handler) -> list[Parameter]:
    return list(signature(handler).parameters.values())[1:]


def _check(target: str, original: Any, handler: Handler) -> None:
    function = _function(original)
    if not callable(function):
        raise SeamError(f"{target} is not a function")
    declared = signature(function).parameters
    for wanted in _wanted(handler):
        if wanted.default is Parameter.empty and wanted.name not in ("self", *declared):
            raise SeamError(f"{target} has no parameter {wanted.name!r}")
    for is_kind, kind in (
        (inspect.iscoroutinefunction, "a coroutine function"),
        (inspect.isasyncgenfunction, "an async generator"),
    ):
        if is_kind(handler) and not is_kind(inspect.unwrap(function, stop=is_kind)):
            raise SeamError(f"{target} is not {kind}")


def _by_name(
    handler: Handler, declared: Mapping[str, _Place], contract: Mapping[str, _Place] | None = None
) -> Wrapper:
    """A wrapper that finds the handler's arguments in a call, whether given by position or by keyword.

    An override may have renamed a parameter, or take `*args`. Then its place in the base's `contract` holds.
    """
    places = dict(declared)
    by_position = {own.position: own for own in declared.values() if own.position != _BY_KEYWORD_ONLY}
    for name, place in (contract or {}).items():
        own = by_position.get(place.position, place)
        is_another = own is not place and own.keyword in (contract or ())
        places.setdefault(name, place._replace(position=_BY_KEYWORD_ONLY) if is_another else own)
    wanted = _wanted(handler)
    wants_self = any(parameter.name == "self" for parameter in wanted)
    for parameter in wanted:
        places.setdefault(parameter.name, _Place(_BY_KEYWORD_ONLY, parameter.name, parameter.default))
    lookups = [(parameter.name, *places[parameter.name]) for parameter in wanted if parameter.name != "self"]

    def wrapper(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        given = {"self": instance} if wants_self else {}
        for name, position, keyword, default in lookups:
            given[name] = args[position] if position < len(args) else kwargs.get(keyword, default)
        return handler(Proceed(wrapped, args, kwargs, places), **given)

    return wrapper
