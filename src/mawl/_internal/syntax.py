"""YAML or JSON text into plain values, with the line of each. `documents` is the way in.

PyYAML supplies the events. Its own constructor is not used: it keeps the last of two equal keys,
reads `no` as false, `010` as 8 and `1e3` as text, and sets no limit on what aliases expand to.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

MAX_DEPTH = 50
MAX_VALUES = 100_000  # with aliases expanded

Location = tuple[str | int, ...]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS: dict[str, object] = {
    "": None,
    "~": None,
    **dict.fromkeys(("null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99}(?:_[0-9]{3}){0,30})")
_FLOAT = re.compile(r"[-+]?(?:[0-9]+(?:_[0-9]{3})*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_OTHER_BASE = re.compile(r"[-+]?0(?:[0-9]+|x[0-9a-fA-F]+|o[0-7]+|b[01]+)")
_SWITCH = re.compile(r"yes|no|on|off", re.IGNORECASE)
_JSON_ESCAPE = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_QUOTE_GLOB = 'a pattern that starts with * needs quotes, as in "*_refund"'
# The usual causes, by the parser's complaint and the look of the line that it stopped at or the one before.
_HINTS = (
    ("", r"(?m)^\s*```", "the file holds a Markdown fence; remove the lines of ```"),
    ("", r"(?m)^\s*(?://|/\*)", "a comment starts with #"),
    ("", "[\u00a0\u200b\u3000]", "there is a special space character here; retype the spaces"),
    ("token|tab", r"(?m)^ *\t.*\Z", "the line is indented with a tab; YAML needs spaces"),
    ("alphabetic", r"\*.*\Z", _QUOTE_GLOB),
    ("escape", r"\\.*\Z", "in double quotes a backslash is an escape; double it, or use single quotes"),
)


class Malformed(Exception):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class Ambiguous(str):
    """An unquoted word that YAML versions read differently. The field that takes it may settle which."""

    line: int

    @property
    def advice(self) -> str:
        other = "true or false" if _SWITCH.fullmatch(self) else "a decimal number with no leading zero"
        return f'{self} can be read in two ways; write "{self}" for text, or else {other}'


class Spelt:
    """A number such as 3.10 or +31201234567, which as text is what was written and not what Python writes."""

    text: str

    def __str__(self) -> str:
        return self.text


class _SpeltInt(Spelt, int):
    pass


class _SpeltFloat(Spelt, float):
    pass


def spelt(text: str) -> int | float:
    """The number that this text stands for. It is a `Spelt` unless nothing but underscores would be lost."""
    number = int(text) if _INTEGER.fullmatch(text) else float(text)
    if str(number) == text.replace("_", ""):
        return number
    kept = _SpeltInt(number) if isinstance(number, int) else _SpeltFloat(number)
    kept.text = text
    return kept


@dataclass
class Tree:
    value: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    blanks: dict[Location, None] = field(default_factory=dict)  # keys with nothing after them, in order


def parse(text: str, *, spelling: bool = False) -> Tree:
    """With `spelling`, numbers are read by `spelt`."""
    if odd := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise Malformed(f"the text holds the control character U+{ord(odd[0]):04X}", line)
    if text.lstrip().startswith(("{", "[")):
        # JSON escapes a character past U+FFFF in two halves, which YAML does not join.
        text = _JSON_ESCAPE.sub(
            lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text
        ).lstrip("\t")
    # An editor leaves tabs on lines that hold nothing else, or only a comment.
    text = re.sub(r"(?m)^[ \t]*\t[ \t]*(?=#|\r?$)", "", text) if "\t" in text else text
    try:
        return _Builder(yaml.parse(text, Loader=_LOADER), spelling).build()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.splitlines()) from None


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str]) -> Malformed:
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    first = max(index - 1, 0)
    nearby = "\n".join(lines[first : index + 1])
    for complaint, look, hint in _HINTS:
        if re.search(complaint, error.problem or "") and (found := re.search(look, nearby)):
            return Malformed(hint, first + nearby.count("\n", 0, found.end()) + 1)
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return Malformed(f"not valid YAML or JSON: {error.problem}{context}", index + 1)


def _scalar(text: str, line: int, spelling: bool) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _SWITCH.fullmatch(text) or _OTHER_BASE.fullmatch(text):
        word = Ambiguous(text)
        word.line = line
        return word
    if spelling and _FLOAT.fullmatch(text):
        return spelt(text)
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


class _Builder:
    def __init__(self, events: Iterator[Any], spelling: bool) -> None:
        self.events, self.spelling = events, spelling
        self.tree = Tree()
        self.anchors: dict[str, tuple[Any, Location]] = {}
        self.count = 0

    def build(self) -> Tree:
        for event in self.events:
            if not isinstance(event, yaml.NodeEvent) or _is_blank(event):
                continue
            if self.tree.lines:
                raise Malformed("a second document starts here; the file must hold one", _line(event))
            self.tree.lines[()] = _line(event)
            self.tree.value = self.node(event, ())
        if not self.tree.lines:
            raise Malformed("the file is empty", 1)
        return self.tree

    def node(self, event: Any, at: Location) -> Any:
        line = _line(event)
        if isinstance(event, yaml.AliasEvent):
            return self.copy(*self.anchored(event), at, line)
        self.admit(at, line)
        if event.tag is not None:
            raise Malformed("YAML tags are not supported; text that starts with ! needs quotes", line)
        value: Any
        if isinstance(event, yaml.MappingStartEvent):
            value = self.mapping(at)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            for item in self.until(yaml.SequenceEndEvent):
                self.tree.lines[(*at, len(value))] = _line(item)
                value.append(self.node(item, (*at, len(value))))
        else:
            value = event.value if event.style else _scalar(event.value, line, self.spelling)
            if _is_blank(event):
                self.tree.blanks[at] = None
        if event.anchor:
            self.anchors[event.anchor] = value, at
        return value

    def mapping(self, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        seen: dict[str, int] = {}
        bases: list[Any] = []
        for event in self.until(yaml.MappingEndEvent):
            line = _line(event)
            if isinstance(event, yaml.AliasEvent):
                raise Malformed(_QUOTE_GLOB, line)
            if not isinstance(event, yaml.ScalarEvent) or event.tag is not None:
                raise Malformed("a key must be plain text; put it in quotes", line)
            key = event.value
            if key in seen:
                raise Malformed(f"the key {key!r} is written twice; it is also on line {seen[key]}", line)
            seen[key] = line
            if key == "<<" and not event.style:
                bases = self.bases(next(self.events))
            else:
                self.tree.lines[(*at, key)] = line
                own[key] = self.node(next(self.events), (*at, key))
        for base, origin in bases:
            for key in base:
                if key not in own:
                    own[key] = self.copy(base[key], (*origin, key), (*at, key), seen["<<"])
        return own

    def bases(self, event: Any) -> list[tuple[Any, Location]]:
        """The mappings that a merge key names."""
        aliases = self.until(yaml.SequenceEndEvent) if isinstance(event, yaml.SequenceStartEvent) else [event]
        bases = [
            self.anchored(alias) if isinstance(alias, yaml.AliasEvent) else (None, ()) for alias in aliases
        ]
        if not all(isinstance(base, dict) for base, _ in bases):
            raise Malformed("<< takes an alias of a mapping, or a list of them", _line(event))
        return bases

    def anchored(self, alias: Any) -> tuple[Any, Location]:
        if alias.anchor not in self.anchors:
            raise Malformed(f"*{alias.anchor} names no earlier anchor; {_QUOTE_GLOB}", _line(alias))
        return self.anchors[alias.anchor]

    def copy(self, value: Any, origin: Location, at: Location, line: int) -> Any:
        self.admit(at, line)
        if origin in self.tree.blanks:
            self.tree.blanks[at] = None
        if isinstance(value, dict):
            return {key: self.copy(item, (*origin, key), (*at, key), line) for key, item in value.items()}
        if isinstance(value, list):
            return [self.copy(item, (*origin, key), (*at, key), line) for key, item in enumerate(value)]
        return value

    def admit(self, at: Location, line: int) -> None:
        self.count += 1
        if len(at) > MAX_DEPTH:
            raise Malformed(f"the nesting is deeper than the limit of {MAX_DEPTH} levels", line)
        if self.count > MAX_VALUES:
            raise Malformed(f"the file holds over {MAX_VALUES:,} values, counting what aliases repeat", line)

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _is_blank(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.value and not event.style
