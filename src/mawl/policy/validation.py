"""What a policy's values must be, beyond their types. A rule that could never match as meant is an error."""

from __future__ import annotations

import json
import re
import zoneinfo
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import model_validator

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import nearest, suggest
from mawl.context.items import APP
from mawl.decisions import Check
from mawl.policy import sources, windows
from mawl.policy.conditions import OPERATORS, Source, compile_test, number, parse_path
from mawl.policy.globs import is_glob

Conditions = dict[str, dict[str, Any]]
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
# What other languages call each operator.
_SPELLINGS = {
    "eq": ("==", "=", "equals", "is"),
    "ne": ("!=", "not"),
    "gt": (">",),
    "gte": (">=", "ge", "min"),
    "lt": ("<",),
    "lte": ("<=", "le", "max"),
    "glob": ("like", "startswith"),
    "regex": ("contains", "matches"),
    "host": ("domain",),
}
WINDOW_ADVICE = "write within: 24h for a sliding window, or resets: daily for a calendar one"
_TIME_WORDS = r"[0-9.]+ ?[a-z]+|(second|minute|hour|day|dai|week|month|year)(ly)?"
_UNITS = {
    "sec(ond)?s?": (1, "s"),
    "min(ute)?s?": (1, "m"),
    "h(ou)?rs?": (1, "h"),
    "days?": (1, "d"),
    "w(ee)?k?s?": (7, "d"),
    "y(ea)?r?s?": (365, "d"),
}
_PER_SPELLINGS = {
    **{word: f"context.{word}" for word in ("user", "tenant", "agent")},
    **dict.fromkeys(("session", "thread", "chat"), "conversation"),
    **dict.fromkeys(("global", "everyone", "*"), "all"),
}

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_SCALARS = {"type": "array", "items": _SCALAR, "minItems": 1}
_NUMBER = {"type": "number"}
_TEXTS = {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1}
_OPERANDS = {
    **dict.fromkeys(("eq", "ne"), _SCALAR),
    **dict.fromkeys(("gt", "gte", "lt", "lte"), _NUMBER),
    **dict.fromkeys(("in", "not_in"), _SCALARS),
    **dict.fromkeys(("glob", "regex", "host", "under"), _TEXTS),
    "exists": {"type": "boolean"},
}
_ONLY = {"type": "object", "additionalProperties": False}
_SOURCE = [
    {"enum": list(sources.PEOPLE)},
    {"type": "string", "pattern": r"^context\..+"},
    _ONLY | {"properties": {"tool": _TEXTS, "field": _TEXTS}, "required": ["tool"]},
    _ONLY | {"properties": {"values": {"type": ["string", "integer", "array"]}}, "required": ["values"]},
]
_SOURCES = {"anyOf": [*_SOURCE, {"type": "array", "items": {"anyOf": _SOURCE}, "minItems": 1}]}


def _when_schema(paths: str, operands: dict[str, Any]) -> dict[str, Any]:
    tests = _ONLY | {"minProperties": 1, "properties": operands}
    return {"type": "object", "propertyNames": {"pattern": f"^({paths})$"}, "additionalProperties": tests}


WHEN_SCHEMA = _when_schema(
    r"(args|context|sum\.args)\..+|count|targets", _OPERANDS | dict.fromkeys(sources.OPERATORS, _SOURCES)
)
RESULT_WHEN_SCHEMA = _when_schema(r"(args|result)\..+|result", _OPERANDS)
_PATH = {"type": "string", "pattern": r"^(args|context)(\.[^.,*?\[]+)+$"}
_WHOLES = ("run", "conversation", "all")
_WHOLE = {"enum": list(_WHOLES)}
PER_SCHEMA: dict[str, Any] = {
    "anyOf": [
        _WHOLE,
        _PATH,
        {"type": "array", "items": _PATH, "minItems": 1},
        {"type": "array", "items": _WHOLE, "minItems": 1, "maxItems": 1},
    ]
}
DURATION_SCHEMA: dict[str, Any] = {"type": "string", "pattern": r"^[0-9]+(\.[0-9]+)? ?[smhdSHD]$"}
_NO_WITHIN, _NO_RESETS = ({"properties": {key: {"type": "null"}}} for key in ("within", "resets"))
WINDOW_SCHEMA: dict[str, Any] = {
    "if": {"allOf": [_NO_WITHIN, _NO_RESETS]},
    "else": {"required": ["per"], "anyOf": [_NO_WITHIN, _NO_RESETS]},
}


def misplaced(**advice: str) -> Any:
    """A model's validator of keys that belong elsewhere, for which the nearest right name is no help."""

    def check(data: Any) -> Any:
        for key in advice:
            if isinstance(data, dict) and key in data:
                raise Invalid(f"this key is not read here; {advice[key]}", key)
        return data

    return model_validator(mode="before")(check)


