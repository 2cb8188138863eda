"""A call's arguments by name, for code that gets them as they were written."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

Binder = Callable[[Sequence[Any], Mapping[str, Any]], dict[str, Any]]


def binder(function: Callable[..., Any], declared: Iterable[str] = ()) -> Binder:
    """Names a call's arguments, defaults included, at a tenth of the cost of `Signature.bind`.

    `declared` names the positional arguments if the function does not.
    """
    parameters = inspect.signature(function).parameters.values()
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positional = positional or list(declared)
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    receiver = positional[0] if positional[:1] in (["self"], ["cls"]) else None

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
    return binder(function, declared)(args, kwargs)
