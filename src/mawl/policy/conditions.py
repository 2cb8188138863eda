"""A rule's `when`, compiled.

A test has three answers. None means that it cannot be decided, which the engine counts as met for
`deny` and `approve` and as not met for `allow`. So whatever is odd about a value, it opens nothing.
"""

from __future__ import annotations

import datetime
import enum
import math
import numbers
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Literal

from mawl.policy import globs, regexes, sources, uris
from mawl.policy.places import MAX_LENGTH, TextTest, any_of, consensus, host_test, under_test
from mawl.policy.uncertain import Uncertain

Source = Literal["args", "context", "sum", "count", "result", "targets", "origin"]
Number = int | float | Decimal
Test = Callable[[Any], bool | None]


MISSING = object()  # there is no such value
UNKNOWN = object()  # there may be one, but a trace does not show it, or only the tool can tell

_PREFIXES: dict[str, Source] = {
    "args.": "args",
    "context.": "context",
    "sum.args.": "sum",
    "result.": "result",
}
_WHOLE_VALUES: dict[str, Source] = {"count": "count", "result": "result", "targets": "targets"}
_COLLECTIONS = (list, tuple, set, frozenset)
# Classes that stand for a string, and that a trace shows as one. Named, so that none need be imported.
_TEXT_CLASSES = frozenset({"PurePath", "UUID", "Url", "AnyUrl", "URL", "IPv4Address", "IPv6Address"})


@dataclass(frozen=True, slots=True)
class Condition:
    """One operator on one path."""

    path: str
    source: Source
    keys: tuple[str, ...]
    operator: str
    operand: object
    test: Test = field(repr=False, compare=False)


def compile_conditions(when: Mapping[str, Mapping[str, object]]) -> tuple[Condition, ...]:
    """Raises ValueError for a bad path, operator or operand."""
    return tuple(
        _condition(path, name, operand) for path, tests in when.items() for name, operand in tests.items()
    )


def _condition(path: str, name: str, operand: object) -> Condition:
    source, keys = parse_path(path)
    if name in sources.OPERATORS:  # its test takes whether each value has one of the sources
        return Condition(path, "origin", keys, name, sources.Sources(operand), partial(_has_source, name))
    test = _on_uri(name, operand) if path == "args.uri" else compile_test(name, operand)
    return Condition(path, source, keys, name, operand, test)


def _has_source(operator: str, vouched: list[bool | None] | None) -> bool | None:
    if not vouched:
        return None if vouched is None else False
    return None if (answer := consensus(vouched)) is None else answer is (operator == "from")


@lru_cache(1024)
def parse_path(path: str) -> tuple[Source, tuple[str, ...]]:
    if path in _WHOLE_VALUES:
        return _WHOLE_VALUES[path], ()
    for prefix, source in _PREFIXES.items():
        if path.startswith(prefix):
            keys = tuple(path.removeprefix(prefix).split("."))
            if not all(keys) or any(globs.is_glob(key) or key != key.strip() for key in keys):
                raise ValueError("must be plain names joined by dots, such as args.items.0.price")
            return source, keys
    raise ValueError("must start with args., context. or sum.args., or be count or targets")


def compile_test(name: str, operand: object) -> Test:
    if name not in OPERATORS:
        raise ValueError(f"{name!r} is not an operator")
    return OPERATORS[name](operand)


def dig(root: object, keys: tuple[str, ...]) -> object:
    """The value at a path through mappings, lists and the fields of records, or MISSING."""
    for key in keys:
        root = root.get(key, MISSING) if type(root) is dict else _member(root, key)
    return root


def _member(value: object, key: str) -> object:
    if value is UNKNOWN or (isinstance(value, Uncertain) and value.hides(key)):
        return UNKNOWN
    if isinstance(value, Mapping):
        return value.get(key, MISSING)
    if isinstance(value, (list, tuple)) and key.isdecimal():
        return value[int(key)] if int(key) < len(value) else MISSING
    # Declared fields only: a path never reaches a method or runs a property.
    for declared in ("__dataclass_fields__", "__pydantic_fields__", "__struct_fields__", "_fields"):
        if key in getattr(type(value), declared, ()):
            return getattr(value, key, MISSING)
    return (getattr(value, "__pydantic_extra__", None) or {}).get(key, MISSING)


def number(value: object) -> Number | None:
    """The value, if it is a finite number. `True` and `"500"` are not numbers."""
    if type(value) is int:
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Decimal):
        return value if value.is_finite() else None
    if isinstance(value, enum.Enum):
        return number(value.value)
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    return None


def as_text(value: object) -> str | None:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, str):
        return value
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value) if any(kind.__name__ in _TEXT_CLASSES for kind in type(value).__mro__) else None


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[object], Test]:
    def build(operand: object) -> Test:
        bound = number(operand)
        if bound is None:
            raise ValueError(f"takes a number, not {operand!r}")
        # Each kind meets the bound as it was written: Decimal("99.90") is not the float 99.9.
        exact = Decimal(str(bound))
        rounded = float(bound) if isinstance(bound, Decimal) else bound

        def test(value: object) -> bool | None:
            amount = value if type(value) is int else number(value)
            if amount is None:
                return None
            return holds(amount, exact if isinstance(amount, Decimal) else rounded)

        return test

    return build


