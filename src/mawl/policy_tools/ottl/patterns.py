"""Python's regular expressions and a policy's globs, rewritten for Go's engine, which the Collector uses.

The two read the same text differently (`\\d`, `$`, `[[:alpha:]]`, `x{,3}`), so nothing is passed through:
Python parses the pattern, and each node is written out again.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from mawl.policy.globs import is_glob
from mawl.policy_tools.ottl.language import Untranslatable, any_of, equals, matches

_MOST_REPEATS = 1000  # Go's limit, for the product of nested counts as well
_NOTHING = r"[^\x{0}-\x{10ffff}]"
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w"}
_LACKING = {
    "ASSERT": "a look-ahead or look-behind",
    "ASSERT_NOT": "a look-ahead or look-behind",
    "AT_NON_BOUNDARY": r"\B",
    "ATOMIC_GROUP": "an atomic group",
    "FAILURE": "a look-ahead or look-behind",  # an empty negative one, as later Pythons parse it
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a conditional group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}


def named(value: str, patterns: str | Iterable[str]) -> str:
    """A test of whether a text is a name that `globs.matcher` would accept."""
    patterns = [patterns] if isinstance(patterns, str) else list(patterns)
    wild = [Rewritten(fnmatch.translate(pattern), glob=True).text for pattern in patterns if is_glob(pattern)]
    # Only brackets keep a pattern from matching its own text.
    plain = [pattern for pattern in patterns if "[" in pattern or not is_glob(pattern)]
    return any_of(equals(value, *plain), *(matches(value, f"^{pattern}") for pattern in wild))


class Rewritten:
    """A pattern in Go's syntax, and the texts on which it is sure to agree with the original."""

    def __init__(self, pattern: str, *, glob: bool = False) -> None:
        self.needs_ascii = False  # Python's classes, word boundaries and case know all of Unicode
        self.needs_no_last_newline = False  # Python's `$` also matches before one
        self._glob = glob
        parsed = _parser.parse(pattern)
        self.text = self._sequence(parsed, parsed.state.flags, _MOST_REPEATS)

    def _sequence(self, nodes: Any, flags: int, room: int) -> str:
        return "".join(self._node(str(kind), detail, flags, room) for kind, detail in nodes)

    def _node(self, kind: str, detail: Any, flags: int, room: int) -> str:
        match kind:
            case "LITERAL" | "NOT_LITERAL" | "IN":
                return self._one_character(kind, detail, flags)
            case "ANY":
                return "(?s:.)" if flags & re.DOTALL else "."
            case "AT":
                return self._position(str(detail), flags)
            case "BRANCH":
                return f"(?:{'|'.join(self._sequence(branch, flags, room) for branch in detail[1])})"
            case "SUBPATTERN":
                _, added, removed, inner = detail
                return self._sequence(inner, (flags | added) & ~removed, room)
            case "MAX_REPEAT" | "MIN_REPEAT":  # greed moves a match, and never makes or breaks one
                return self._repeat(*detail, flags=flags, room=room)
            case "ATOMIC_GROUP" if self._glob:  # there it only saves time
                return self._sequence(detail, flags, room)
            case "FAILURE" | "ASSERT_NOT" if self._glob:  # an empty range, such as [z-a]
                return _NOTHING
        raise _lacking(kind)

    def _repeat(self, least: int, most: int, inner: Any, *, flags: int, room: int) -> str:
        endless = most == _parser.MAXREPEAT
        count = max(least if endless else most, 1)
        if count > room:
            raise Untranslatable(f"the Collector's regular expressions count to {_MOST_REPEATS} at most")
        times = f"{{{least},{'' if endless else most}}}"
        repeated = self._sequence(inner, flags, room // count)
        whole = repeated if len(repeated) == 1 or repeated == "(?s:.)" else f"(?:{repeated})"
        return whole + {"{0,}": "*", "{1,}": "+", "{0,1}": "?"}.get(times, times)

    def _position(self, place: str, flags: int) -> str:
        if flags & re.MULTILINE and place in ("AT_BEGINNING", "AT_END"):
            return "(?m:^)" if place == "AT_BEGINNING" else "(?m:$)"
        self.needs_no_last_newline |= place == "AT_END"
        self.needs_ascii |= place == "AT_BOUNDARY"
        if place == "AT_NON_BOUNDARY":  # Python's own releases differ over it
            raise _lacking(place)
        return r"\b" if place == "AT_BOUNDARY" else r"\A" if "BEGINNING" in place else r"\z"

    def _one_character(self, kind: str, detail: Any, flags: int) -> str:
        members = detail if kind == "IN" else [("LITERAL", detail)]
        excluding = kind == "NOT_LITERAL" or str(members[0][0]) == "NEGATE"
        ranges = [span for member, value in members for span in self._ranges(str(member), value)]
        text = "".join(_shown(low) + ("" if low == high else f"-{_shown(high)}") for low, high in ranges)
        if kind != "LITERAL":
            text = f"[{'^' if excluding else ''}{text}]"
        if not flags & re.IGNORECASE:
            return text
        if any(high > 127 for _, high in ranges):
            raise Untranslatable("the Collector ignores case in another way outside ASCII")
        self.needs_ascii = True
        return f"(?i:{text})"

    def _ranges(self, kind: str, value: Any) -> list[tuple[int, int]]:
        if kind != "CATEGORY":
            return {"LITERAL": [(value, value)], "RANGE": [value], "NEGATE": []}[kind]
        self.needs_ascii = True
        escape = _CATEGORIES[str(value).rpartition("_")[2]]
        runs = re.finditer(
            f"{escape.upper() if '_NOT_' in str(value) else escape}+", bytes(range(128)).decode()
        )
        return [(run.start(), run.end() - 1) for run in runs]


def _shown(code: int) -> str:
    character = chr(code)
    if not " " <= character <= "~":
        return f"\\x{{{code:x}}}"
    return character if character.isalnum() or character in " _" else f"\\{character}"


def _lacking(kind: str) -> Untranslatable:
    return Untranslatable(
        f"the Collector's regular expressions cannot have {_LACKING.get(kind, 'this form')}"
    )
