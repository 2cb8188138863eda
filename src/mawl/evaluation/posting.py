"""One JSON request to an address that the user gave."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from urllib.parse import urlsplit

from mawl.errors import MawlError

_LARGEST_ANSWER = 4 << 20


class Unanswered(MawlError):
    """The request failed. The message names the host alone: the rest of a URL may hold a credential."""


def post(url: str, body: bytes, headers: Mapping[str, str], timeout: float) -> bytes:
    """The answer's body. `timeout` covers the whole exchange, which a socket's own does not."""
    answer: Future[bytes] = Future()

    def exchange() -> None:
        try:
            answer.set_result(_exchange(url, body, headers, timeout))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=exchange, daemon=True).start()
    host = urlsplit(url).netloc
    try:
        return answer.result(timeout)
    except Unanswered:
        raise
    except TimeoutError:
        raise Unanswered(f"{host} did not answer in {timeout:g} s") from None
    except Exception as error:
        reason = getattr(error, "reason", error)
        raise Unanswered(f"{host} cannot be reached ({type(reason).__name__})") from None


def _exchange(url: str, body: bytes, headers: Mapping[str, str], timeout: float) -> bytes:
    from urllib import error, request

    class StayPut(request.HTTPRedirectHandler):
        """A redirect would take the key to a host that the user did not name."""

        def redirect_request(self, *_: object, **__: object) -> None:
            return None

    sent = request.Request(url, body, {"Content-Type": "application/json", "User-Agent": "mawl", **headers})
    try:
        with request.build_opener(StayPut).open(sent, timeout=timeout) as response:
            return bytes(response.read(_LARGEST_ANSWER))
    except error.HTTPError as refusal:
        refusal.close()
        raise Unanswered(f"{urlsplit(url).netloc} answered with HTTP {refusal.code}") from None
