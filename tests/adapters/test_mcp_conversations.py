"""A gated server keeps one run's state for each client's session. These pass on mcp 1.x and 2.x."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import mcp
import pytest
from mcp.client.stdio import stdio_client

import mawl
from mawl.evaluation.preview import preview
from mawl.traces import Reader
from support import depot
from support.depot import over, transport_to
from support.traced import deny

pytestmark = pytest.mark.slow

POLICY = {
    "version": 1,
    "default": "allow",
    "agents": {"app": {"budget": {"tool_calls": 2}}},
    "tools": {"refund": {"after": ["track"]}},
}
TRACK, REFUND = ("track", {"order": "A"}), ("refund", {})


def command(folder, policy, *more):
    (folder / "policy.json").write_text(json.dumps(policy))
    return [sys.executable, "-P", depot.__file__, str(folder), *more]


@contextmanager
def listening(folder, path, policy=POLICY):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{path}"
        served = command(folder, policy, str(listener.fileno()), path)
        process = subprocess.Popen(served, pass_fds=[listener.fileno()])
    try:
        yield url
    finally:
        process.kill()
        process.wait()


@asynccontextmanager
async def with_no_handshake(transport):
    async with mcp.Client(transport, mode="2026-07-28") as client:
        yield client


def ran(folder):
    return (folder / "ran").read_text().splitlines()


async def two_sessions(connect):
    async with connect() as first, connect() as second:
        for client, call in (
            (first, TRACK),
            (second, REFUND),
            (first, REFUND),
            (first, REFUND),
            (second, TRACK),
        ):
            await client.call_tool(*call)


@pytest.mark.parametrize("path", ["sse", pytest.param("mcp", marks=pytest.mark.needs("mcp>=1.8"))])
def test_each_session_over_http_has_its_own_gates_and_budget(tmp_path, path):
    with listening(tmp_path, path) as url:
        asyncio.run(two_sessions(lambda: over(transport_to(url))))

    assert ran(tmp_path) == ["track A", "refund", "track A"]


@pytest.mark.parametrize(
    "opening", [over, pytest.param(with_no_handshake, marks=pytest.mark.needs("mcp>=2"))]
)
def test_a_stdio_connection_is_a_session(tmp_path, opening):
    program, *arguments = command(tmp_path, POLICY, "stdio")
    server = mcp.StdioServerParameters(command=program, args=arguments)
    asyncio.run(two_sessions(lambda: opening(stdio_client(server, sys.__stderr__))))

    assert ran(tmp_path) == ["track A", "refund", "track A"]
    runs = sorted(Reader([tmp_path / "server.json"]), key=lambda run: run.start)
    previewed = preview(mawl.Policy(**POLICY), runs)
    assert (previewed.changes, previewed.verdicts["deny"]) == ([], 2)


@pytest.mark.needs("mcp>=2")
def test_requests_with_no_session_share_only_a_total(tmp_path):
    async def work(url):
        async with with_no_handshake(url) as client:
            for call in TRACK, REFUND, TRACK, TRACK, TRACK:
                await client.call_tool(*call)

    total = deny(tool="track", per="all", when={"count": {"gt": 3}})
    with listening(tmp_path, "mcp", {**POLICY, "rules": [total]}) as url:
        asyncio.run(work(url))

    assert ran(tmp_path) == ["track A"] * 3
