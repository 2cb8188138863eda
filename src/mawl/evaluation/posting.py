"""Posts one JSON request to an address that the user gave."""

from __future__ import annotations

import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from urllib.parse import urlsplit

import requests

from mawl._internal import http
from mawl.errors import MawlError

_LARGEST_ANSWER = 4 << 20


class Unanswered(MawlError):
    """The request failed. The message names the host alone: the rest of a URL may hold a credential."""


def post(url: str, body: bytes, headers: Mapping[str, str], timeout: float) -> bytes:
    """Return the answer's body. `timeout` covers the whole exchange, which a socket's own does not."""
    host, headers = urlsplit(url).netloc, {"Content-Type": "application/json", **headers}
    verify = ssl.get_default_verify_paths().cafile or True  # the system's may include a private authority
    done: Future[tuple[requests.Response, bytes]] = Future()

    def exchange() -> None:
        try:
            with http.Session() as session:
                sent = session.post(url, body, headers=headers, timeout=timeout, verify=verify, stream=True)
                done.set_result((sent, http.read(sent, _LARGEST_ANSWER)))
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=exchange, daemon=True).start()
    try:
        response, answer = done.result(timeout)
    except (TimeoutError, requests.Timeout):
        raise Unanswered(f"{host} did not answer in {timeout:g} s") from None
    except Exception as error:
        raise Unanswered(f"{host} cannot be reached ({type(error).__name__})") from None
    if not 200 <= response.status_code < 300:
        raise Unanswered(f"{host} answered with HTTP {response.status_code}")
    if len(answer) > _LARGEST_ANSWER:
        raise Unanswered(f"{host} answered with over {_LARGEST_ANSWER >> 20} MiB")
    if http.is_web_page(response, answer):
        raise Unanswered(f"{host} answered with a web page")
    return answer
