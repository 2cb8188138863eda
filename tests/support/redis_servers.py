"""Real Redis servers on loopback, for as long as a `with` block lasts."""

import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress

import redis

from support.serving import eventually
from support.web_servers import free_port

SLOTS = 16384


class RedisServer:
    def __init__(self, *options):
        self.port, self._options = free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port)
        self._folder = tempfile.TemporaryDirectory()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            [*command, *self._options], cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        eventually(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop()
        self._folder.cleanup()


@contextmanager
def redis_cluster():
    """Three masters, each with a third of the slots."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        options = "--cluster-enabled", "yes", "--cluster-port"
        nodes = [stack.enter_context(RedisServer(*options, str(bus))) for bus in buses]
        for index, node in enumerate(nodes):
            slots = range(SLOTS * index // 3, SLOTS * (index + 1) // 3)
            node.client.execute_command("CLUSTER", "ADDSLOTS", *slots)
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(
            lambda: all(b"cluster_state:ok" in n.client.execute_command("CLUSTER", "INFO") for n in nodes)
        )
        yield nodes