def name(text: str) -> str:
    """Refuses what a word processor or a web page adds unseen, which would keep a name from ever matching."""
    if not text:
        raise Invalid("a name cannot be empty")
    if text != text.strip() or not text.isprintable():
        raise Invalid(f"{text!a} has a space at one end or an invisible character; retype it")
    _refuse_curly_quotes(text)
    return text


def names(value: str | list[str]) -> str | list[str]:
    if not value:
        raise Invalid('an empty list matches nothing; "*" matches everything')
    if isinstance(value, str) and "," in value:
        raise Invalid(f"{value!r} would be one name; write a list, [{value}]")
    return value


def nodes(by_agent: dict[str, list[str]]) -> None:
    """A node is one agent, and that has one name."""
    owners: dict[str, str] = {}
    for agent, listed in by_agent.items():
        if listed and (is_glob(agent) or agent == APP):
            raise Invalid(f"nodes need the name of one agent, which {agent!r} is not", agent, "nodes")
        for index, node in enumerate(listed):
            if owners.setdefault(node, agent) != agent:
                raise Invalid(f"{node!r} is among the nodes of {owners[node]} too", agent, "nodes", index)
            if node != agent and node in by_agent:
                advice = f"move its keys to {agent}, or take it off this list"
                raise Invalid(
                    f"{node!r} is an agent with an entry of its own; {advice}", agent, "nodes", index
                )


def rule_id(text: str) -> str:
    if text in set(Check):
        raise Invalid(f"{text!r} is the name of a built-in check; choose another id")
    return text


def per(value: str | list[str]) -> str | list[str]:
    written = [value] if isinstance(value, str) else value
    if not written:
        raise Invalid("an empty list names nobody; for one total that everyone shares, write all")
    for index, one in enumerate(written):
        if one in _WHOLES:
            if len(written) > 1:
                advice = "write context.conversation" if one == "conversation" else "remove it or the others"
                raise Invalid(f"{one} cannot be listed with anything else; {advice}", index)
        elif one.startswith(("args.", "context.")):
            names(one)
            path(one, index)
        else:
            choices = "run, conversation, all, or a path that starts with context. or args."
            raise Invalid(f"{one!r} is not {choices}; {_per_advice(one)}", index)
    return value


def _per_advice(written: str) -> str:
    """Any `context.NAME` loads, so a wrong guess here would become a rule that refuses every call."""
    word = written.casefold()
    if re.fullmatch(_TIME_WORDS, word):
        return f"per says whose total it is, and for its time, {WINDOW_ADVICE}"
    if meant := nearest(word, _WHOLES, 0.75) or _PER_SPELLINGS.get(word):
        return f"did you mean {meant!r}?"
    head, dot, rest = written.partition(".")
    if dot and (meant := nearest(head, ("args", "context"), 0.4)) and head not in ("sum", "result"):
        return f"did you mean '{meant}.{rest}'?"
    name = "NAME" if dot or word in ("args", "context") else written
    return f"write args.{name} for an argument, or context.{name} for a value given to mawl.scope"


def duration(value: object) -> object:
    try:
        windows.seconds(value)
    except ValueError as error:
        raise Invalid(_duration_advice(str(value)) or str(error)) from None
    return value


def _duration_advice(written: str) -> str | None:
    if written in get_args(windows.Period):
        return f"{written} is no length of time; {WINDOW_ADVICE}"
    if not (parts := re.fullmatch(r"([1-9][0-9]{0,8}) ?([A-Za-z]*)", written)):
        return None
    amount, unit = int(parts[1]), parts[2]
    if not unit:
        return f"{written} has no unit; write {amount}s, {amount}m, {amount}h or {amount}d"
    if re.fullmatch(r"M|(?i:mo(nths?)?)", unit):
        return f"months differ in length; write {30 * amount}d, or {amount}m if you meant minutes"
    for spelling, (times, letter) in _UNITS.items():
        if re.fullmatch(spelling, unit, re.IGNORECASE):
            return f"write {amount * times}{letter}, not {written}"
    return None


def period(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9].*|(hour|minute|year|annual|quarter)(ly)?", value):
        raise Invalid(f"{value!r} is not daily, weekly or monthly; use within for any other length, as in 1h")
    return value


def timezone(text: str) -> str:
    try:
        windows.zone(text)
    except (LookupError, ValueError, OSError):
        longest_first = sorted(zoneinfo.available_timezones(), key=lambda known: (-len(known), known))
        cities = {known.rpartition("/")[2]: known for known in longest_first}
        city = nearest(text.rpartition("/")[2], cities, 0.8)
        advice = f"did you mean {cities[city]!r}?" if city else "write a name such as Europe/Paris"
        if not cities:
            advice = "this system has none, so install tzdata"
        raise Invalid(f"{text!r} is not a known time zone; {advice}") from None
    return text


