"""Where the value after a credential's name ends. In doubt it takes too much, never too little."""

from __future__ import annotations

import functools
import re

from mawl.content.scanning import Span


@functools.cache
def _pattern(source: bytes) -> re.Pattern[bytes]:
    return re.compile(source)


# What may stand between a name and its value: `== `, `=> `, `** `, the `str = ` of an annotation.
_LEAD = rb"(?:[=>]{1,2}|\*\*(?= ))?[ \t]*+(?:[A-Za-z][\w.\[\] |]{0,40}? = )?"
_OPENING = rb"""(?:[\w.]{1,40}\()?[bfru]{0,2}(\\{0,31}+)((["'])(?:\1\3\1\3)?)"""
# Unquoted values. Each stops at a line's end, escaped or not, and at a quote that closes the text around it.
_INSIDE = rb"""\\(?!\\{0,15}[nr"'])|["'](?=\w)"""
_FIELD = rb"""["']?[\w-]{1,64}["']?[:=]"""
_LINE = rb"""(?:[^\r\n\\"]++|\\(?!\\{0,15}[nr])|(?<==)"[^"\r\n]*+"|"(?=\w))*+"""
_PHRASE = rb"""(?:[^\r\n\\",;]++|%s|[,;](?! ?%s))*+""" % (_INSIDE, _FIELD)
_WORD = rb"""(?:(?:Bearer|Basic) )?(?:[^\s\\"'&,;]++|%s|[&,;](?!%s|\s))*+""" % (_INSIDE, _FIELD)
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
    bracketed = _pattern(rb"[(\[{]|[A-Z]\w{0,40}\(").match(data, start)
    rest = _bracket_end(data, start) if bracketed else start
    if quote:
        return (start, _end(rb"[^\s,}\]\\]*+", data, rest)), quote
    if separator != b":":
        unquoted = _WORD
    else:
        unquoted = _LINE if name.lower().endswith((b"cookie", b"authorization")) else _PHRASE
    return (start, _trimmed(data, rest, _end(unquoted, data, rest))), b""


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
    for match in _pattern(rb"(\\++)(%s)?|%s" % ((re.escape(quote),) * 2)).finditer(data, start):
        slashes = len(match[1] or b"")
        if quote.startswith(
            b'"'
        ):  # JSON doubles the backslash of an escaped ' and adds none to a closing one
            slashes %= 2 * escapes + 2
        if (match[2] or not match[1]) and slashes == escapes:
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
