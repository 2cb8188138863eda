"""Text with `{{ name }}` placeholders. That is the whole language, so a template cannot run anything."""

from __future__ import annotations

import re
from typing import NamedTuple

NAME = r"[^\W\d]\w*"
# In `{{{x}}}` the inner pair is the placeholder, as a JSON example needs.
_TOKEN = re.compile(rf"\\\{{\{{|\{{\{{[ \t]*({NAME})[ \t]*\}}\}}|\{{\{{(?!\{{)")
_ESCAPED = "\\{{"


class Template(NamedTuple):
    literals: tuple[str, ...]  # one more than there are names
    names: tuple[str, ...]
    written: tuple[str, ...]  # each placeholder as it is spelt
    broken: tuple[str, ...]  # what follows each `{{` that opens no placeholder

    def fill(self, values: dict[str, str]) -> str:
        """One pass, so that a placeholder inside a value stays text."""
        filled = (values[name] + after for name, after in zip(self.names, self.literals[1:], strict=True))
        return self.literals[0] + "".join(filled)


def parse(text: str) -> Template:
    literals: list[list[str]] = [[]]
    placeholders, broken = [], []
    position = 0
    for token in _TOKEN.finditer(text):
        literals[-1].append(text[position : token.start()])
        position = token.end()
        if token[1]:
            placeholders.append(token)
            literals.append([])
            continue
        literals[-1].append("{{")
        if token[0] != _ESCAPED:
            inside, closed, _ = text[token.start() : token.start() + 40].partition("\n")[0].partition("}}")
            broken.append(inside + closed)
    literals[-1].append(text[position:])
    return Template(
        tuple(map("".join, literals)),
        tuple(token[1] for token in placeholders),
        tuple(token[0] for token in placeholders),
        tuple(broken),
    )
