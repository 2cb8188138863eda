"""What adapters share when they show a replay a tool's code and state."""

from __future__ import annotations

from collections.abc import Iterator
from types import MethodType
from typing import TypeVar

from mawl import gate

C = TypeVar("C", bound=gate.Call)


def overrides(tool: object, package: str, *names: str) -> Iterator[object]:
    """Those of these methods that a tool has from a class whose module does not start with `package`."""
    for base in type(tool).__mro__:
        if not base.__module__.startswith(package):
            for method in (vars(base)[name] for name in names if name in vars(base)):
                yield MethodType(method, tool) if type(method) is not staticmethod else method.__func__


def is_from(function: object, package: str) -> bool:
    """By where it was written, since a wrapper takes the `__module__` of what it wraps."""
    return str(gate.field(function, "__globals__", "__name__")).startswith(package)


def enclosing(kind: type[C]) -> Iterator[C]:
    """The calls of one kind that the current code is inside, innermost first."""
    here = gate.Position().action
    for action in here.lineage() if here else ():
        yield from (call for call in action.layers.values() if isinstance(call, kind))
