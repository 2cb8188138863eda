"""Find credentials in UTF-8 text, however many times it has been quoted and escaped.

Two rules keep this quick and linear. Every pattern starts with one literal byte, which `re` seeks
twenty times faster than a choice of bytes, and is not run at all if that byte is absent. And every
repeat is bounded, or cannot fail after running over the start of another attempt.

No pattern needs to see more than `redaction.LOOKAHEAD` bytes of a credential to suspect it.
"""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator

Span = tuple[int, int]

# Well-known tokens, as (what comes before the anchor, the anchor, what follows it).
_KEY = rb"[\w-]{20,}+"
_TOKENS = (
    (b"sk", b"-", rb"(?=[\w-]{0,80}?[A-Z\d])" + _KEY),  # OpenAI, Anthropic and their imitators
    *((vendor, b"-", _KEY) for vendor in (b"glpat", b"xapp", b"GOCSPX")),
    *((vendor, b"-", rb"[A-Za-z\d]{32,}+") for vendor in (b"xai", b"pplx", b"tvly", b"tvly-dev")),
    (b"pypi", b"-", b"Ag" + _KEY),
    (b"xox[abeprs]", b"-", rb"\d[\w-]{14,}+"),  # Slack
    (b"gh[oprsu]", b"_", rb"[A-Za-z\d]{30,}+"),
    (b"github_pat", b"_", _KEY),
    (b"[rs]k", b"_", rb"(?:live|test)_[A-Za-z\d]{12,}+"),  # Stripe
    (b"lsv2", b"_", _KEY),  # LangSmith
    *((vendor, b"_", rb"[A-Za-z\d]{30,}+") for vendor in (b"hf", b"gsk", b"npm", b"r8", b"whsec", b"shpat")),
    (b"", b"A", rb"[KS]IA[A-Z\d]{16}(?![A-Z\d])"),  # AWS
    (b"", b"A", rb"Iza[\w-]{35,}+"),  # Google
    (b"hooks.slack.com/services/", b"T", rb"\w{8,12}+/\w{8,12}+/\w{20,}+"),
    (b"ya2", b"9", rb"\." + _KEY),
    (b"S", b"G", rb"\.[\w-]{22}\.[\w-]{43}"),  # SendGrid
    (b"ey", b"J", rb"[\w-]{17,}+(?:\.[\w-]*+){0,4}"),  # JWT, or any JSON in base64
)
# Each has a run of twenty such characters and most text has none, so one look saves all their scans.
_TOKEN_CHARACTERS = bytes(bool(re.match(rb"[\w-]", bytes([byte]))) for byte in range(256))
_TOKEN_RUN = b"\1" * 20
_WORD_START = rb"(?:(?<![A-Za-z\d]%s)|(?<=\\[bfnrt]%s)|(?<=%%[\dA-F]{2}%s)|(?<=\\u\w{4}%s)|(?<=\\x\w\w%s))"

_URL_PASSWORD = rb'[^\s:/@"]{0,256}+:(?!//|\d{1,5}[/?])((?:[^\s/"]|/(?!/)){1,2048}?)@(?![^\s/@"]{0,256}+@)'
# Credentials known by their surroundings. The group that matches is the credential.
_SETTINGS = (
    (b"B", rb"Bearer ((?=[\w.~+/-]{0,40}?\d|[\w.~+/-]{20})[\w.~+/-]{8,}+=*+)"),
    (b"@", rb"://(?:%s|([\w-]{20,256}+)@)" % _URL_PASSWORD),
    (b"K", rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,8}-----((?:[^-]++|-(?!----))*+)"),
)

# A name comes before its `:` or `=`, and `re` cannot look behind by a varying width, so this
# reads the text backwards. It takes in "API key" and the name of a {"name": ..., "value": ...}.
_NAME_BACKWARDS = (
    rb"""[\\"' \t\]*]{0,40}+(?:t\\[\\"' ]{0,40}+){0,8}+(?:(?i:eulav)[\\"']{1,16}+ ?,[\\"']{1,16}+)?+"""
    rb"((?:(?i:yek) )?+[\w.\x80-\xff-]{2,64}+\\?)"
)
_LONG = 16384  # bytes, from which a pattern for the keys of this value pays for itself
_QUOTE = rb"""\\{0,15}+["']"""
_PAIR = rb"b?%s([\w-]{2,64}+)%s, ?(?=b?%s[^\"']{0,2048}+[\"'][\])])" % (_QUOTE, _QUOTE, _QUOTE)
_NAMES_FORWARDS = (
    (b"-", rb"--(?<![\w-]--)([\w-]{2,64}+)(?: ++|%s, ?)(?!%s-|-)" % (_QUOTE, _QUOTE)),  # --password x
    (b"[", rb"\[" + _PAIR),  # ["authorization", "x"]
    (b"(", rb"\(" + _PAIR),
    (b"<", rb"<([\w:-]{2,64}+)>(?=[^<]{1,2048}+</)"),
)

