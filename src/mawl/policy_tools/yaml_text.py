"""Escapes names and values from a trace as the globs and YAML of a policy or spec file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from mawl.content.markers import REDACTED
from mawl.policy.globs import escape

_PLAIN = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][\w.-]*", re.ASCII)


def as_glob(text: str) -> str:
    """A pattern for the text, with a `*` for each redacted part."""
    return "*".join(pattern(part, trim=False) for part in text.strip().split(REDACTED)) or "*"


def pattern(name: str, *, trim: bool = True) -> str:
    """The narrowest pattern for a name that a policy file can hold."""
    text = "".join(
        c if c.isprintable() and c not in "\u2018\u201c\u201e\u00ab" else "?" for c in escape(name)
    )
    return re.sub(r"^ | $", "?", text) if trim else text


def patterns(names: Iterable[str]) -> str:
    return as_yaml(sorted(filter(None, map(pattern, names))))


def slug(text: str) -> str:
    return re.sub(r"[^\w]+", "-", text, flags=re.ASCII).strip("-")[:60] or "unnamed"


def unique_name(stem: str, taken: list[str]) -> str:
    return next(
        name for n in range(1, len(taken) + 2) if (name := stem if n == 1 else f"{stem}-{n}") not in taken
    )


def int_if_whole(value: float) -> float:
    return int(value) if value == int(value) and abs(value) < 2**53 else value


def as_yaml(value: object) -> str:
    """One line of YAML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_yaml, value)) + "]"
    return (
        value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value, ensure_ascii=False)
    )
