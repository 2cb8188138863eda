"""Wrapping other libraries' functions in a way that can be undone."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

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
