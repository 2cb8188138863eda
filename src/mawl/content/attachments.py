"""A value as a model reads it: with encoded documents opened, and each picture or other binary as a digest.

Frameworks have dozens of shapes for an attachment. All hold it as bytes, as base64 or as a data URI.
"""

from __future__ import annotations

import base64
import hashlib
import io
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mawl.content.encoding import encode_if_plain
from mawl.content.markers import cut
from mawl.content.plain import Walk, identity

_KEYS = frozenset({"b64_json", "base64", "blob", "bytes", "data", "file_data"})  # whose value may be base64
_MEDIA = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"ID3", b"OggS", b"fLaC", b"\x1aE\xdf\xa3")
_STARTS = ("iVBORw0KGg", "/9j/", "JVBERi0")  # of a PNG, a JPEG and a PDF in base64, under any key
# One of these is in the JSON of any plain value that has an attachment. Few, since each is a pass over it.
_SIGNS = (b'data":"', b"base64", b'blob":"', b'bytes":"', b'b64_json":"', *(s.encode() for s in _STARTS))
_DATA_URI = re.compile(r"data:[^,]{0,200};base64,")
_BINARY = re.compile(r"\[CUT: \d+ bytes, sha256 [0-9a-f]+\]")
_SHORTEST, _SURELY = 16, 256  # characters of base64. Between the two, it may be an id that only looks so
_MOST_DIGESTS = 1024


class Attachment(NamedTuple):
    """What the JSON of a value does not show of one."""

    size: int
    source: str | bytes = b""  # unless it is a picture or a sound

    def searchable(self) -> list[bytes]:
        if isinstance(self.source, bytes):
            return [self.source]
        return [self.source.encode(), _decoded(self.source) or b""]


class Reading(NamedTuple):
    data: bytes  # canonical JSON
    attachments: Sequence[Attachment] = ()

    @property
    def size(self) -> int:
        return len(self.data) + sum(attachment.size for attachment in self.attachments)

    def searchable(self) -> list[bytes]:
        return [self.data, *(piece for found in self.attachments for piece in found.searchable())]


def read(value: object) -> Reading:
    """As `encode`, for a value that may hold attachments."""
    if (data := encode_if_plain(value)) is not None:
        if isinstance(value, str):
            if not value.startswith(("data:", *_STARTS)):
                return Reading(data)
        elif max(map(data.rfind, _SIGNS)) < 0:  # from the end, JSON is searched over twice as fast
            return Reading(data)
    walk = _Opening()
    return Reading(walk.encoded(value), walk.attachments)


def opened(value: object) -> Any:
    """The plain data that `read` encodes."""
    return _Opening().visit(value)


def is_binary(text: str) -> bool:
    """Whether a text stands for a binary attachment."""
    return _BINARY.fullmatch(text) is not None


# By length and Python's own hash, which a string remembers, so that the same picture is hashed once.
_digests: dict[object, tuple[str, int, bool]] = {}


class _Opening(Walk):
    __slots__ = ("attachments",)

    def __init__(self) -> None:
        super().__init__()
        self.attachments: list[Attachment] = []

    def pairs(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return super().pairs((key, self._under(key, value)) for key, value in pairs)

    def _under(self, key: object, value: object) -> object:
        if type(key) is str and key in _KEYS and (type(value) is str or type(value) is bytes):
            return self._open(value, is_base64=True) or value
        return value

    def text(self, value: str) -> str:
        is_attached = value.startswith(_STARTS) or (value.startswith("data:") and _DATA_URI.match(value))
        return super().text((self._open(value, is_base64=True) or value) if is_attached else value)

    def binary(self, value: bytes | bytearray | memoryview) -> str:
        data = bytes(value)
        return self.text(self._open(data, is_base64=data[:16].decode("latin-1").startswith(_STARTS)) or "")

    def opaque(self, value: Any) -> str:
        if not is_picture(value):
            return super().opaque(value)
        key = identity(value)
        shown, size, _ = _digests.get(key) or _remember(key, value.tobytes(), is_media=True)
        self.attachments.append(Attachment(size))
        return shown

    def _open(self, source: str | bytes, *, is_base64: bool) -> str | None:
        """What to show in its place. None if it turns out to be no attachment."""
        key = type(source), len(source), hash(source)
        if (known := _digests.get(key)) is None:
            content = _decoded(source) if is_base64 else None
            if content is None and isinstance(source, str):
                return None
            if content is None:
                assert isinstance(source, bytes)
                content = source
            if (text := _as_text(content)) is not None:
                if content is not source:
                    self.attachments.append(Attachment(0, source))
                return text
            is_media = content.startswith(_MEDIA) or content[4:8] == b"ftyp"
            is_sure = is_media or content is source or len(source) >= _SURELY or content.startswith(b"%PDF")
            if not (is_sure or (isinstance(source, str) and source.startswith("data:"))):
                return None
            known = _remember(key, content, is_media=is_media)
        shown, size, is_media = known
        # LlamaIndex keeps base64 as bytes, and it is what that stands for that has to be searched.
        kept = (
            source.decode() if isinstance(source, bytes) and size != len(source) and not is_media else source
        )
        self.attachments.append(Attachment(size, b"" if is_media else kept))
        return shown


def is_picture(value: object) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("PIL.Image"), "Image", ()))


def object_digests(value: object) -> list[str]:
    """Of the pictures and in-memory files in a value, of which `encode` shows only the class."""
    found = []

    class Finding(Walk):
        def opaque(self, value: Any) -> str:
            if isinstance(value, io.BytesIO | io.StringIO) or is_picture(value):
                content = value.tobytes() if is_picture(value) else value.getvalue()
                data = content.encode(errors="replace") if isinstance(content, str) else content
                found.append(hashlib.sha256(data).hexdigest()[:16])
            return ""

    Finding().visit(value)
    return found


def _remember(key: object, content: bytes, *, is_media: bool) -> tuple[str, int, bool]:
    if len(_digests) >= _MOST_DIGESTS:
        _digests.clear()
    shown = cut(f"{len(content)} bytes, sha256 {hashlib.sha256(content).hexdigest()[:16]}")
    known = _digests[key] = shown, len(content), is_media
    return known


def _decoded(source: str | bytes) -> bytes | None:
    if isinstance(source, str) and (uri := _DATA_URI.match(source)):
        source = source[uri.end() :]
    elif len(source) < _SHORTEST:
        return None
    try:
        data = source.encode("ascii") if isinstance(source, str) else source
        return base64.b64decode(data.translate(None, b"\r\n"), b"-_", validate=True)
    except ValueError:
        return None


def _as_text(content: bytes) -> str | None:
    if content.startswith((*_MEDIA[:2], b"%PDF")) or b"\0" in content:
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
