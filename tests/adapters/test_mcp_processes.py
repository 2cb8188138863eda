"""An instrumented MCP server in a process of its own. These pass on mcp 1.x and 2.x."""

import asyncio
import gc
import json
import os
import socket
import subprocess
import sys
import time

import mcp
import pytest
from mcp.client.stdio import stdio_client

import mawl
from mawl.demo import scripts, team
from support import depot
from support.depot import McpError, over, plain, said, transport_to
from support.traced import deny, read_spans

KEY = "shared-by-both-ends"
TAINTED = {"context.tainted": {"eq": True}}
POLICY = {
    "version": 1,
    "agents": {
        "app": {"tools": ["track", "browse", "fetch_page"]},
        "billing": {"tools": ["refund", "ship"]},
    },
    "tools": {"fetch_page": {"output": "untrusted"}},
    "rules": [
        {"id": "tainted", "effect": "deny", "tool": "refund", "when": TAINTED},
        {"id": "tenant", "effect": "deny", "tool": "ship", "when": {"context.tenant": {"ne": "acme"}}},
    ],
}


def command(folder, *more):
    (folder / "policy.json").write_text(json.dumps(POLICY))
    (folder / "ran").write_text("")
    return [sys.executable, "-P", depot.__file__, str(folder), *more]


class Remote:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url

    def __call__(self, work, agent="billing"):
        async def connected():
            async with over(transport_to(f"{self.url}?key=in-the-query")) as session:
                return await mawl.agent(name=agent)(lambda: work(session))()

        return asyncio.run(connected())

    def call(self, name, arguments=None):
        return self(lambda session: session.call_tool(name, arguments))

    def named(self, *, trusted=True):
        return {"depot": {"url": self.url, "trusted": trusted}}

    @property
    def ran(self):
        return (self.folder / "ran").read_text().splitlines()

    def decision(self, trace_id, tool):
        """The server's span in a trace, once its exporter has written it."""
        for _ in range(500):
            for span in read_spans(self.folder / "server.json"):
                if (span.trace_id, span.get("gen_ai.tool.name")) == (trace_id, tool):
                    return span
            time.sleep(0.02)
        raise AssertionError("the server wrote no span in this trace")


