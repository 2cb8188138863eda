"""Applies `--override path=value` to an experiment."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from mawl._internal import documents
from mawl._internal.suggestions import suggest
from mawl._internal.syntax import Malformed, parse
from mawl.errors import MawlError
from mawl.lab.spec.schema import Experiment

_OPEN = ("env", "with")  # mappings to which a new key may be added


def override(experiment: Experiment, assignment: str) -> Experiment:
    path, equals, text = assignment.partition("=")
    if not (path.strip() and equals):
        raise MawlError(f"--override {assignment}: write it as path=value, such as n_runs=5")
    try:
        value = parse(text, spelling=True).value if text.strip() else ""
        return documents.validate(_changed(experiment, path.strip().split("."), value, ""), Experiment)
    except Malformed as problem:
        raise MawlError(f"--override {assignment}: {problem}") from None


def _changed(holder: Any, keys: list[str], value: Any, name: str) -> Any:
    """A shallow copy, as plain data, with the value in its place. `name` is the holder's own key."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(holder, BaseModel):
        fields = {field.alias or name: name for name, field in type(holder).model_fields.items()}
        known = {alias: getattr(holder, name) for alias, name in fields.items()} | (holder.model_extra or {})
        copy = {alias: known[alias] for alias in known if fields.get(alias, alias) in holder.model_fields_set}
    elif isinstance(holder, dict):
        known, copy = ({key: None} if name in _OPEN else {}) | holder, dict(holder)
    elif isinstance(holder, list):
        known = copy = {str(index): item for index, item in enumerate(holder)}
    else:
        raise Malformed(
            f"{name} {'is not set' if holder is None else 'has no parts'}; give its whole value", 1
        )
    if key not in known:
        advice = suggest(key, known) if known else "it is empty"
        raise Malformed(f"there is no {key!r} in {name or 'the experiment'}; {advice}", 1)
    copy[key] = _changed(known[key], rest, value, key)
    return list(copy.values()) if isinstance(holder, list) else copy
