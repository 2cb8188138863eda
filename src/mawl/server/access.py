"""Access checks: the listening address, the token and cross-site requests. None opens a socket."""

from __future__ import annotations

import base64
import hashlib
import hmac
import ipaddress
import re
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mawl.errors import MawlError
from mawl.server.refusal import Refusal

if TYPE_CHECKING:
    from starlette.requests import HTTPConnection

SHORTEST_TOKEN = 16
BEARER = {"WWW-Authenticate": "Bearer"}  # for which a browser opens no dialog

_HOST = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+))(?::\d*)?").fullmatch
_CROSS_SITE = "a page from another site may not use this server"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="mawl"'}  # which makes a browser ask for the token


def is_loopback(host: str) -> bool:
    """Without a look-up: whoever owns a name can point it at 127.0.0.1 for a while."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_listening(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise MawlError(
            f"other machines could reach {host or 'every address'}, so it needs a token: "
            "set MAWL_SERVE_TOKEN, or give --token-file"
        )
    if token is not None:
        check_strength(token)


def check_strength(token: str) -> None:
    if not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise MawlError(
            f"a token is {SHORTEST_TOKEN} or more ASCII characters with no space, "
            "such as `openssl rand -hex 24` prints"
        )


def check_request(method: str, headers: Mapping[str, str], token: str | None) -> None:
    """Raises `Refusal`. The keys of `headers` are in lower case."""
    if _is_cross_site(method, headers):
        raise Refusal(403, _CROSS_SITE)
    if token is None:
        named = _HOST(headers.get("host", ""))
        if not (named and is_loopback(named[1] or named[2])):
            raise Refusal(403, "without a token, the Host header must be localhost or a loopback address")
    elif not is_token(offered(headers), token):
        raise Refusal(401, "send the token as `Authorization: Bearer TOKEN`, or as a password", _CHALLENGE)


def check_own_page(headers: Mapping[str, str]) -> None:
    """For a route that the server's own script posts to. Raises `Refusal` for any other page's request."""
    if "sec-fetch-site" in headers:  # which a browser sends only over TLS or to loopback
        is_own = headers["sec-fetch-site"] in ("none", "same-origin")
    else:
        is_own = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not is_own:
        raise Refusal(403, _CROSS_SITE)


class ReadingToken:
    """Made for one start of a server that shows content and was given no token. Sending needs none."""

    def __init__(self) -> None:
        self.value = secrets.token_hex(24)
        self._cookie = f"mawl-{secrets.token_hex(4)}"  # servers on one host share their cookies

    def check(self, request: HTTPConnection) -> dict[str, str]:
        """Raises `Refusal`. Returns a cookie, so that a browser needs the token in its address once."""
        if is_token(request.query_params.get("token", "").encode(), self.value):
            return {"Set-Cookie": f"{self._cookie}={self.value}; HttpOnly; Path=/; SameSite=Lax"}
        kept = request.cookies.get(self._cookie, "").encode()
        if is_token(kept, self.value) or is_token(offered(request.headers), self.value):
            return {}
        advice = (
            "open the address that `mawl serve` printed, or send its token as `Authorization: Bearer TOKEN`"
        )
        raise Refusal(401, f"this server shows captured content, so {advice}", BEARER)


def _is_cross_site(method: str, headers: Mapping[str, str]) -> bool:
    if "origin" in headers:  # on these routes the server's own pages only GET, which carries none
        return True
    if headers.get("sec-fetch-site", "none") in ("none", "same-origin"):
        return False
    # A person who follows a link, say from an alert, gets a page that the other site cannot read.
    followed = method, headers.get("sec-fetch-dest"), headers.get("sec-fetch-user")
    return followed != ("GET", "document", "?1")


def is_token(given: bytes, token: str) -> bool:
    return hmac.compare_digest(_digest(given), _digest(token.encode()))


def has_bearer(headers: Mapping[str, str]) -> bool:
    return headers.get("authorization", "").lower().startswith("bearer ")


def offered(headers: Mapping[str, str]) -> bytes:
    """The token in the `Authorization` header."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


def _digest(secret: bytes) -> bytes:
    """Of one length, so that the time of a comparison does not give away even that."""
    return hashlib.sha256(secret).digest()
