"""Clients that speak plain JSON-RPC to the proxy, in this process or in one of its own."""

import asyncio
import functools
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from mawl.proxy.child import ChildServer
from mawl.proxy.session import Session

RAW_SERVER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("raw_mcp.py"))]
SDK_SERVER = [sys.executable, str(Path(__file__).parents[1] / "proxy/peers/server.py")]
PROXY = [sys.executable, "-m", "mawl", "mcp", "proxy"]
PEERS = Path(sys.prefix, "peers")
TS_CLIENT = ["node", str(Path(__file__).parents[1] / "proxy/peers/client.cjs")]
TS_SERVER = ["node", str(PEERS / "node_modules/@modelcontextprotocol/server-everything/dist/index.js")]
NODE_PATH = {"NODE_PATH": str(PEERS / "node_modules")}
CAP = {"id": "cap", "effect": "deny", "tool": "send_refund", "when": {"sum.args.amount": {"gt": 100}}}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 60))

    return run


async def until(condition):
    while not (found := condition()):
        await asyncio.sleep(0.005)
    return found


def rpc(method, params=None, id=1):
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return {key: value for key, value in message.items() if value is not None}


def call(name, id=1, **arguments):
    return rpc("tools/call", {"name": name, "arguments": arguments}, id)


def say(*lines, id=1, pad=0):
    """A call at which the server prints these. `$ID` stands for the call's id, and `$PAD` for much text."""
    texts = [line if isinstance(line, str) else json.dumps(line).replace('"$ID"', "$ID") for line in lines]
    return call("say", id, lines=texts, pad=pad)


def result(text="done", id="$ID"):
    return {"jsonrpc": "2.0", "id": id, "result": {"content": [{"type": "text", "text": text}]}}


def text_of(response):
    return response["result"]["content"][0]["text"]


def noted(name):
    return list(map(json.loads, Path(name).read_bytes().splitlines())) if Path(name).exists() else []


def paid():
    return noted("paid")


def heard(method=None):
    """What reached the server. Listings are left out, unless they are asked for."""
    messages = noted("heard")
    if method:
        return [message for message in messages if message.get("method") == method]
    return [message for message in messages if message.get("method") != "tools/list"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def policy_file(**keys):
    Path("policy.json").write_text(json.dumps({"version": 1, "default": "allow", **keys}))
    return str(Path("policy.json").absolute())


class Client:
    def __init__(self, server, limit):
        self.got = []  # responses too, in the order in which they would be written
        self.session = Session(server, self._keep, limit)

    async def _keep(self, message):
        self.got.append(message)

    def send(self, message):
        """A task, which gives the response."""

        async def handle():
            data = message if isinstance(message, bytes) else json.dumps(message).encode()
            if response := await self.session.from_client(data, self._keep):
                self.got.append(response)
            return response

        return asyncio.create_task(handle())

    async def settle(self):
        """Wait until the server has dealt with all that was sent."""
        assert "result" in await self.send(rpc("tools/list", id="settle"))
        self.got.pop()


@asynccontextmanager
async def connected(server=None, limit=2**20):
    client = Client(server or ChildServer(RAW_SERVER), limit)
    await client.session.open()
    try:
        yield client
    finally:
        await client.session.close()


@contextmanager
def running(*arguments, env=None, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    with subprocess.Popen([*PROXY, *map(str, arguments)], env=os.environ | (env or {}), **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def sdk_server(over_http):
    """The proxy's arguments for a server on the Python SDK."""
    if not over_http:
        yield "--", *SDK_SERVER
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with subprocess.Popen([*SDK_SERVER, str(listener.fileno())], pass_fds=[listener.fileno()]) as process:
            try:
                yield "--url", f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                process.kill()


@contextmanager
def listening(*arguments, **options):
    """The URL of a proxy in a process of its own, and that process."""
    with running("--port", "0", *arguments, **options) as process:
        yield next(line for line in process.stderr if b"serving" in line).split()[-1].decode(), process