def _one_of(options: list[object]) -> Test:
    """Equality within a type. A value of a type that no option has is undecided."""
    texts = frozenset(option for option in options if isinstance(option, str))
    flags = frozenset(option for option in options if isinstance(option, bool))
    amounts = frozenset(Decimal(str(amount)) for amount in map(number, options) if amount is not None)
    nullable = None in options
    for option in options:
        if not (option is None or isinstance(option, (str, bool)) or number(option) is not None):
            raise ValueError(f"compares with text, numbers, true, false or null, not {option!r}")
    only_null = not (texts or flags or amounts)

    def test(value: object) -> bool | None:
        if type(value) is str and texts:
            return value in texts
        if type(value) is bool and flags:
            return value in flags
        if value is MISSING or value is UNKNOWN:
            return None
        if value is None:
            return nullable or None
        if amounts and (amount := number(value)) is not None:
            return (Decimal(repr(amount)) if isinstance(amount, float) else amount) in amounts
        if texts and (text := as_text(value)) is not None:
            return text in texts
        return False if only_null else None

    return test


def _each(test: Test) -> Test:
    return lambda value: consensus(map(test, value)) if isinstance(value, _COLLECTIONS) else test(value)


def _negated(build: Callable[[object], Test]) -> Callable[[object], Test]:
    def build_opposite(operand: object) -> Test:
        test = build(operand)
        return lambda value: None if (answer := test(value)) is None else not answer

    return build_opposite


def _texts(operand: object) -> list[str]:
    patterns: list[Any] = list(operand) if isinstance(operand, (list, tuple)) else [operand]
    if not patterns or not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise ValueError(f"takes text or a list of texts, not {operand!r}")
    return patterns


def _each_text(test: TextTest) -> Test:
    def test_one(value: object) -> bool | None:
        text = value if type(value) is str else as_text(value)
        return None if text is None else test(text)

    return _each(test_one)


def _on_text(build: Callable[[list[str]], TextTest]) -> Callable[[object], Test]:
    return lambda operand: _each_text(build(_texts(operand)))


def _eq(operand: object) -> Test:
    if isinstance(operand, _COLLECTIONS):
        raise ValueError("takes one value; for a list, use in or not_in")
    return _one_of([operand])


def _in(operand: object) -> Test:
    if not isinstance(operand, _COLLECTIONS) or not operand:
        raise ValueError(f"takes a list of one or more values, not {operand!r}")
    return _each(_one_of(list(operand)))


def _exists(operand: object) -> Test:
    if not isinstance(operand, bool):
        raise ValueError(f"takes true or false, not {operand!r}")
    return lambda value: None if value is UNKNOWN else (value is not MISSING and value is not None) is operand


def _regex(operand: object) -> Test:
    patterns = [regexes.Regex(pattern) for pattern in _texts(operand)]

    def matches(deadline: float, text: str) -> bool | None:
        return any_of(p.test(text, deadline) for p in patterns) if len(text) <= MAX_LENGTH else None

    return lambda value: _each_text(partial(matches, regexes.deadline()))(value)


def _on_uri(name: str, operand: object) -> Test:
    """Servers decode a URI, each in its own way. The operand is read in the same way as the value."""
    as_written = compile_test(name, operand)
    if name not in ("eq", "ne", "in", "not_in", "glob", "regex"):
        return as_written

    def read_operand(read: Callable[[str], str], given: object) -> object:
        if isinstance(given, _COLLECTIONS):
            return [read_operand(read, option) for option in given]
        if not isinstance(given, str):
            return given
        # An escaped `*` or `[` must not turn into a wildcard.
        return read(re.sub("(?i)%2a|%5b", r"[\g<0>]", given) if name == "glob" else given) or given

    readings: list[tuple[Callable[[str], str], Test]]
    if name == "regex":
        readings = [(read, as_written) for read in (str, *uris.READINGS)]
    else:
        readings = [(read, compile_test(name, read_operand(read, operand))) for read in uris.READINGS]
    # A server may ignore a query, so one that the rule does not speak of must make no difference.
    ignores_query = not re.search(r"\\\?|\[\?|#" if name == "regex" else "[?#]", str(operand))

    def test(value: object) -> bool | None:
        if (text := as_text(value)) is None or not uris.is_uri(text):
            return as_written(value)
        forms = {text, uris.without_query(text)} if ignores_query else {text}
        return consensus(met(read(form)) for form in forms for read, met in readings)

    return test


OPERATORS: dict[str, Callable[[object], Test]] = {
    "eq": _eq,
    "ne": _negated(_eq),
    "gt": _comparison(operator.gt),
    "gte": _comparison(operator.ge),
    "lt": _comparison(operator.lt),
    "lte": _comparison(operator.le),
    "in": _in,
    "not_in": _negated(_in),
    "glob": _on_text(globs.matcher),
    "regex": _regex,
    "exists": _exists,
    "host": _on_text(host_test),
    "under": _on_text(under_test),
}
