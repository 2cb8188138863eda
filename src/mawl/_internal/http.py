"""HTTP requests to an address that the user gave, with no credentials but those that the user gave for it."""

from __future__ import annotations

import re

import requests
from requests.auth import HTTPBasicAuth
from requests.utils import get_auth_from_url

_HTML = re.compile(rb"\s*<(!doctype |html)", re.IGNORECASE)


class Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = "mawl"
        self.auth = _url_credentials  # with no `auth`, a netrc entry replaces the user's own header

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Follow no redirect: it would turn a POST into a GET, or take the headers to another host."""


def read(response: requests.Response, limit: int) -> bytes:
    """Read a streamed response and close it. Reading stops as soon as the body is over `limit`."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(1 << 16):
            body += chunk
            if len(body) > limit:
                break
    return bytes(body)


def is_web_page(response: requests.Response, body: bytes) -> bool:
    """Login pages and single-page apps answer any request with status 200."""
    labelled = "html" in response.headers.get("content-type", "").lower()
    return bool((labelled and body.strip()) or _HTML.match(body))


def _url_credentials(request: requests.PreparedRequest) -> requests.PreparedRequest:
    credentials = get_auth_from_url(request.url or "")
    return HTTPBasicAuth(*credentials)(request) if any(credentials) else request
