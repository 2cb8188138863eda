"""Read a YAML or JSON file that a person wrote into a pydantic model, or say on one line what is wrong.

    policy = documents.load("policy.yaml", Policy, error=PolicyError)

A model's validators raise `Invalid` to point at a place inside the value that they check.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import IO, Any, Generic, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError, model_validator
from pydantic_core import ErrorDetails

from mawl._internal.suggestions import nearest, suggest
from mawl._internal.syntax import Ambiguous, Location, Malformed, Tree, parse
from mawl.errors import MawlError

MAX_BYTES = 1_000_000

Model = TypeVar("Model", bound=BaseModel)
Patch = str | os.PathLike[str] | Mapping[str, Any]  # a file, or its content

_EMPTY = {"dict_type": dict, "model_type": dict, "list_type": list}
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a mapping of keys to values",
    "float_type": "a number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a mapping of keys to values",
    "string_type": "text",
}


class Invalid(ValueError):
    """A validator's complaint, and the keys that lead from the value it checked to the culprit."""

    def __init__(self, message: str, *at: str | int) -> None:
        super().__init__(message)
        self.at = at


class _PatchLine(int):
    """A line of a patch, among those of the file that it changes."""

    source: str


@dataclass(frozen=True)
class Document(Generic[Model]):
    value: Model
    path: str
    lines: Mapping[Location, int]

    def line(self, at: Location) -> int:
        """The line of a key, or of the nearest enclosing one that is written."""
        return _line(self.lines, at)

    def place(self, at: Location) -> str:
        """`file:line`, which is a patch's if a patch wrote the key."""
        return _place(self.path, self.line(at))


def merge_patch(target: Any, patch: Any) -> Any:
    """RFC 7396: mappings merge key by key, null removes a key, and all else replaces. Neither is changed."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def load(path: str | os.PathLike[str], model: type[Model], *, error: type[MawlError] = MawlError) -> Model:
    return read(path, model, error=error).value


def read(
    path: str | os.PathLike[str],
    model: type[Model],
    *,
    error: type[MawlError] = MawlError,
    patches: Iterable[Patch] = (),
    merge: Callable[[Any, Any], Any] = merge_patch,
    spelling: bool = False,
) -> Document[Model]:
    """As `load`, and keeps each key's line for later messages. Patches apply in order, before any check."""
    name = os.fspath(path)
    try:
        tree = parse(read_text(name, error=error), spelling=spelling)
        for patch in patches:
            _apply(_read_patch(patch, error), tree, merge)
        if isinstance(tree.value, dict):
            tree.value.pop("$schema", None)  # for editors
        return Document(_validate(tree, model), name, tree.lines)
    except Malformed as problem:
        raise error(f"{_place(name, problem.line)}: {problem}") from None


def read_text(path: str | os.PathLike[str], *, error: type[MawlError] = MawlError) -> str:
    name = os.fspath(path)
    try:
        with Path(name).expanduser().open("rb") as file:
            return text_from(file, name, error=error)
    except OSError as cause:
        raise error(f"{name}: {cause.strerror}") from None


def text_from(file: IO[bytes], name: str, *, error: type[MawlError] = MawlError) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise error(f"{name}: the file is over the limit of {MAX_BYTES:,} bytes")
    try:
        return decode(data)
    except Malformed as problem:
        raise error(f"{name}:{problem.line}: {problem}") from None


def _read_patch(patch: Patch, error: type[MawlError]) -> Tree:
    def placed(line: int) -> _PatchLine:
        found = _PatchLine(line)
        found.source = "patch" if isinstance(patch, Mapping) else os.fspath(patch)
        return found

    try:
        if isinstance(patch, Mapping):
            tree = parse(json.dumps(dict(patch), indent=1))
        else:
            tree = parse(read_text(patch, error=error))
        if not isinstance(tree.value, dict):
            raise Malformed("a patch is a mapping of keys to values", 1)
        for at in tree.blanks:
            raise Malformed(f"{dotted(at)} has no value; write null to remove it", _line(tree.lines, at))
    except Malformed as problem:
        raise Malformed(str(problem), placed(problem.line)) from None
    for word in _ambiguous_words(tree.value):
        word.line = placed(word.line)
    return Tree(tree.value, {at: placed(line) for at, line in tree.lines.items() if at})


