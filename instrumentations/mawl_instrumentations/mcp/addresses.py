"""How this process reaches a server. Policies match it and spans show it, so it holds no credentials."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from mawl import gate, semconv
from mawl.gate import REDACTED, redacted

_URL = re.compile(r"(?<![\w+.-])([a-zA-Z][\w+.-]*://)(?:[^\s/?#]*@)?([^\s?#]*)\S*")
# Hosted servers often take their key as part of the path: a UUID, or a long run of letters and digits.
_KEY = re.compile(r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}|(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{20}")


class Address(NamedTuple):
    text: str
    attributes: dict[str, str | int]
    nearby: bool = False  # whether the server could be this very process

    @property
    def is_remote(self) -> bool:
        return semconv.SERVER_ADDRESS in self.attributes and not self.nearby


IN_PROCESS = Address("(in-process)", {}, nearby=True)
UNKNOWN = Address(gate.SERVER_UNKNOWN, {})


def of_url(url: str) -> Address:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme in ("https", "wss") else 80)
    text = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{_without_keys(parts.path)}"
    return Address(
        redacted(text),
        {
            semconv.NETWORK_TRANSPORT: "tcp",
            semconv.SERVER_ADDRESS: parts.hostname or "",
            semconv.SERVER_PORT: port,
        },
        nearby=parts.hostname in ("localhost", "127.0.0.1", "::1"),
    )


def of_command(command: str, arguments: Sequence[str]) -> Address:
    words = redacted([command, *map(_argument, arguments)])
    return Address(" ".join(words), {semconv.NETWORK_TRANSPORT: "pipe"})


def _argument(word: str) -> str:
    if re.fullmatch(r"[\w=+-]+", word):  # no path, package or image, which may be pinned by its hash
        return _without_keys(word)
    return _URL.sub(_bare_url, word)


def _bare_url(found: re.Match[str]) -> str:
    host, slash, path = found[2].partition("/")
    return f"{found[1]}{host}{slash}{_without_keys(path)}"


def _without_keys(path: str) -> str:
    return "/".join(REDACTED if _KEY.search(part) else part for part in path.split("/"))
