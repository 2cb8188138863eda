"""The base class of Jaeger and Tempo: searches for traces and fetches them, over HTTP."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from mawl._internal import http
from mawl._internal.urls import check_url
from mawl.traces import formats
from mawl.traces.source import MAX_DOCUMENT
from mawl.traces.span import Span, TraceError

T = TypeVar("T")

TIMEOUT = 60.0  # seconds of silence
_LONGEST_PAUSE = 20.0  # seconds


class _Retry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """A backend may ask for hours, in which the command would seem to hang."""
        return min(super().parse_retry_after(retry_after), _LONGEST_PAUSE)


_RETRY = _Retry(
    total=3,
    connect=0,
    read=False,
    backoff_factor=0.5,
    status_forcelist=(429, 502, 503, 504),
    raise_on_status=False,
)
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", re.ASCII)


class PartialTrace(TraceError):
    """The backend has only part of one trace. Others may be whole."""


class Refusal(TraceError):
    """An answer with an HTTP error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class WindowTooLong(TraceError):
    """The backend would search a shorter one."""


class Page(NamedTuple):
    starts: dict[str, int]  # of each trace found, by its id
    finished: bool = True  # false if the backend says that it did not look everywhere
    limit_needed: int = 0  # a search with a lower limit than this may have stopped early, though it is short
    traces: Mapping[str, list[Span]] = {}  # if the backend answers a search with spans


class Backend(ABC):
    """Messages name only the host, since the rest of a URL, like a header, may hold a credential."""

    product: ClassVar[str]
    usual_port: ClassVar[int]
    page_size: ClassVar[int]
    tick: ClassVar[int]  # the shortest window that it can search, in nanoseconds

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        parts = urlsplit(check_url(url, f"{self.product}'s address"))
        self._base = parts._replace(path=parts.path.rstrip("/"), fragment="")
        self.name = f"{self.product} at {parts.netloc}"
        if not all(_HEADER.fullmatch(f"{name}:{value}") for name, value in (headers or {}).items()):
            raise TraceError("a header is written `Name: value`, in ASCII and on one line")
        self._session = http.Session()
        self._session.headers.update({"Accept": "application/json", **(headers or {})})
        self._session.mount(f"{parts.scheme}://", HTTPAdapter(max_retries=_RETRY))

    @abstractmethod
    def find(self, service: str, start: int, end: int, limit: int, conversation: str | None) -> Page:
        """Up to `limit` of the traces in which a service has a span between two times.

        It may leave out those in which no such span is in the `conversation`.
        """

    @abstractmethod
    def fetch(self, trace_id: str) -> list[Span]:
        """A trace's spans, or none if there is no such trace."""

    @abstractmethod
    def services(self) -> list[str]:
        """The services that it has heard from. It raises if the address is not that of such a backend."""

    def delay(self) -> float:
        """For how many seconds a new span is left out of searches."""
        return 0

    def close(self) -> None:
        self._session.close()

    def get(self, path: str, query: Mapping[str, str | int] | None = None) -> bytes | None:
        """The answer's body, or None for 404."""
        url = self._base._replace(path=self._base.path + path).geturl()
        try:
            response = self._session.get(url, params=query, timeout=TIMEOUT, stream=True)
            body = http.read(response, MAX_DOCUMENT)
        except requests.Timeout:
            raise TraceError(f"{self.name} did not answer in {TIMEOUT:g} s") from None
        except requests.exceptions.SSLError:
            raise TraceError(
                f"{self.name} failed the TLS handshake; REQUESTS_CA_BUNDLE names a private authority"
            ) from None
        except requests.RequestException:
            raise TraceError(f"{self.name} cannot be reached, or broke off its answer") from None
        if len(body) > MAX_DOCUMENT:
            raise TraceError(f"{self.name} answered with over {MAX_DOCUMENT >> 20} MiB")
        if response.status_code == 404:
            return None
        if response.status_code != 200:
            status = response.status_code
            raise Refusal(f"{self.name} answered with HTTP {status}{_why(response, body)}", status)
        return body

    def spans_in(self, body: bytes | None) -> list[Span]:
        try:
            return formats.read(body) if body else []
        except ValueError:
            raise self._wrong_api() from None

    def decode(self, body: bytes | None, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(body or b"", type=shape, strict=False)
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise self._wrong_api() from None

    def _wrong_api(self) -> TraceError:
        return TraceError(
            f"{self.name} does not answer as {self.product}'s query API does; "
            f"give that API's base URL, which usually has port {self.usual_port}"
        )


def _why(response: requests.Response, body: bytes) -> str:
    if response.status_code in (401, 403):
        return "; give credentials with --header, or in MAWL_BACKEND_HEADERS"
    if 300 <= response.status_code < 400:
        return ", a redirect, which mawl does not follow; give the final URL, or credentials if it is a login"
    said = " ".join(body[:300].decode(errors="replace").split())
    return f": {said!r}" if said else ""
