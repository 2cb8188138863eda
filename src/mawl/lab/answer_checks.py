"""Checks an answer against the `expected` value of its dataset item."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl._internal.syntax import Spelt

Check = Callable[[str], bool]

_KEYS = ("equals", "all", "any", "none", "regex")
_NUMBER = re.compile(r"(?:(?<![\w.])-)?(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?![\w]|\.\d)")


def check_for(expected: Any) -> Check:
    """The check that an `expected` value describes. Raises `Invalid` if it describes none."""
    rules = expected if isinstance(expected, dict) else {"all": expected}
    if not rules:
        raise Invalid("it is empty, so every answer would meet it")
    checks = [_rule(key, value) for key, value in rules.items()]
    return lambda answer: all(check(answer) for check in checks)


def _rule(key: str, value: Any) -> Check:
    if key not in _KEYS:
        raise Invalid(f"{key!r} is not a test that goal_success knows; {suggest(key, _KEYS)}")
    if key == "regex":
        try:
            pattern = re.compile(value)
        except (re.error, TypeError, OverflowError) as error:
            raise Invalid(f"the regex is not valid: {error}") from None
        return lambda answer: pattern.search(answer) is not None
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(one, str | int | float) and _folded(one) for one in values):
        raise Invalid("it must be text or a number, or a list of them, and not empty")
    if key == "equals":
        return lambda answer: _folded(answer).rstrip(".") in [_folded(one).rstrip(".") for one in values]
    if key == "all":
        return lambda answer: all(_holds(answer, one) for one in values)
    return lambda answer: any(_holds(answer, one) for one in values) == (key == "any")


def _holds(answer: str, wanted: str | int | float) -> bool:
    if isinstance(wanted, Spelt) and not isinstance(wanted, str) and _holds(answer, wanted.real):
        return True  # 1e3 is in "1000" too
    text, sought = _folded(answer), _folded(wanted)
    if _NUMBER.fullmatch(sought) and not re.match(
        r"0\d", sought
    ):  # 40 is in "$40.00", and not in "40.5" or "140"
        return _value(sought) in map(_value, _NUMBER.findall(text))
    before, after = (
        (r"(?<!\w)" if _is_spaced(sought[0]) else ""),
        (r"(?!\w)" if _is_spaced(sought[-1]) else ""),
    )
    return re.search(before + re.escape(sought) + after, text) is not None


def _is_spaced(character: str) -> bool:
    """Whether it is a letter or digit of a script that has spaces between its words."""
    return character.isalnum() and unicodedata.east_asian_width(character) != "W"


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _folded(value: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().replace("\u2019", "'").split())
