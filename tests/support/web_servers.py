"""A web server in a process group of its own, on a loopback port."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from support.serving import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    with suppress(ConnectionError, HTTPException):
        connection.request("GET", path, headers={"Connection": "close"})
        return connection.getresponse().read()
    return None


@contextmanager
def serving(command, *launcher):
    port = free_port()
    words = [sys.executable, "-m", *launcher, *command.format(port=port).split()]
    server = subprocess.Popen(words, start_new_session=True)
    try:
        eventually(lambda: get(port, "/pid") or server.poll() is not None)
        yield server, port
        server.terminate()
        server.wait(60)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
