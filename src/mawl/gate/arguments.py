"""A call's arguments by name, for code that gets them as they were written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mawl.patching import signature

Binder = Callable[[Sequence[Any], Mapping[str, Any]], dict[str, Any]]


def binder(function: Callable[..., Any], declared: Iterable[str] = (), *, bound: bool = False) -> Binder:
    """Names a call's arguments, defaults included, at a tenth of the cost of `Signature.bind`.

    `declared` names the positional arguments if the function does not. Calls of a `bound` function pass no
    instance, even if its signature shows a `self`.
    """
    parameters = [p for p in signature(function).parameters.values() if not bound or p.name != "self"]
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positional = positional or list(declared)
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    receiver = positional[0] if not bound and positional[:1] in (["self"], ["cls"]) else None

    def bind(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {**defaults, **kwargs}
        arguments.update(zip(positional, args))  # noqa: B905 - either may be the longer, and a keyword is slow
        if rest and (len(args) > len(positional) or not declared):
            arguments[rest] = args[len(positional) :]
        if receiver:
            arguments.pop(receiver, None)
        return arguments

    return bind


def name_arguments(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], declared: Iterable[str] = ()
) -> dict[str, Any]:
    """For a call as a framework makes it, with no instance among `args`."""
    return binder(function, declared, bound=True)(args, kwargs)
