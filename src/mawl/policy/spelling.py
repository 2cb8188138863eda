"""The forms in which values are compared: whole, or as the words and phrases of a text."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Collection, Sequence
from itertools import chain

LONGEST_VALUE = 2000  # characters
_WINDOW = 3  # words. A longer phrase counts if each three of its words were found together

# These scripts have no spaces, so each character is taken for a word.
_LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
# An address, a path or a number is one word, so that no part of it counts. Any other mark is a word itself.
_WORD = re.compile(
    rf"[./~+\\-]{{0,8}}{_LETTER}(?:{_LETTER}+|[./~+\\@%=&?-]|#(?!\d)|'(?!s\b)|(?<=\d),(?=\d)"
    r"|:(?=[/\\])|(?<=[\d.]):(?=\d)|(?<=\.\w\w):(?=\d)|(?<=\.\w\w\w):(?=\d))*(?<![.?'])|\S"
)
_NO_SPACE = re.compile(r"(?<=\.com|\.org|\.net)\.(?=[A-Z][a-z]{2,}\b(?![./@]))")  # "example.com.Then"
_GROUPED = re.compile(
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?\b|(?<![\w.-])\+?\(?\d[\d ()-]{7,24}\d(?![\w-])"
)
_SEPARATORS = str.maketrans("", "", " ()-")
_GROUPED_LINE = re.compile(rf"^(?:{_GROUPED.pattern})$", re.MULTILINE)
_MARKS = str.maketrans("", "", string.punctuation + " \t")
_DIALLING_CODE = re.compile(r"\n\d+(?=\d{9}\n)")
EMAIL = r"[^\s@<>,;]{1,200}@[^\s@<>,;]{1,255}"
_MAILBOX = re.compile(rf"\s*(?:[^@<>]{{0,100}}<({EMAIL})>|({EMAIL}))\s*")
_WWW = re.compile(r"\nwww\.(?![^\n/]*@)")  # www.ann@example.com is another mailbox than Ann's


def canonical(texts: Sequence[str]) -> list[str]:
    """Without case, a URL's scheme, `www.` or a last slash. Texts of several lines are left out."""
    lines = "\n".join(texts)
    if lines.count("\n") >= len(texts):
        lines = "\n".join([text for text in texts if "\n" not in text])
    lines = _composed(f"\n{lines}\n").lower()
    if ":" in lines:
        lines = lines.replace("\nhttps://", "\n").replace("\nhttp://", "\n").replace("\nmailto:", "\n")
    if "/" in lines:
        lines = lines.replace("/\n", "\n")
    return (_WWW.sub("\n", lines) if "\nwww." in lines else lines).split("\n")[1:-1]


def _composed(text: str) -> str:
    """With each accent joined to its letter. The Kelvin sign would turn into a plain K."""
    return unicodedata.normalize("NFC", text.replace("\u212a", "\u20ad"))


def spellings(value: str) -> list[str]:
    """What may stand for a value: it without the `#` of a channel, or the spaces in a long number."""
    value = value.strip()
    others = [value[1:]] if value.startswith(("#", "@")) else []
    others += [value.translate(_SEPARATORS)] if _GROUPED.fullmatch(value) else []
    return list(filter(None, canonical([value, *others]))) if len(value) <= LONGEST_VALUE else []


def all_spellings(texts: Sequence[str]) -> set[str]:
    """Of a field's values: each one, a number without its spaces, and each address of a list of them."""
    if (lines := "\n".join(texts)).count("\n") >= len(texts):
        lines = "\n".join(texts := [text for text in texts if "\n" not in text])
    others = (
        [number.translate(_SEPARATORS) for number in _GROUPED_LINE.findall(lines)] if " " in lines else []
    )
    if "@" in lines and ("<" in lines or "," in lines):
        others += (address for text in texts for address in mailboxes(text))
    return set(canonical([*texts, *others]))


def mailboxes(text: str) -> list[str]:
    """The e-mail addresses, if the text is a list of those and nothing else."""
    found = [_MAILBOX.fullmatch(part) for part in re.split("[,;]", text)] if "@" in text else []
    return [box[1] or box[2] for box in found if box] if all(found) else []


def bare(values: Collection[str]) -> list[str]:
    """What is left of each canonical value however a tool formats it: no marks, and no dialling code."""
    lines = "\n".join(["", *values, ""]).translate(_MARKS)
    return _DIALLING_CODE.sub("\n", lines).split("\n")[1:-1]


def words(text: str) -> list[str]:
    return canonical(_WORD.findall(_NO_SPACE.sub(". ", _composed(text))))


def phrases(text: str) -> set[str]:
    """Each word of a text, and each two or three in a row."""
    found = words(text)
    runs = (zip(*(found[at:] for at in range(size)), strict=False) for size in range(2, _WINDOW + 1))
    return {*found, *map(" ".join, chain(*runs)), *numbers_in(text)}


def numbers_in(text: str) -> list[str]:
    """Each that is written in groups, as one word."""
    return canonical([number.translate(_SEPARATORS) for number in _GROUPED.findall(text)])


def phrases_needed(value: str) -> list[str]:
    """The `phrases` that a text has if it has this value. A value of marks alone is in no text."""
    found = words(value) if any(map(str.isalnum, value)) else []
    starts = range(max(len(found) - _WINDOW, 0) + 1) if found else ()
    return [" ".join(found[at : at + _WINDOW]) for at in starts]