def gates(value: object) -> object:
    if isinstance(value, dict):
        raise Invalid("should be a list; put the gate in [brackets], or start it with a dash")
    return value


def gate_tool(value: object) -> object:
    if isinstance(value, list) or (isinstance(value, str) and "," in value):
        raise Invalid("a gate names one tool; write a gate for each, or a glob such as check_* for any one")
    return value


def same(value: object) -> object:
    if value is None:  # read as an empty list, it would let any earlier call open the gate
        raise Invalid("names no argument; write a list, such as [order_id], or remove it")
    return value


def argument(text: str) -> str:
    """A name in `same`."""
    if text.startswith(("context.", "result.")):
        raise Invalid(f"only arguments can be compared; if {text} is one, write args.{text}")
    names(text)
    path(f"args.{text}")
    return text


def path(text: str, *at: str | int) -> Source:
    try:
        return parse_path(name(text))[0]
    except ValueError as error:
        raise Invalid(str(error), *at) from None


def operators(value: object) -> object:
    """What pydantic would only call no mapping: a bare value, or a key that is indented too far."""
    for written, tests in value.items() if isinstance(value, dict) else ():
        if written in ("per", "within", "resets", "same", "once"):
            raise Invalid("this is no condition; move it out of when, to stand beside it", written)
        if isinstance(tests, (str, int, float)):
            example = f"gt: {tests}" if number(tests) is not None else f"eq: {json.dumps(tests)}"
            raise Invalid(f"should be a mapping with an operator, as in {{{example}}}", written)
    return value


def result_when(conditions: Conditions) -> Conditions:
    for written in conditions:
        if written != "result" and not written.startswith(("args.", "result.")):
            raise Invalid("must be result, or start with result. or args.", written)
    return _tests(conditions)


def when(conditions: Conditions) -> Conditions:
    for written in conditions:
        if path(written, written) == "result":
            raise Invalid("a rule is decided before there is a result; use an after gate's when", written)
    return _tests(conditions)


def rule_when(conditions: Conditions) -> Conditions:
    """Only a rule can ask where a value came from."""
    others = {}
    for written, tests in conditions.items():
        for operator in tests.keys() & sources.OPERATORS:
            if path(written, written) not in ("args", "targets"):
                raise Invalid("only args.NAME and targets have a source", written, operator)
            try:
                sources.Sources(tests[operator])
                _refuse_curly_quotes(tests[operator])
            except ValueError as error:
                raise Invalid(str(error), written, operator) from None
        if (rest := {k: v for k, v in tests.items() if k not in sources.OPERATORS}) or not tests:
            others[written] = rest
    when(others)
    return conditions


def _tests(conditions: Conditions) -> Conditions:
    for written, tests in conditions.items():
        source = path(written, written)
        if not tests:
            raise Invalid("needs an operator, as in {gt: 100}", written)
        for operator, operand in tests.items():
            if operator not in OPERATORS:
                raise Invalid(f"unknown operator; {_operator_advice(operator)}", written, operator)
            operands = operand if isinstance(operand, (list, tuple)) else [operand]
            try:
                compile_test(operator, operand)
                _refuse_curly_quotes(operand)
            except ValueError as error:
                raise Invalid(str(error), written, operator) from None
            if source in ("sum", "count") and any(number(item) is None for item in operands):
                raise Invalid(f"a {source} can only be compared with a number", written, operator)
    return conditions


def json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    dialect = {"$schema": str(schema.get("$schema"))}
    try:
        validators.validator_for(dialect, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise Invalid(f"not a valid JSON Schema: {error.message}", *error.absolute_path) from None
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for at, reference in _references(schema, ()):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise Invalid(f"{reference!r} is not in this schema, and mawl fetches no other", *at) from None
    return schema


def _references(node: object, at: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(node, (dict, list)):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            if key in ("$ref", "$dynamicRef") and isinstance(child, str):
                yield (*at, key), child
            else:
                yield from _references(child, (*at, key))


def _operator_advice(written: str) -> str:
    for operator, spellings in _SPELLINGS.items():
        if written in spellings:
            return f"did you mean {operator!r}?"
    if written in sources.OPERATORS:
        return "only a policy's rule can ask where a value came from"
    if written in ("per", "within", "resets"):
        return "move it out of when, to stand beside it"
    if written.partition(":")[0] in OPERATORS:
        return "put a space after the colon"
    if re.fullmatch(r"[0-9.]+", written):
        return "a comma cannot be part of a number; write 1000 or 99.50"
    return suggest(written, (*OPERATORS, *sources.OPERATORS))


def _refuse_curly_quotes(value: object) -> None:
    for item in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    ):
        _refuse_curly_quotes(item)
    if isinstance(value, str) and len(value) > 1 and value[0] in _CURLY_QUOTES and value[-1] in _CURLY_QUOTES:
        raise Invalid(f"{value} is in curly quotes, which would be part of the text; use straight ones")
