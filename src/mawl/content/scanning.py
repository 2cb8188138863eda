"""Find credentials in UTF-8 text, however many times it has been quoted and escaped.

Two rules keep this quick and linear. Every pattern starts with one literal byte, which `re` seeks
twenty times faster than a choice of bytes, and is not run at all if that byte is absent. And every
repeat is bounded, or possessive and unable to run over the start of another attempt.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

Span = tuple[int, int]

# Well-known tokens, as (what comes before the anchor, the anchor, what follows it).
_KEY = rb"[\w-]{20,}+"
_TOKENS = (
    (b"sk", b"-", rb"(?=[\w-]{0,80}?[A-Z\d])" + _KEY),  # OpenAI, Anthropic and their imitators
    *((vendor, b"-", _KEY) for vendor in (b"glpat", b"xapp", b"GOCSPX")),
    *((vendor, b"-", rb"[A-Za-z\d]{32,}+") for vendor in (b"xai", b"pplx", b"tvly", b"tvly-dev")),
    (b"pypi", b"-", b"Ag" + _KEY),
    (b"xox[abeprs]", b"-", rb"\d[\w-]{9,}+"),  # Slack
    (b"gh[oprsu]", b"_", rb"[A-Za-z\d]{30,}+"),
    (b"github_pat", b"_", _KEY),
    (b"[rs]k", b"_", rb"(?:live|test)_[A-Za-z\d]{10,}+"),  # Stripe
    (b"lsv2", b"_", _KEY),  # LangSmith
    *((vendor, b"_", rb"[A-Za-z\d]{30,}+") for vendor in (b"hf", b"gsk", b"npm", b"r8", b"whsec", b"shpat")),
    (b"", b"A", rb"[KS]IA[A-Z\d]{16}(?![A-Z\d])"),  # AWS
    (b"", b"A", rb"Iza[\w-]{35,}+"),  # Google
    (b"ya2", b"9", rb"\." + _KEY),
    (b"S", b"G", rb"\.[\w-]{22}\.[\w-]{43}"),  # SendGrid
    (b"ey", b"J", rb"[\w-]{8,}+(?:\.[\w-]*+){0,4}"),  # JWT, or any JSON in base64
)
_WORD_START = rb"(?:(?<![A-Za-z\d]%s)|(?<=\\[bfnrt]%s)|(?<=%%[\dA-F]{2}%s)|(?<=\\u[\da-f]{4}%s))"

# Credentials known by their surroundings. Group 1 is the credential.
_SETTINGS = (
    (b"B", rb"Bearer ((?=[\w.~+/-]{0,40}?\d|[\w.~+/-]{20})[\w.~+/-]{8,}+=*+)"),
    (b"@", rb"://[^\s:/@\"]{0,256}+:(?!//|\d{1,5}[/?])((?:[^\s/\"]|/(?!/)){1,512}?)@(?![^\s/@\"]{0,256}+@)"),
    (b"@", rb"://([\w-]{20,256}+)@"),
    (b"K", rb"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,8}-----((?:[^-]++|-(?!----))*+)"),
    (b"/", rb"/hooks\.slack\.com/services/([\w/]{20,}+)"),
)

# A name comes before its `:` or `=`, and `re` cannot look behind by a varying width, so these two
# read the text backwards. They take in "API key" and the name of a {"name": ..., "value": ...}.
_NAME_BACKWARDS = (
    rb"""[\\"' \t\]*]{0,40}+(?:(?i:eulav)[\\"']{1,16}+ ?,[\\"']{1,16}+)?+"""
    rb"((?:(?i:yek) )?+[\w.\x80-\xff-]{2,64}+\\?)"
)
_QUOTE = rb"""\\{0,15}+["']"""
_PAIR = rb"b?%s([\w-]{2,64}+)%s, ?(?=b?%s[^\"']*+[\"'][\])])" % (_QUOTE, _QUOTE, _QUOTE)
_NAMES_FORWARDS = (
    (b"-", rb"--(?<![\w-]--)([\w-]{2,64}+)(?: ++|%s, ?)(?!%s-|-)" % (_QUOTE, _QUOTE)),  # --password x
    (b"[", rb"\[" + _PAIR),  # ["authorization", "x"]
    (b"(", rb"\(" + _PAIR),
    (b"<", rb"<([\w:-]{2,64}+)>(?=[^<]{1,4096}+</)"),
)

_Anchored = tuple[tuple[int, re.Pattern[bytes]], ...]


def _compiled(patterns: tuple[tuple[bytes, bytes], ...]) -> _Anchored:
    return tuple((needed[0], re.compile(pattern)) for needed, pattern in patterns)


def _token_patterns() -> tuple[tuple[bytes, bytes], ...]:
    """One pattern for each anchor. The last group to match is the part of the token before the anchor."""
    choices: dict[bytes, list[bytes]] = {}
    for before, anchor, after in _TOKENS:
        start = _WORD_START % ((before + anchor,) * 4)
        choices.setdefault(anchor, []).append(b"(?<=(%s)%s)%s%s" % (before, anchor, start, after))
    # Ordinary text is full of anchors, and few of them have a dozen token characters behind them.
    return tuple(
        (anchor, rb"%s(?=[\w.-]{12})(?:%s)" % (anchor, b"|".join(choice)))
        for anchor, choice in choices.items()
    )


class Scanner:
    def __init__(self, is_credential: Callable[[str], bool]) -> None:
        self._is_credential = is_credential
        self._tokens = _compiled(_token_patterns())
        self._settings = _compiled(_SETTINGS)
        self._backwards = _compiled(((b":", b":" + _NAME_BACKWARDS), (b"=", b"=" + _NAME_BACKWARDS)))
        self._forwards = _compiled(_NAMES_FORWARDS)
        self._shapes = self._tokens + self._settings
        self._harmless: set[bytes] = set()  # names already judged, spelled backwards

    def suspects(self, data: bytes) -> bool:
        """Whether there may be anything to find. Most values end here, so it does nothing else."""
        for needed, pattern in self._shapes:
            if needed in data and pattern.search(data):
                return True
        backwards = b""
        for needed, pattern in self._backwards:
            if needed in data:
                backwards = backwards or data[::-1]
                names = pattern.findall(backwards)
                if not self._harmless.issuperset(names) and any(map(self._announces, set(names))):
                    return True
        for needed, pattern in self._forwards:
            if needed in data and any(self._announces(name[::-1]) for name in pattern.findall(data)):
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
                yield from (match.span(1) for match in pattern.finditer(data))

    def named(self, data: bytes) -> list[tuple[int, bytes]]:
        """Where a value starts after a credential's name, in order, each with that name."""
        found = []
        backwards = data[::-1]
        for _, pattern in self._backwards:
            for match in pattern.finditer(backwards):
                if self._announces(match[1]):
                    found.append((len(data) - match.start(), match[1][::-1]))
        for _, pattern in self._forwards:
            for match in pattern.finditer(data):
                if self._announces(match[1][::-1]):
                    found.append((match.end(), match[1]))
        return sorted(found)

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


@functools.cache
def _pattern(source: bytes) -> re.Pattern[bytes]:
    return re.compile(source)


# What may stand between a name and its value: `== `, `=> `, `** `, the `str = ` of an annotation.
_LEAD = rb"(?:[=>]{1,2}|\*\*(?= ))?[ \t]*+(?:[A-Za-z][\w.\[\] |]{0,40}? = )?"
_OPENING = rb"""(?:[\w.]{1,40}\()?[bfru]{0,2}(\\*+)("{3}|'{3}|["'])"""
_LINE = rb"""(?:[^\r\n\\"]++|\\(?![\\]{0,15}[nr"])|"(?=\w))*+"""
_PHRASE = rb"""(?:[^\r\n\\",;]++|\\(?![\\]{0,15}[nr"])|"(?=\w)|[,;](?! ?["']?[\w-]{1,64}["']?[:=]))*+"""
_WORD = rb"""(?:(?:Bearer|Basic) )?(?:[^\s\\"'&,;]++|\\(?![\\]{0,15}[nr"'])|["'](?=\w)|[&,;](?![\w-]{1,64}=|\s))*+"""
_CLOSED = {ord(")"): b"(", ord("]"): b"[", ord("}"): b"{"}


def value_at(data: bytes, start: int, name: bytes) -> tuple[Span, bytes]:
    """The extent of the value that starts here, and the quote that its marker needs to keep JSON valid."""
    separator = data[start - 1 : start]
    if separator == b">":
        return (start, data.index(b"<", start)), b""
    if separator == b":" and data.startswith((b"//", b":"), start):  # secret://NAME, Token::new
        return (start, start), b""
    quoted_name = _pattern(rb"""(\\*+["']) ?:$""").search(data, max(start - 18, 0), start)
    quote = quoted_name[1] if quoted_name else b""
    start = _end(_LEAD, data, start)
    if opening := _pattern(_OPENING).match(data, start):
        if b"(" in opening[0]:  # SecretStr("x"), BasicAuth("user", "x")
            return (start, _bracket_end(data, start)), quote
        return (opening.end(), _quote_end(data, opening.end(), len(opening[1]), opening[2])[0]), b""
    if _pattern(rb"[(\[{](?![^\s,\"']{0,64}[)\]}]\w)|[A-Z]\w{0,40}\(").match(data, start):
        return (start, _bracket_end(data, start)), quote
    if quote:
        return (start, _end(rb"[^\s,}\]\\]*+", data, start)), quote
    if separator == b":" and name.lower().endswith((b"cookie", b"authorization")):
        end = _end(_LINE, data, start)
    else:
        end = _end(_PHRASE if separator == b":" else _WORD, data, start)
    return (start, _trimmed(data, start, end)), b""


def _end(source: bytes, data: bytes, start: int) -> int:
    match = _pattern(source).match(data, start)
    return match.end() if match else start


def _trimmed(data: bytes, start: int, end: int) -> int:
    """Leave outside the value a last bracket or quote that belongs to the text around it."""
    end = start + len(data[start:end].rstrip())
    last = data[end - 1] if end > start else 0
    opener = _CLOSED.get(last, b"'" if last == ord("'") else None)
    return end - 1 if opener and data.find(opener, start, end - 1) < 0 else end


def _quote_end(data: bytes, start: int, escapes: int, quote: bytes) -> Span:
    """The closing quote, escaped as deeply as the opening one. Without one, the value runs to the end."""
    for match in _pattern(rb"(\\++)(%s)?|%s" % (quote, quote)).finditer(data, start):
        slashes = len(match[1] or b"")
        if (match[2] or not slashes) and slashes % (2 * escapes + 2) == escapes:
            return match.end() - len(quote) - escapes, match.end()
    return len(data), len(data)


def _bracket_end(data: bytes, position: int) -> int:
    depth = 0
    while match := _pattern(rb"""(\\{0,15}+)(["'])|[(\[{]|([)\]}])""").search(data, position):
        position = match.end()
        if match[2]:
            position = _quote_end(data, position, len(match[1]), match[2])[1]
        else:
            depth += -1 if match[3] else 1
            if not depth:
                return position
    return len(data)
