"""A workflow's input, from a file or as it was typed."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import dataclass, field
from typing import Any

from mawl._internal import documents, syntax
from mawl._internal.syntax import Location, Malformed
from mawl.errors import MawlError

_DATA = (".json", ".yaml", ".yml")
_MARKDOWN = (".md", ".markdown")
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n(?:.*?\n)??)(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_OPENS_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n\s*[\w-]+:")
BODY = "task"  # the key that a Markdown file's text gets, beside its front matter


@dataclass(frozen=True)
class Input:
    value: Any
    source: str = "the input"
    lines: dict[Location, int] = field(default_factory=dict)

    def check(self, schema: dict[str, Any] | None) -> None:
        if isinstance(self.value, str) and not self.value.strip():
            raise MawlError(f"{self.source} is empty")
        if schema is not None and (found := schema_violation(schema, self.value)):
            at, message = found
            lines = (self.lines.get(at[:length]) for length in range(len(at), -1, -1))
            line = next((f":{line}" for line in lines if line), "")
            raise MawlError(f"{self.source}{line} does not fit the workflow's input_schema: {message}")


def schema_violation(schema: dict[str, Any], value: Any) -> tuple[Location, str] | None:
    """Where a value breaks a JSON Schema, and how."""
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    error = best_match(validator_for(schema)(schema, registry=Registry()).iter_errors(value))
    if error is None:
        return None
    at, said = tuple(error.absolute_path), error.message
    said = said if len(said) <= 200 else f"{said[:100]}...{said[-100:]}"
    return at, f"{documents.dotted(at)}: {said}" if at else said


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def read(argument: str) -> Input:
    """A file, `-` for standard input, or else the input itself."""
    if argument == "-":
        return _typed(documents.text_from(sys.stdin.buffer, "standard input"), "standard input")
    suffix = os.path.splitext(argument)[1].lower()  # noqa: PTH122 - most often it is no path
    named_like_one = suffix in (*_DATA, *_MARKDOWN, ".txt") and not re.search(r"\s|://", argument)
    if not named_like_one and not os.path.isfile(argument):  # noqa: PTH113 - false for a text too long
        return _typed(argument, "the input")
    text = _plain(documents.read_text(argument), argument)
    try:
        if suffix in _DATA:
            tree = syntax.parse(text)
            return Input(json.loads(json.dumps(tree.value)), argument, tree.lines)
        return _markdown(text, argument) if suffix in _MARKDOWN else Input(text.strip(), argument)
    except Malformed as problem:
        raise MawlError(f"{argument}:{problem.line}: {problem}") from None


def _plain(text: str, source: str) -> str:
    if "\0" in text:
        raise MawlError(f"{source} is not text")
    if not text.strip():
        raise MawlError(f"{source} is empty")
    return re.sub(r"\r\n?", "\n", text)


def _typed(text: str, source: str) -> Input:
    text = _plain(text, source).strip()
    try:
        if text.startswith('{"') or re.match(r'\{\s+"', text):
            return Input(json.loads(json.dumps(syntax.parse(text).value)), source)
        return _markdown(text, source)
    except Malformed as problem:
        raise MawlError(f"{source}, line {problem.line}: {problem}") from None


def _markdown(text: str, source: str) -> Input:
    found = _FRONT_MATTER.match(text)
    if found is None:
        if _OPENS_FRONT_MATTER.match(text):
            raise Malformed("the front matter has no closing line of ---", 1)
        return Input(text.strip(), source)
    body = text[found.end() :].strip()
    if not found[1].strip("- \t\n"):
        return Input(body, source)
    tree = syntax.parse(found[1])
    if not isinstance(tree.value, dict):  # it only starts with a rule
        return Input(text.strip(), source)
    if body and BODY in tree.value:
        raise Malformed(f"the text below is the {BODY}; give this key another name", tree.lines[(BODY,)])
    value = json.loads(json.dumps(tree.value)) | ({BODY: body} if body else {})
    return Input(value, source, {(BODY,): found[0].count("\n") + 1, **tree.lines})