@pytest.fixture(scope="module", params=["sse", pytest.param("mcp", marks=pytest.mark.needs("mcp>=1.8"))])
def _running(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("depot")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/{request.param}"
        process = subprocess.Popen(
            command(folder, str(listener.fileno()), request.param),
            pass_fds=[listener.fileno()],
            env={**os.environ, "MAWL_BAGGAGE_KEY": KEY},
        )
    yield Remote(folder, url)
    process.kill()
    process.wait()


@pytest.fixture
def remote(_running, monkeypatch):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", KEY)
    (_running.folder / "ran").write_text("")
    return _running


def test_stdio_is_one_trace_and_one_call(traced, tmp_path):
    program, *arguments = command(tmp_path, "stdio", "--token", "on-the-command-line")
    parameters = mcp.StdioServerParameters(command=program, args=arguments)

    async def work():
        async with over(stdio_client(parameters, sys.__stderr__)) as session:
            await mawl.agent(name="clerk")(lambda: session.call_tool("track", {"order": "ORD-7"}))()

    traced(mcp_servers={"depot": {"command": "*depot.py *"}})
    asyncio.run(work())

    (client,) = traced.decided("gen_ai.tool.name", "track")
    server = Remote(tmp_path, None).decision(client.trace_id, "track")
    assert (client["mawl.mcp.server"], client["network.transport"]) == ("depot", "pipe")
    assert (client.kind, server.kind, server.name) == (3, 2, "tools/call track")
    assert server["mawl.caller.verified"] is False
    both = tmp_path / "both.json"
    both.write_text(traced.text + (tmp_path / "server.json").read_text())
    assert [run.tool_calls for run in mawl.evaluate(both).runs] == [{"track": 1}]
    assert not any(text in both.read_text() for text in ("on-the-command-line", "ORD-7"))


def test_a_signed_chain_names_the_caller(traced, remote):
    traced(mcp_servers=remote.named())
    remote.call("refund")

    (client,) = traced.decided("gen_ai.tool.name", "refund")
    server = remote.decision(client.trace_id, "refund")
    assert remote.ran == ["refund"]
    assert (server["gen_ai.agent.name"], server["mawl.caller.verified"]) == ("billing", True)
    assert (client["mawl.mcp.address"], client["server.address"]) == (remote.url, "127.0.0.1")
    assert "in-the-query" not in traced.text


@pytest.mark.parametrize("key", ["", "another-key"])
def test_an_unsigned_chain_gains_nothing(traced, remote, monkeypatch, key):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", key)
    traced()

    assert plain(remote.call("refund"))["isError"]
    assert remote.ran == []
    server = remote.decision(traced.one("invoke_agent billing").trace_id, "refund")
    assert (server["error.type"], server.failed) == ("policy_denied", True)


def test_an_unsigned_chain_narrows(traced, remote, monkeypatch):
    monkeypatch.delenv("MAWL_BAGGAGE_KEY")
    traced(agents={"supervisor": {"passes": ["browse"]}})
    result = mawl.agent(name="supervisor")(lambda: remote.call("browse"))()

    assert plain(result)["isError"]
    inner = remote.decision(traced.one("invoke_agent billing").trace_id, "fetch_page")
    assert "not among the tools" in inner["mawl.policy.reason"]
    assert traced.denials == []


def test_the_server_enforces_on_a_client_without_mawl(remote):
    async def work(session):
        with pytest.raises(McpError, match="denied by policy"):
            await session.read_resource("depot://rates")
        await session.call_tool("refund")
        return await session.call_tool("browse")

    assert "mawl" not in repr(remote(work))
    assert remote.ran == []


@pytest.mark.parametrize("trusted", [True, False])
def test_scope_values_go_only_to_a_trusted_server(traced, remote, trusted):
    traced(mcp_servers=remote.named(trusted=trusted))
    with mawl.scope(tenant="acme"):
        remote.call("ship", {"parcel": {}})

    assert remote.ran == ["ship"] * trusted


def test_taint_reaches_the_server(traced, remote):
    async def work(session):
        await session.call_tool("refund")
        return await session.call_tool("refund")

    traced(mcp_servers=remote.named(trusted=False))

    assert "tainted" in said(remote(work))
    assert remote.ran == ["refund"]


def test_taint_comes_back_from_a_trusted_server(traced, remote, monkeypatch):
    async def work(session):
        await session.call_tool("track", {"order": "1"})
        await session.call_tool("track", {"order": "2"})
        page = await session.call_tool("browse")
        await session.call_tool("track", {"order": "3"})
        return page

    monkeypatch.delenv("MAWL_BAGGAGE_KEY")
    traced(mcp_servers=remote.named(), rules=[deny(tool="track", when=TAINTED)])

    assert "mawl" not in repr(remote(work))
    assert remote.ran == ["track 1", "track 2"]


def test_each_run_that_reads_through_one_session_is_tainted(traced, remote):
    @mawl.agent(name="app")
    async def reader(session, tool, order):
        await session.call_tool(tool, {"order": "0"} if tool == "track" else {})
        await session.call_tool("track", {"order": order})

    async def three_runs():
        async with over(transport_to(remote.url)) as session:
            for tool, order in ("browse", "1"), ("browse", "2"), ("track", "3"):
                await reader(session, tool, order)

    traced(mcp_servers=remote.named(), rules=[deny(tool="track", when=TAINTED)])
    asyncio.run(three_runs())

    assert remote.ran == ["track 0", "track 3"]


def test_the_address_of_a_session_from_before_instrument_is_recovered(traced, remote):
    async def work(session):
        traced(mcp_servers=remote.named())
        await session.call_tool("track", {"order": "1"})

    remote(work)
    assert traced.one("tools/call track")["mawl.mcp.server"] == "depot"


def test_sessions_from_before_instrument_keep_their_own_addresses(traced, remote, tmp_path, monkeypatch):
    program, *arguments = command(tmp_path, "stdio")
    searches, search = [], gc.get_objects

    async def work():
        piped = stdio_client(mcp.StdioServerParameters(command=program, args=arguments), sys.__stderr__)
        async with over(piped) as first, over(transport_to(remote.url)) as second:
            traced(mcp_servers={**remote.named(), "piped": {"command": "*depot.py *"}})
            monkeypatch.setattr(gc, "get_objects", lambda: searches.append(1) or search())
            for session in (second, first):
                await session.call_tool("track", {"order": "1"})

    asyncio.run(work())
    assert [span["mawl.mcp.server"] for span in traced.decided("gen_ai.tool.name", "track")] == [
        "depot",
        "piped",
    ]
    assert len(searches) == 1


def test_the_demo_gets_its_reports_from_its_server(traced):
    traced(capture="content")
    asyncio.run(team.run(scripts.GOOD))

    (search, *_) = traced.decided("gen_ai.tool.name", "search_reports")
    assert "incident-212" in search["gen_ai.tool.call.result"]
