"""Span attributes, from the docstrings and headings of `mawl.semconv`."""

import re
from itertools import pairwise

from mawl import semconv
from references.markdown import code, docstring, table

HEADING = re.compile(r"^# == (.+)\n((?:#.*\n)*)", re.MULTILINE)
UNDESCRIBED = "Also, as the conventions define them: "


def blocks(module):
    yield from ("# Spans", docstring(module).partition("\n\n")[2])
    source = module.source
    for heading, following in pairwise([*HEADING.finditer(source), None]):
        lines = range(_line(source, heading), _line(source, following) if following else len(source))
        members = [one for one in module.attributes.values() if one.lineno in lines]
        yield f"## {heading[1]}"
        yield re.sub(r"^# ?", "", heading[2], flags=re.MULTILINE).strip()
        yield table(["Name", "Meaning"], [_row(one) for one in members if one.docstring])
        rest = [getattr(semconv, one.name) for one in members if not one.docstring]
        standard = [name for name in rest if isinstance(name, str) and re.match(r"(?!mawl\.)\w+\.", name)]
        if standard:
            yield (
                UNDESCRIBED
                + ", ".join(code(name) + " (content)" * _is_content(name) for name in standard)
                + "."
            )


def _line(source, heading):
    return source.count("\n", 0, heading.start()) + 1


def _is_content(name):
    return name in semconv.CONTENT


def _row(member):
    value = getattr(semconv, member.name)
    names = [value] if isinstance(value, str) else list(value.values() if isinstance(value, dict) else value)
    return code(*names), "Content. " * _is_content(names[0]) + docstring(member)