def _apply(patch: Tree, tree: Tree, merge: Callable[[Any, Any], Any]) -> None:
    tree.value = merge(tree.value, patch.value)
    tree.lines.update(patch.lines)
    tree.blanks = {at: None for at in tree.blanks if at not in patch.lines and _is_null(tree.value, at)}


def _is_null(value: Any, at: Location) -> bool:
    try:
        return reduce(getitem, at, value) is None
    except (LookupError, TypeError):
        return False


def _place(name: str, line: int) -> str:
    return f"{line.source if isinstance(line, _PatchLine) else name}:{line}"


def whole(value: object) -> object:
    """A `BeforeValidator` that lets a strict `int` field take `20.0` and `1e5`."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def version_check(what: str) -> Any:
    """A model's validator of `version`. It goes first, or another version's keys would look like typos."""

    def check(data: Any) -> Any:
        version = data.get("version", 1) if isinstance(data, dict) else 1
        if isinstance(version, (int, float)) and (version != 1 or version is True):
            raise Invalid(f"this release of mawl reads {what} of version 1, not {version}", "version")
        return data

    return model_validator(mode="before")(check)


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    """The JSON Schema that lets an editor complete and check such files."""
    schema = model.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def decode(data: bytes) -> str:
    """Raises `Malformed`."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as cause:
        line = data.count(b"\n", 0, cause.start) + 1
        raise Malformed("the text is not UTF-8; save the file as UTF-8", line) from None


def validate(value: object, model: type[Model]) -> Model:
    """A value that came from no file, with the same messages. Raises `Malformed`."""
    return _validate(Tree(value), model)


def _validate(tree: Tree, model: type[Model]) -> Model:
    try:
        value = model.model_validate(tree.value)
    except ValidationError as failure:
        problems = [(_locate(tree.value, details), details) for details in failure.errors()]
        if _fill_blanks(tree, problems):
            return _validate(tree, model)
        raise _explain(tree, model, problems) from None
    # Where the model takes null, a blank could mean "none" or "any"; where it takes anything, so could `no`.
    for at in tree.blanks:
        raise Malformed(_blank(at), _line(tree.lines, at))
    for word in _ambiguous_words(value):
        raise Malformed(word.advice, word.line)
    return value


def _fill_blanks(tree: Tree, problems: list[tuple[Location, ErrorDetails]]) -> bool:
    """Read `researcher:` as `researcher: {}` where nothing else can be meant."""
    fills = {at: _EMPTY[d["type"]] for at, d in problems if at in tree.blanks and d["type"] in _EMPTY}
    for at, empty in fills.items():
        parent = tree.value
        for key in at[:-1]:
            parent = parent[key]
        parent[at[-1]] = empty()
        del tree.blanks[at]
    return bool(fills)