_Anchored = tuple[tuple[int, re.Pattern[bytes]], ...]


def _compiled(patterns: tuple[tuple[bytes, bytes], ...]) -> _Anchored:
    return tuple((needed[0], re.compile(pattern)) for needed, pattern in patterns)


def _token_patterns() -> tuple[tuple[bytes, bytes], ...]:
    """One pattern for each anchor. The last group to match is the part of the token before the anchor."""
    choices: dict[bytes, list[bytes]] = {}
    for before, anchor, after in _TOKENS:
        start = _WORD_START % ((before + anchor,) * 5)
        choices.setdefault(anchor, []).append(b"(?<=(%s)%s)%s%s" % (before, anchor, start, after))
    # Ordinary text is full of anchors, and few of them have a dozen token characters behind them.
    return tuple(
        (anchor, rb"%s(?=[\w./-]{12})(?:%s)" % (anchor, b"|".join(choice)))
        for anchor, choice in choices.items()
    )


@functools.lru_cache(256)
def _names_but(keys: frozenset[bytes]) -> re.Pattern[bytes]:
    """Finds names in `_backwards` text, except these keys. A "value" goes by the name that is before it."""
    skipped = b"|".join(re.escape(key) for key in keys if not key.lower().startswith(b"eulav"))
    return re.compile((rb':(?!"(?:%s)"[,{])' % skipped if skipped else b":") + _NAME_BACKWARDS)


def _backwards(data: bytes) -> bytearray:
    """With `:` for `=`, so that one scan finds the names before both."""
    backwards = bytearray(data.replace(b"=", b":"))
    backwards.reverse()
    return backwards


class Scanner:
    def __init__(self, is_credential: Callable[[str], bool]) -> None:
        self._is_credential = is_credential
        self._tokens = _compiled(_token_patterns())
        self._settings = _compiled(_SETTINGS)
        self._backwards = _names_but(frozenset())
        self._forwards = _compiled(_NAMES_FORWARDS)
        self._harmless: set[bytes] = set()  # names already judged, spelled backwards

    def suspects(self, data: bytes) -> bool:
        """Whether there may be anything to find. Most values end here, so it does nothing else."""
        has_run = bytearray(data).translate(_TOKEN_CHARACTERS).find(_TOKEN_RUN) >= 0
        for needed, pattern in self._tokens + self._settings if has_run else self._settings:
            if needed in data and pattern.search(data):
                return True
        backwards = _backwards(data)
        names = (self._backwards if len(data) < _LONG else self._past_keys(backwards)).findall(backwards)
        if not self._harmless.issuperset(names) and any(map(self._announces, set(names))):
            return True
        for needed, pattern in self._forwards:
            if needed in data:
                for name in pattern.findall(data):
                    if self._announces(name[::-1]):
                        return True
        return False

    def shapes(self, data: bytes) -> Iterator[Span]:
        """The credentials that can be told by their looks."""
        for needed, pattern in self._tokens:
            if needed in data:
                for match in pattern.finditer(data):
                    yield match.start(match.lastindex or 0), match.end()
        for needed, pattern in self._settings:
            if needed in data:
                yield from (match.span(match.lastindex or 0) for match in pattern.finditer(data))

    def named(self, data: bytes) -> list[tuple[int, bytes]]:
        """Where a value starts after a credential's name, in order, each with that name."""
        matches = self._backwards.finditer(_backwards(data))
        found = [
            (len(data) - match.start(), match[1][::-1]) for match in matches if self._announces(match[1])
        ]
        for _, pattern in self._forwards:
            for match in pattern.finditer(data):
                if self._announces(match[1][::-1]):
                    found.append((match.end(), match[1]))
        return sorted(found)

    def _past_keys(self, backwards: bytearray) -> re.Pattern[bytes]:
        """Records repeat a few harmless keys, and to pass over one takes a quarter as long as to match it."""
        common = Counter(self._backwards.findall(backwards, 0, _LONG // 8)).most_common(32)
        return _names_but(
            frozenset(name for name, count in common if count > 2 and not self._announces(name))
        )

    def _announces(self, backwards: bytes) -> bool:
        if backwards in self._harmless:
            return False
        name = backwards[::-1].decode(errors="replace")
        # After a backslash, the first letter may be the rest of an escape, as in "\npwd=".
        if self._is_credential(name) or (name[0] == "\\" and self._is_credential(_unescaped(name))):
            return True
        if len(self._harmless) > 4096:
            self._harmless.clear()
        self._harmless.add(backwards)
        return False


def _unescaped(name: str) -> str:
    return name[6:] if name[1] == "u" else name[2:]
