"""`mawl mcp proxy` as a client starts it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from typer.testing import CliRunner

from mawl.cli.app import app
from mawl.errors import MawlError
from support.command import mawl
from support.proxying import (
    CAP,
    HELLO,
    PROXY,
    RAW_SERVER,
    SDK_SERVER,
    call,
    is_running,
    listening,
    noted,
    on_a_loop,
    paid,
    policy_file,
    result,
    rpc,
    running,
    say,
    sdk_server,
    text_of,
)
from support.shipping import ShippingServer
from support.traced import deny, read_spans

slow = pytest.mark.slow


def tell(process, message):
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()


def ask(process, message):
    tell(process, message)
    return json.loads(process.stdout.readline())


def soon(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "name one server"),
        ("--url http://127.0.0.1:1/mcp -- sh", "name one server"),
        ("-- no-such-program", "cannot find a program"),
        ("--url 127.0.0.1:1", "must be an http or https URL"),
        ("--url http://ann:hunter2@127.0.0.1:1", "no user name or password"),
        ("--url http://127.0.0.1:1 --headers-file missing", "missing: No such file"),
        ("--headers-file headers -- sh", "is for a server at --url"),
        ("--token-file token -- sh", "give --port too"),
        ("--watch -- sh", "needs --policy"),
        ("--policy missing.yaml -- sh", "missing.yaml"),
        ("--port 0 --host 0.0.0.0 -- sh", "needs a token"),
    ],
)
def test_a_mistake_is_named(arguments, said):
    with pytest.raises(MawlError, match=said):
        CliRunner().invoke(app, ["mcp", "proxy", *arguments.split()], catch_exceptions=False)


@slow
@pytest.mark.parametrize("through", ["pipes", "files"])
def test_only_protocol_is_written_and_what_was_sent_before_the_end_is_answered(through):
    sent = [rpc("initialize", HELLO, 0), say("junk", result("$PAD"), pad=2**20 - 200)]
    sent += [call("send_refund", 2, amount=900), call("echo", 3, text="x" * 2**21), call("echo", 4)]
    Path("in").write_bytes(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, sent)).encode())
    command = [*PROXY, "--policy", policy_file(rules=[CAP]), "--max-mb", "1", "--", *RAW_SERVER]
    with Path("in").open() as given, Path("out").open("w") as out:
        if through == "files":
            subprocess.run(command, stdin=given, stdout=out, check=True, timeout=60)
        else:
            out.write(subprocess.check_output(command, input=given.read(), text=True, timeout=60))
    got = {message["id"]: message for message in noted("out")}
    assert (len(noted("out")), len(text_of(got[1])), text_of(got[4])) == (5, 2**20 - 200, "{}")
    assert got[2]["result"]["isError"]
    assert "over the limit" in got[3]["error"]["message"]
    assert paid() == []


@slow
@pytest.mark.parametrize("ending", ["closed", "SIGTERM", "SIGINT", "SIGHUP"])
def test_a_frozen_server_and_its_helper_are_ended_and_the_spans_kept(ending):
    with running("--out", "spans.jsonl", "--", *RAW_SERVER) as proxy:
        helper = text_of(ask(proxy, call("start_helper")))
        tell(proxy, call("freeze", 2))
        soon(Path("frozen").exists)
        proxy.stdin.close() if ending == "closed" else proxy.send_signal(getattr(signal, ending))
        assert proxy.wait(30) == 0
        assert "closed" in json.loads(proxy.stdout.readline())["error"]["message"]
        assert b"Traceback" not in proxy.stderr.read()
    assert not any(map(is_running, (helper, *noted("started"))))
    assert [span.failed for span in read_spans(Path("spans.jsonl"))] == [False, True]


@slow
def test_a_client_that_goes_without_reading_ends_the_proxy():
    with running("--", *RAW_SERVER) as proxy:
        tell(proxy, say(*4 * [rpc("notifications/message", {"data": "$PAD"}, None)], result(), pad=2**23))
        proxy.stdout.read(1)
        proxy.stdout.close()
        proxy.stdin.close()
        assert proxy.wait(30) == 0
        assert b"Traceback" not in proxy.stderr.read()


@slow
def test_when_the_server_dies_the_client_is_told_and_the_proxy_fails():
    with running("--out", "spans.jsonl", "--", *RAW_SERVER) as proxy:
        assert "status 3" in ask(proxy, call("die"))["error"]["message"]
        assert proxy.wait(30) == 1
    assert [span.name for span in read_spans(Path("spans.jsonl"))] == ["tools/call die"]


@slow
def test_from_a_folder_that_cannot_be_written_to_totals_and_spans_are_kept_at_home(tmp_path):
    policy = policy_file(rules=[CAP | {"per": "all"}])
    server = ["sh", "-c", 'cd "$HOME" && exec "$@"', "sh", *RAW_SERVER]
    for amount in 60, 50:  # not even root can write to /proc
        with running("--policy", policy, "--", *server, cwd="/proc", env={"HOME": str(tmp_path)}) as proxy:
            ask(proxy, call("send_refund", amount=amount))
    assert paid() == [60]
    assert sum(len(read_spans(file)) for file in Path(".mawl/traces").glob("*.jsonl")) == 2


@slow
def test_a_recorded_session_is_previewed_as_one_run():
    with running("--record", "--out", "spans.jsonl", "--", *RAW_SERVER) as proxy:
        for amount in 60, 50:
            ask(proxy, call("send_refund", amount=amount))
    previewed = mawl("policy", "preview", policy_file(rules=[CAP]), "spans.jsonl", "--format", "json")
    assert [change["rule"] for change in json.loads(previewed.stdout)["changes"]] == ["cap"]


@slow
def test_sigterm_ends_a_listening_proxy_with_its_children():
    with listening("--out", "spans.jsonl", "--", *RAW_SERVER) as (url, proxy), running("--url", url) as near:
        ask(near, rpc("initialize", HELLO))
        tell(near, rpc("notifications/initialized", id=None))
        tell(near, call("freeze", 2))
        soon(Path("frozen").exists)
        proxy.terminate()
        assert "stopping" in json.loads(near.stdout.readline())["error"]["message"]
        assert proxy.wait(30) == 0
        assert proxy.stderr.read() == b""
    assert not is_running(*noted("started"))
    assert [span.name for span in read_spans(Path("spans.jsonl"))] == ["tools/call freeze"]


def waiting():
    return json.loads(mawl("approvals", "list", "--format", "json").stdout)["approvals"]


@slow
def test_a_held_call_is_answered_from_another_process_and_a_cancelled_one_leaves_the_queue():
    policy = policy_file(rules=[{"id": "hold", "effect": "approve", "tool": "send_refund"}])
    with running("--policy", policy, "--approver", "queue", "--", *RAW_SERVER) as proxy:
        for id in 1, 2, 3:
            tell(proxy, call("send_refund", id, amount=id))
        assert ask(proxy, call("echo", 4))["id"] == 4
        soon(lambda: Path(".mawl/state/state.db").exists() and len(waiting()) == 3)
        tell(proxy, rpc("notifications/cancelled", {"requestId": 1}, None))
        soon(lambda: len(waiting()) == 2)
        mawl("approvals", "approve", *(one["id"] for one in waiting() if one["arguments"] == {"amount": 2}))
        assert text_of(json.loads(proxy.stdout.readline())) == "paid"
        proxy.terminate()
        assert proxy.wait(30) == 0
    assert (paid(), waiting()) == ([2], [])


@slow
def test_a_stop_and_an_edited_policy_reach_an_open_session_which_keeps_its_sum():
    def is_refused(name, **arguments):
        return ask(proxy, call(name, **arguments))["result"].get("isError", False)

    store = {"MAWL_STORE": "store"}
    with running("--policy", policy_file(rules=[CAP]), "--watch", "--", *RAW_SERVER, env=store) as proxy:
        assert not is_refused("send_refund", amount=60)
        policy_file(rules=[CAP, deny(tool="env")])
        soon(lambda: is_refused("env"))
        assert is_refused("send_refund", amount=50)
        mawl("stop", "--tool", "echo", "--reason", "It loops", env=os.environ | store)
        soon(lambda: is_refused("echo"))
    assert paid() == [60]


def through_proxy(*arguments):
    return StdioServerParameters(command=PROXY[0], args=[*PROXY[1:], *arguments], env=dict(os.environ))


@asynccontextmanager
async def sdk_client(*arguments):
    async with (
        stdio_client(through_proxy(*arguments), sys.__stderr__) as pair,
        ClientSession(*pair) as client,
    ):
        await client.initialize()
        yield client


def failed(result):
    return bool(result.model_dump(by_alias=True).get("isError"))


@slow
@on_a_loop
async def test_between_the_sdks_client_and_its_server():
    async with sdk_client("--policy", policy_file(rules=[CAP]), "--", *SDK_SERVER) as client:
        results = [await client.call_tool("send_refund", {"amount": amount}) for amount in (60, 50, 30)]
    assert (paid(), list(map(failed, results))) == ([60, 30], [False, True, False])


@slow
@pytest.mark.needs("mcp>=1.8")
@on_a_loop
async def test_to_the_sdks_server_over_http(tmp_path):
    policy = policy_file(rules=[deny(tool="*", when={"args.order_id": {"eq": "B"}})])
    with ShippingServer(tmp_path) as server:
        async with sdk_client("--policy", policy, "--url", server.url) as client:
            results = [await client.call_tool("shipping_status", {"order_id": order}) for order in "ABC"]
        assert (server.asked, list(map(failed, results))) == (["A", "C"], [False, True, False])


@slow
@pytest.mark.needs("mcp>=2")
@pytest.mark.parametrize("route", ["stdio to stdio", "stdio to HTTP", "HTTP to stdio", "HTTP to HTTP"])
@on_a_loop
async def test_a_client_of_the_newest_revision_is_held_to_a_sum(route):
    from mcp import Client

    async def refunds(target):
        async with Client(target) as client:
            await client.list_tools()
            results = [await client.call_tool("send_refund", {"amount": amount}) for amount in (60, 50, 30)]
            async with (
                client.listen(tools_list_changed=True) if client.session.discover_result else nullcontext()
            ):
                return client.session.protocol_version, list(map(failed, results))

    with sdk_server(route.endswith("HTTP")) as server:
        arguments = "--policy", policy_file(rules=[CAP]), *server
        if route.startswith("HTTP"):
            with listening(*arguments) as (url, _):
                version, failures = await refunds(url)
        else:
            version, failures = await refunds(stdio_client(through_proxy(*arguments), sys.__stderr__))
    assert (paid(), failures) == ([60, 30], [False, True, False])
    assert (version >= "2026") == route.startswith("stdio")
