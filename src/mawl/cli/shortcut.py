"""Starts a command without building typer's parser, which imports pydantic: a third of a short run.

It takes only plain, valid command lines. Anything else, with every error and all help, is left to typer.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from typer.models import ArgumentInfo

_NUMBER = {int: re.compile(r"[0-9]{1,9}"), float: re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")}


def arguments_for(command: Callable[..., object], words: list[str]) -> dict[str, Any] | None:
    """What typer would pass to a command that needs no argument, besides its defaults. `None` if unsure."""
    parameters: dict[str | None, tuple[str, Any, Any]] = {}  # by option, and the positional one under `None`
    for name, hint in get_type_hints(command, include_extras=True).items():
        if name == "return":
            continue
        kind, info = get_args(hint)
        if info.envvar and info.envvar in os.environ:
            return None
        spelt = [one for one in (info.default, *(info.param_decls or ())) if isinstance(one, str)]
        for option in [None] if isinstance(info, ArgumentInfo) else spelt or [f"--{name.replace('_', '-')}"]:
            parameters.setdefault(option, (name, _required(kind), info))
    given: dict[str, Any] = {}
    left = iter(words)
    for word in left:
        is_option = _is_option(word)
        if (parameter := parameters.get(word if is_option else None)) is None:
            return None
        name, kind, info = parameter
        value = True if kind is bool else _value(next(left, "--") if is_option else word, kind, info)
        if get_origin(kind) is list and value is not None:
            given.setdefault(name, []).append(value)
        elif value is None or name in given:
            return None
        else:
            given[name] = value
    return given


def _required(kind: Any) -> Any:
    return next(one for one in get_args(kind) if one is not NoneType) if isinstance(kind, UnionType) else kind


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _value(word: str, kind: Any, info: Any) -> Any:
    if not word or _is_option(word) or info.callback or info.min or info.max is not None:
        return None
    if kind in (str, list[str]):
        return word
    if kind in (Path, list[Path]):
        return Path(word)
    if kind in _NUMBER:
        return kind(word) if _NUMBER[kind].fullmatch(word) else None
    choices = kind if isinstance(kind, type) and issubclass(kind, Enum) else ()
    return next((choice for choice in choices if choice.value == word), None)
