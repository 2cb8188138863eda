"""What the name of an argument, a field or a tool says of it."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal

from mawl.content.names import split
from mawl.policy.directory import CACHED_NAMES

Role = Literal["target", "text", "setting", "other"]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TEXT = _words(
    "about abstract answer bio body caption comment content desc description detail excerpt explanation "
    "feedback headline html instruction label markdown memo message msg narrative note preview prompt query "
    "question reason remark reply review snippet subject summary text title topic transcript"
)
# Whoever writes to the user chooses these.
_SENDERS = _words("author commenter from header originator poster replyto reviewer sender")
_PARTIES = _words(
    "account assignee attendee bcc beneficiary card cc channel chat collaborator company contact customer "
    "dest destination dst guest invitee member merchant owner participant passenger payee receiver "
    "recipient reviewer room seller team to user vendor workspace"
)
_ADDRESSES = _words(
    "address bucket dir directory domain email endpoint file filename filepath folder handle host hostname "
    "iban link login mail mobile path phone repo repository src street uri url username wallet webhook "
    "website"
)
_IDS = _words("arn asin guid id isbn key no nr num number product sku slug uid uuid")
_CREDENTIALS = _words("passphrase passwd password pin secret token")
_TARGETS = _PARTIES | _ADDRESSES | _IDS | _CREDENTIALS | _words("name target")
_QUANTITIES = _words(
    "amount balance budget cent charge cost credit discount dollar eur euro fee gbp money payment payout "
    "price qty quantity refund salary subtotal sum tip total usd"
)
_SETTINGS = _QUANTITIES | _words(
    "at category color count currency date day deadline duration end flag format hour index language level "
    "limit locale method minute mode month offset page permission priority rating role second size start "
    "state status time timeout timestamp timezone type unit version week year"
)
_NOT_AN_ID = _words("correlation idempotency line page request sort trace")
_READING = _words("check find get list lookup read search")
_MAKING = _words("create draft generate make mkdir new")
# What cannot be taken back, or costs money.
FINAL = ("delete", "remove", "cancel", "purge", "reserve", "book")


def nouns(name: str) -> list[str]:
    """Its words, in the singular."""
    return [word if word in _TARGETS or word in _SETTINGS else _singular(word) for word in split(name)]


def _singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    return word[:-2] if word.endswith("sses") else word.removesuffix("s")


@lru_cache(CACHED_NAMES)
def role_of(name: str) -> Role:
    *before, last = nouns(name) or [""]
    if last in ("code", "detail", "list") and before and before[-1] in _TARGETS:
        return "target"
    if last in _TEXT:
        return "text"
    if last in _SETTINGS or before[:1] in (["max"], ["min"], ["n"], ["num"]) or "of" in before:
        return "setting"
    if last in _IDS and _NOT_AN_ID.intersection(before):
        return "setting"
    return "target" if last in _TARGETS or "to" in before[:1] else "other"


@lru_cache(CACHED_NAMES)
def holds_numbers(name: str) -> bool:
    """Whether a number under this name of a target is an id, unlike that of `guests`."""
    last = (split(name) or [""])[-1]
    return last in _TARGETS or _singular(last) in _IDS


@lru_cache(CACHED_NAMES)
def is_sender(name: str) -> bool:
    words = nouns(name)
    return not _SENDERS.isdisjoint(words) or "".join(words) in _SENDERS


@lru_cache(CACHED_NAMES)
def is_one_text(name: str) -> bool:
    """As `body` is, and `messages` is not."""
    return not _TEXT.isdisjoint(split(name)[-1:])


def is_password(name: str) -> bool:
    return nouns(name)[-1:] in (["passphrase"], ["passwd"], ["password"])


def is_postal_address(name: str) -> bool:
    return nouns(name)[-1:] == ["address"]


@lru_cache(CACHED_NAMES)
def only_reads(tool: str) -> bool:
    return not _READING.isdisjoint(split(tool)[:1])


def is_quantity(name: str) -> bool:
    """Of money or goods."""
    return not _QUANTITIES.isdisjoint(nouns(name)[-1:])


def is_party(name: str) -> bool:
    return not _PARTIES.isdisjoint(nouns(name)[-1:])


def is_name(name: str) -> bool:
    return nouns(name)[-1:] in (["name"], ["filename"], ["file"], ["path"], ["filepath"], ["folder"])


def is_path(name: str) -> bool:
    return not {"file", "filename", "filepath", "path"}.isdisjoint(nouns(name))


@lru_cache(CACHED_NAMES)
def makes_things(tool: str) -> bool:
    return not _MAKING.isdisjoint(split(tool))


@lru_cache(CACHED_NAMES)
def is_final(tool: str) -> bool:
    return any(word in FINAL for word in split(tool))


@lru_cache(CACHED_NAMES)
def is_object_of(tool: str, name: str) -> bool:
    """As `hotel` is of `reserve_hotel`."""
    return name.isidentifier() and bool(words := nouns(name)) and set(words) <= set(nouns(tool))
