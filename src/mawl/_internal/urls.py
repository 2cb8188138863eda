"""Addresses that a user gives. Checking one opens no connection."""

from urllib.parse import urlsplit

from mawl.errors import MawlError


def check_url(url: str, what: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username or not url.isascii() or any(map(str.isspace, url.strip())):
        raise MawlError(f"{what} must be an http or https URL, with no user name or password in it")
    return url.strip()


def below(base: str, path: str) -> str:
    """`path` under a base URL, whether or not the user already wrote it there."""
    parts = urlsplit(base)
    return parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path).geturl()
