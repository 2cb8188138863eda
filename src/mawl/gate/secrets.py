"""`secret://NAME` references: resolved on the way into a tool, and put back on the way out."""

from __future__ import annotations

import copy
import dataclasses
import re
import traceback
from collections.abc import Mapping
from typing import Any, TypeVar

from mawl.content import encode
from mawl.content.attachments import read
from mawl.content.needles import Needles

T = TypeVar("T")
PREFIX = "secret://"
_REFERENCE = re.compile(rb"secret://(\w+)")


def referenced(arguments: bytes) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.decode() for name in _REFERENCE.findall(arguments)))


def substitute(value: T, replacements: Mapping[str, str]) -> T:
    """A copy of a value with text replaced throughout. Parts with nothing to replace are not copied."""
    sought = Needles(replacements)
    inside: set[int] = set()

    def replaced(text: str) -> str:
        parts, done = [], 0
        for start, end in sorted(sought.places(text), key=lambda place: (place[0], -place[1])):
            if start >= done:
                parts += [text[done:start], replacements[text[start:end]]]
                done = end
        return "".join([*parts, text[done:]]) if parts else text

    def walk(node: Any) -> Any:
        if isinstance(node, str):
            return replaced(node)
        if id(node) in inside:
            return node
        inside.add(id(node))
        changed = {key: new for key, old in _parts(node) if (new := walk(old)) is not old}
        inside.remove(id(node))
        return _with(node, changed) if changed else node

    result: T = walk(value)
    return result


def _parts(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, dict):
        return list(node.items())
    if isinstance(node, list | tuple):
        return list(enumerate(node))
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return [(field.name, getattr(node, field.name, None)) for field in dataclasses.fields(node)]
    return list(vars(node).items()) if hasattr(type(node), "__pydantic_fields__") else []


def _with(node: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(node, tuple):
        return getattr(node, "_make", type(node))(changed.get(index, old) for index, old in enumerate(node))
    duplicate = copy.copy(node)
    for key, new in changed.items():
        if isinstance(node, dict | list):
            duplicate[key] = new
        else:
            object.__setattr__(duplicate, key, new)  # it may be frozen
    return duplicate


def conceal(value: T, secrets: Mapping[str, str]) -> T:
    """Turn secrets back into their references, in the forms that JSON gives them too."""
    forms = {form: reference for reference, secret in secrets.items() for form in _forms(secret)}
    return substitute(value, forms)


def shows_secret(value: object, secrets: Mapping[str, str]) -> bool:
    """Whether one of the secrets can still be read in a value."""
    pieces = [encode(value), *read(value).searchable()]
    forms = Needles(encode(form)[1:-1] for secret in secrets.values() for form in _forms(secret))
    return any(map(forms.any_in, pieces))


def _forms(secret: str) -> set[str]:
    return {secret, encode(secret)[1:-1].decode()}


def message(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error))  # survives a broken __str__
