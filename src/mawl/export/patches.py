"""Replaces functions with plain wrappers, which unlike `mawl.patching`'s proxies can be pickled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[object, str, Function, Function]] = []

    def wrap(self, owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
        original = getattr(owner, name)
        wrapper = wrap(original)
        setattr(owner, name, wrapper)
        self._made.append((owner, name, original, wrapper))

    def undo(self) -> None:
        """A wrapper that someone has since wrapped stays where it is, so it must be harmless."""
        while self._made:
            owner, name, original, wrapper = self._made.pop()
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)
