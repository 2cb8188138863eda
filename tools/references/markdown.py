"""Docstrings and tables as Markdown."""

import re

HEADER = "<!-- Generated from the code by `make references`. Edit the code, not this page. -->"


def page(blocks, docs=""):
    """A docstring's `docs/NAME.md` becomes a link. `docs` is the way from this page to that folder."""
    text = "\n\n".join([HEADER, *filter(None, blocks)]) + "\n"
    return re.sub(r"`docs/(([\w/]+\.md)(#[\w-]+)?)`", rf"[\2]({docs}\1)", text)


def table(heads, rows):
    """Nothing, if there are no rows."""
    lines = [f"| {' | '.join(map(_cell, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]]) if lines[1:] else ""


def _cell(text):
    return " ".join((text or "").split()).replace("|", r"\|")


def code(*names, between=", "):
    return between.join(f"`{name}`" for name in names)


def link(heading, page=""):
    return f"[{code(heading)}]({page}#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def docstring(member):
    return member.docstring.value if member.docstring else ""