def _ambiguous_words(value: object) -> Iterator[Ambiguous]:
    """Those that no field's type has settled: pydantic makes a plain `str` or `bool` of the others."""
    if isinstance(value, Ambiguous):
        yield value
    elif isinstance(value, BaseModel):
        yield from _ambiguous_words(vars(value))
    elif isinstance(value, (dict, list, tuple)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ambiguous_words(item)


def _locate(value: Any, details: ErrorDetails) -> Location:
    """The error's place in the file. pydantic's own also names the members of unions."""
    at: list[str | int] = []
    for key in (*details["loc"], *getattr(details.get("ctx", {}).get("error"), "at", ())):
        if (isinstance(value, dict) and key in value) or (
            isinstance(value, list) and key in range(len(value))
        ):
            value = value[key]  # type: ignore[index]
            at.append(key)
    return tuple(at)


def _explain(tree: Tree, model: type[BaseModel], problems: list[tuple[Location, ErrorDetails]]) -> Malformed:
    # A misspelt key is also a missing one, and a union fails once for each member: report the most telling.
    outer = {at[:length] for at, _ in problems for length in range(len(at))}
    at, details = min(
        problems,
        key=lambda p: (
            p[0] in outer,
            p[1]["type"] == "missing",
            _line(tree.lines, p[0]),
            p[1]["type"] in _EXPECTED,
        ),
    )
    kind, given = details["type"], details["input"]
    if kind == "extra_forbidden":
        message = _unknown_key(at, _fields_at(model, at[:-1]))
    elif kind == "missing":
        message = f"{dotted(at)} needs the key {details['loc'][-1]!r}"
    elif kind in ("value_error", "assertion_error"):
        message = f"{dotted(at)}: {details['ctx']['error']}" if at else str(details["ctx"]["error"])
    elif at in tree.blanks:
        message = _blank(at)
    elif isinstance(given, Ambiguous) and kind in ("int_type", "float_type") and given[-1].isdigit():
        message = f"{dotted(at)}: {given.advice}"
    else:
        message = _mismatch(at, [d for place, d in problems if place == at])
    return Malformed(message, _line(tree.lines, at))


def _unknown_key(at: Location, known: list[str]) -> str:
    key = str(at[-1])
    advice = "put a space after the colon" if key.partition(":")[0] in known else suggest(key, known)
    return f"unknown key {_shown(key)}{f' in {dotted(at[:-1])}' if at[:-1] else ''}; {advice}"


def _mismatch(at: Location, failures: list[ErrorDetails]) -> str:
    given = failures[0]["input"]
    kinds = [details["type"] for details in failures]
    if "[key]" in failures[0]["loc"]:
        at = at[:-1]
    wanted = [
        _EXPECTED.get(details["type"]) or details["msg"].partition("Input should be ")[2]
        for details in failures
    ]
    if not all(wanted):
        return f"{dotted(at)}: {failures[0]['msg']}"
    expected = " or ".join(dict.fromkeys(wanted))
    message = f"{dotted(at)} should be {expected}, not {_shown(given)}"
    if isinstance(given, str):
        if near := nearest(given, re.findall(r"'([^']+)'", expected)):
            return f"{message}; did you mean {near!r}?"
        if "list_type" not in kinds and given.replace(".", "", 1).isdecimal():
            return f"{message}; remove the quotes"
        if "list_type" in kinds:
            return f"{message}; put it in [brackets]"
    elif "string_type" in kinds and isinstance(given, (int, float)):
        return f"{message}; put it in quotes"
    return message


def _fields_at(annotation: Any, at: Location) -> list[str]:
    """The keys that a model allows at a place."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _fields_at(fields.get(str(at[0])), at[1:]) if at else list(fields)
    if get_origin(annotation) in (dict, list):
        return _fields_at(get_args(annotation)[-1], at[1:]) if at else []
    return [name for member in get_args(annotation) for name in _fields_at(member, at)]


def _blank(at: Location) -> str:
    return f"{dotted(at)} has no value; give it one ([] is an empty list) or remove it"


def _line(lines: Mapping[Location, int], at: Location) -> int:
    return next((lines[at[:length]] for length in range(len(at), -1, -1) if at[:length] in lines), 1)


def dotted(at: Location) -> str:
    parts = (
        f"[{key}]" if isinstance(key, int) else f".{key if key.isprintable() else ascii(key)}" for key in at
    )
    return "".join(parts).removeprefix(".") or "the file"


def _shown(value: object) -> str:
    if isinstance(value, (dict, list)):
        return "a mapping" if isinstance(value, dict) else "a list"
    text = repr(value) if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."
