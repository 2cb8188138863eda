"""A tool's arguments by name, for frameworks that pass them on as they were written."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any


def named(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], declared: Iterable[str] = ()
) -> dict[str, Any]:
    """With the function's defaults. `declared` names the positional arguments if the function does not."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = names or list(declared)
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    rest = {"args": list(args[len(names) :])} if len(args) > len(names) else {}
    return {**defaults, **rest, **kwargs, **dict(zip(names, args, strict=False))}
