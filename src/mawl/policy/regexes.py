"""The `regex` operator: Python's regular expressions, with a time limit.

`re` cannot be stopped, so the `regex` package does the matching. The two read some patterns differently
(`[[:alpha:]]`, `/users/{id}`, `\\w`), so Python parses each one, and it is written out again unambiguously.
"""

from __future__ import annotations

import functools
import re
import time
from re import _parser  # type: ignore[attr-defined]
from typing import Any

SECONDS = 0.25  # of CPU time, for one condition on one value
ANCHORED = re.compile(r"^(?:\(\?[aisx]+\))?(?:\^|\\A)|(?<!\\)(?:\$|\\Z)\Z")

# For Unicode, and under the flag `a`.
_CATEGORIES = {
    "DIGIT": (r"\p{Nd}", "[0-9]"),
    "SPACE": (r"[\s\x1c-\x1f]", r"[\t-\r ]"),
    "WORD": (r"[\p{L}\p{N}_]", "[0-9A-Z_a-z]"),
}
_REPEATS = {"MAX_REPEAT": "", "MIN_REPEAT": "?", "POSSESSIVE_REPEAT": "+"}


class Regex:
    def __init__(self, pattern: str) -> None:
        """Raises ValueError if Python would not take the pattern."""
        import regex  # type: ignore[import-untyped]

        if "\b" in pattern:
            raise ValueError("holds a backspace, which is what \\b means in double quotes; use single quotes")
        try:
            re.compile(pattern)
            parsed = _parser.parse(pattern)
            self._compiled = regex.compile(_sequence(parsed, parsed.state.flags), regex.VERSION1)
        except (re.error, regex.error, OverflowError, RecursionError) as error:
            raise ValueError(f"takes a regular expression, and {pattern!r} is not one: {error}") from None
        self._anchored = ANCHORED.search(pattern) is not None

    def test(self, text: str, deadline: float) -> bool | None:
        """A match of only part of the text is undecided, unless the pattern says where it belongs.

        So `rm -rf` in a deny rule is found anywhere, and `ord-[0-9]+` in an allow rule must be all there is.
        """
        try:
            if not _finds(self._compiled.search, text, deadline):
                return False
            # `$` also matches before a final newline, which its author seldom means.
            placed = self._anchored and text[-1:] != "\n"
            return placed or _finds(self._compiled.fullmatch, text, deadline) or None
        except TimeoutError:
            return None


def deadline() -> float:
    return time.thread_time() + SECONDS


def _finds(search: Any, text: str, deadline: float) -> bool:
    if (left := deadline - time.thread_time()) <= 0:
        raise TimeoutError
    # Its clock is the whole process's. With the GIL held, other threads' work is not counted against it.
    return search(text, concurrent=False, timeout=left) is not None


def _sequence(nodes: Any, flags: int) -> str:
    return "".join(_node(str(kind), detail, flags) for kind, detail in nodes)


def _node(kind: str, detail: Any, flags: int) -> str:
    match kind:
        case "LITERAL" | "NOT_LITERAL":
            return _set([("LITERAL", detail)], flags, negated=kind == "NOT_LITERAL")
        case "IN":
            negated = str(detail[0][0]) == "NEGATE"
            return _set(detail[negated:], flags, negated=negated)
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else r"[^\n]"
        case "AT":
            return _position(str(detail), flags)
        case "BRANCH":
            return f"(?:{'|'.join(_sequence(branch, flags) for branch in detail[1])})"
        case "SUBPATTERN":
            group, on, off, body = detail
            flags &= ~re.ASCII if on & re.UNICODE else flags
            return f"({'' if group else '?:'}{_sequence(body, (flags | on) & ~off)})"
        case "ATOMIC_GROUP":
            return f"(?>{_sequence(detail, flags)})"
        case "ASSERT" | "ASSERT_NOT":
            look = ("<" if detail[0] < 0 else "") + ("=" if kind == "ASSERT" else "!")
            return f"(?{look}{_sequence(detail[1], flags)})"
        case "GROUPREF":
            return rf"(?i-f:\g<{detail}>)" if flags & re.IGNORECASE else rf"\g<{detail}>"
        case "GROUPREF_EXISTS":
            return f"(?({detail[0]}){_sequence(detail[1], flags)}|{_sequence(detail[2] or (), flags)})"
        case "FAILURE":
            return "(?!)"
    least, most, body = detail
    count = f"{least},{'' if most == _parser.MAXREPEAT else most}"
    return f"(?:{_sequence(body, flags)}){{{count}}}{_REPEATS[kind]}"


def _set(members: Any, flags: int, *, negated: bool) -> str:
    """One character. Where case is ignored, Python says which others its members stand for."""
    ranges, categories = "", ""
    for kind, detail in members:
        if str(kind) == "CATEGORY":
            categories += _category(str(detail), flags)
        else:
            ranges += "-".join(map(_character, detail)) if str(kind) == "RANGE" else _character(detail)
    if ranges and flags & re.IGNORECASE:
        cases = re.findall(f"[{ranges}]", _cased(), flags & (re.IGNORECASE | re.ASCII))
        ranges += "".join(_character(ord(case)) for case in cases)
    return f"[{'^' * negated}{ranges}{categories}]"


def _character(code: int) -> str:
    return rf"\U{code:08x}"


@functools.cache
def _cased() -> str:
    """Each character that has another case. None is beyond Unicode's second plane."""
    return "".join(c for c in map(chr, range(0x20000)) if c.lower() != c or c.upper() != c)


def _category(name: str, flags: int) -> str:
    members = _CATEGORIES[name.rpartition("_")[2]][bool(flags & re.ASCII)]
    return f"[^{members}]" if "_NOT_" in name else members


def _position(name: str, flags: int) -> str:
    word = _category("WORD", flags)
    boundary = f"(?<={word})(?!{word})|(?<!{word})(?={word})"
    return {
        "AT_BEGINNING": r"(?<![^\n])" if flags & re.MULTILINE else r"\A",
        "AT_BEGINNING_STRING": r"\A",
        "AT_END": r"(?![^\n])" if flags & re.MULTILINE else r"(?=\n?\Z)",
        "AT_END_STRING": r"\Z",
        "AT_BOUNDARY": f"(?:{boundary})",
        "AT_NON_BOUNDARY": f"(?!{boundary})" if re.match(r"\B", "") else rf"(?!{boundary}|\A\Z)",  # 3.14 on
    }[name]
