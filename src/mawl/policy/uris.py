"""The ways in which a server may read a URI. A condition on one is decided only if they all agree."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from urllib.parse import unquote

_URI = re.compile(r"([a-zA-Z][\w+.-]*:(?://[^/?#]*)?)([^?#]*)(.*)", re.DOTALL)
_DELIMITER = re.compile("(%(?:2[35f]|3f|5c))", re.IGNORECASE)  # an escaped # % / ? or backslash
_DROPPED = re.compile(r"[\t\n\r]|^[\x00- ]+|[\x00- ]{1,99}\Z")  # by URL parsers


def is_uri(text: str) -> bool:
    return _URI.match(_DROPPED.sub("", text)) is not None


def _decoded_in_parts(uri: str) -> str:
    """As by a server that splits it first, so that an escaped slash divides nothing."""
    parts = _DELIMITER.split(uri)
    return "".join(part.upper() if index % 2 else unquote(part) for index, part in enumerate(parts))


def _normalized(uri: str) -> str:
    """As by a lenient server, behind a proxy that has decoded it once already."""
    uri = _DROPPED.sub("", unquote(unquote(uri)))
    if not (found := _URI.match(uri)):
        return uri
    root, path, rest = found.groups()
    path = re.sub(r"[/\\]+", "/", path)
    end = "/" if path.endswith("/") and path != "/" else ""
    return root.lower() + (path and posixpath.normpath(path)) + end + rest


def without_query(uri: str) -> str:
    return re.split("[?#]", uri, maxsplit=1)[0]


READINGS: tuple[Callable[[str], str], ...] = (_decoded_in_parts, unquote, _normalized)
