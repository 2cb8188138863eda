"""Pieces of OTTL, the OpenTelemetry Collector's language, as text."""

from __future__ import annotations

TRUE, FALSE = "true", "false"
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}


class Untranslatable(Exception):
    """The Collector cannot test this. The message says why."""


def literal(value: object) -> str:
    if isinstance(value, str):
        return '"' + "".join(map(_escaped, value)) + '"'
    if value is None or isinstance(value, bool):
        return {None: "nil", True: TRUE, False: FALSE}[value]
    if isinstance(value, int):
        return str(value)
    digits, e, exponent = repr(value).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"  # to OTTL, 1e-07 is no number


def _escaped(character: str) -> str:
    code = ord(character)
    # The Collector would expand ${env:NAME} before OTTL saw it.
    if " " <= character <= "~" and character != "$":
        return _ESCAPES.get(character, character)
    if code > 0xFFFF:
        return f"\\U{code:08x}"
    return _ESCAPES.get(character) or f"\\u{0xFFFD if 0xD800 <= code <= 0xDFFF else code:04x}"


def attribute(name: str) -> str:
    return f"span.attributes[{literal(name)}]"


def variable(name: str) -> str:
    """A place for a value while one span is being looked at. It starts as nil."""
    return f"span.cache[{literal(name)}]"


def equals(value: str, *options: object) -> str:
    return any_of(*(f"{value} == {literal(option)}" for option in options))


def matches(value: str, pattern: str) -> str:
    """`IsMatch` reads a number or a list as its text, so test the type first where it could be one."""
    return f"IsMatch({value}, {literal(pattern)})"


def all_of(*tests: str) -> str:
    return _joined(" and ", tests, TRUE, FALSE)


def any_of(*tests: str) -> str:
    return _joined(" or ", tests, FALSE, TRUE)


def _joined(word: str, tests: tuple[str, ...], idle: str, decisive: str) -> str:
    left = [test for test in dict.fromkeys(tests) if test != idle]
    if decisive in left:
        return decisive
    return f"({word.join(left)})" if len(left) > 1 else left[0] if left else idle


def negated(test: str) -> str:
    return {TRUE: FALSE, FALSE: TRUE}.get(test) or (f"not {test}" if test[0] == "(" else f"not ({test})")


def assign(target: str, value: str, *where: str) -> list[str]:
    """The statement, or none if it could never run."""
    test = all_of(*where)
    return [] if test == FALSE else [f"set({target}, {value})" + ("" if test == TRUE else f" where {test}")]
