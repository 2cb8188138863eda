"""Wrapping other libraries' functions in a way that can be undone."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import wrapt

# wrapt's form: (wrapped, instance, args, kwargs)
Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]


class Patcher:
    def __init__(self) -> None:
        self._on = True
        self._undo: list[Callable[[], object]] = []

    def wrap(self, target: str, wrapper: Wrapper) -> None:
        """Wrap `package.module:Class.method`. A target that is not there raises: it is never passed over."""
        module, _, path = target.partition(":")
        owner, name, original = wrapt.resolve_path(importlib.import_module(module), path)
        self._replace(owner, name, original, wrapper)

    def wrap_overrides(self, base: type, name: str, wrapper: Wrapper) -> None:
        """Wrap a method as each subclass has it, those defined later too. `super()` makes no second call."""
        covered: WeakSet[type] = WeakSet()

        def cover(kind: type) -> None:
            def outermost(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
                first = next((found for found in type(instance).__mro__ if found in covered), None)
                return wrapper(wrapped, instance, args, kwargs) if first is kind else wrapped(*args, **kwargs)

            definer = next((found for found in kind.__mro__ if name in vars(found)), None)
            if definer and kind not in covered and (definer is kind or not issubclass(definer, base)):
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
        ours = wrapt.FunctionWrapper(original, wrapper, enabled=lambda: self._on)
        setattr(owner, name, ours)

        def restore() -> None:
            # If another library has wrapped ours since, ours stays where it is and does nothing.
            if vars(owner).get(name) is ours:
                delattr(owner, name) if inherited else setattr(owner, name, original)

        self.on_undo(restore)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo.append(step)

    def undo(self) -> None:
        self._on = False
        while self._undo:
            self._undo.pop()()
