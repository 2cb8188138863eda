"""Open JSON one level at a time. What is not opened stays as bytes, which is quick and loses no digit."""

from collections.abc import Iterable

import msgspec

DecodeError = msgspec.DecodeError
View = msgspec.Raw

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
views = msgspec.json.Decoder(list[msgspec.Raw]).decode
_text = msgspec.json.Decoder(str).decode


def members(data: bytes) -> dict[str, bytes]:
    return {name: bytes(value) for name, value in _members(data).items()}


def elements(data: bytes) -> list[bytes]:
    return list(map(bytes, views(data)))


def text(data: bytes) -> str:
    """The text of a JSON string. Any other value has none."""
    return _text(data) if data.startswith(b'"') else ""


def string(text: str) -> bytes:
    return msgspec.json.encode(text)


def object_of(members: dict[str, bytes]) -> bytes:
    return b"{%s}" % b",".join([b"%s:%s" % (string(name), value) for name, value in members.items()])


def array_of(elements: Iterable[bytes | View]) -> bytes:
    return b"[%s]" % b",".join(elements)
