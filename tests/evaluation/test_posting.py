import socket
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from mawl.evaluation.posting import Unanswered, post
from support.receivers import HttpReceiver


@pytest.fixture
def http():
    with closing(HttpReceiver()) as receiver:
        yield receiver


def test_netrc_does_not_replace_the_key(http, monkeypatch):
    Path("netrc").write_text("default login builder password private\n")
    monkeypatch.setenv("NETRC", "netrc")
    assert post(http.url, b"{}", {"Authorization": "Bearer abc"}, 10) == b"{}"
    assert http.headers[0]["authorization"] == "Bearer abc"


@pytest.mark.parametrize(
    ("page", "said"),
    [(("text/html", b"<p>Sign in"), "a web page"), (("application/json", b" " * (5 << 20)), "over 4 MiB")],
    ids=["page", "large"],
)
def test_an_answer_that_cannot_be_used(http, page, said):
    http.page = page
    with pytest.raises(Unanswered, match=said):
        post(http.url, b"{}", {}, 10)


def test_the_timeout_covers_an_answer_that_trickles_in():
    done = threading.Event()

    def trickle(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n")
            while not done.wait(0.02):
                connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, args=[listener], daemon=True).start()
        started = time.monotonic()
        with pytest.raises(Unanswered, match=r"did not answer in 0\.3 s"):
            post(f"http://127.0.0.1:{listener.getsockname()[1]}", b"{}", {}, 0.3)
        done.set()
    assert time.monotonic() - started < 10
