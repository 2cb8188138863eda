"""Streamable HTTP on either side, with the proxy in this process."""

import asyncio
import json
import socket
import subprocess
from contextlib import asynccontextmanager
from functools import partial

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from mawl.errors import MawlError
from mawl.proxy import listener, remote
from mawl.proxy.child import ChildServer
from mawl.proxy.listener import Listener
from mawl.proxy.remote import RemoteServer, httpx, parse_headers
from support.proxying import (
    CAP,
    HELLO,
    RAW_SERVER,
    call,
    connected,
    heard,
    is_running,
    noted,
    on_a_loop,
    paid,
    result,
    rpc,
    say,
    text_of,
    until,
)

TOKEN = "a-token-of-some-length"
CHANGED = rpc("notifications/resources/list_changed", id=None)


@asynccontextmanager
async def served(app, **tls):
    config = uvicorn.Config(app, interface="asgi3", lifespan="off", ws="none", log_config=None, **tls)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task((server := uvicorn.Server(config)).serve([listening]))
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        finally:
            if isinstance(app, Listener):
                await app.close()
            server.should_exit = server.force_exit = True
            await serving


@asynccontextmanager
async def proxy(token=None, command=RAW_SERVER):
    app = Listener(partial(ChildServer, command), 2**20, token)
    async with served(app) as url, httpx.AsyncClient(verify=False) as http:
        yield url, http


async def begin(http, url):
    response = await http.post(url, json=rpc("initialize", HELLO))
    return {"mcp-session-id": response.headers["mcp-session-id"]}


@asynccontextmanager
async def greeted(url, headers=None):
    async with connected(RemoteServer(url, headers or {})) as client:
        await client.send(rpc("initialize", HELLO, 0))
        await client.send(rpc("notifications/initialized", id=None))
        client.got.clear()
        yield client


@on_a_loop
async def test_each_client_has_its_own_run_and_its_own_child(traced):
    traced(rules=[CAP])
    async with proxy() as (url, http):
        ann, bob = await begin(http, url), await begin(http, url)
        for session, amount in (ann, 60), (bob, 70), (ann, 50), (bob, 30):
            await http.post(url, json=call("send_refund", amount=amount), headers=session)
        assert (await http.delete(url, headers=ann)).status_code == 204
        await until(lambda: not is_running(noted("started")[0]))
        assert (await http.post(url, json=call("send_refund", amount=1), headers=ann)).status_code == 404
        died = await http.post(url, json=call("die"), headers=bob)
        assert (await http.post(url, json=rpc("ping"), headers=bob)).status_code == 404
    assert paid() == [60, 70, 30]
    assert "status 3" in died.json()["error"]["message"]


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (None, {"origin": "https://site.example"}, 403),
        (None, {"host": "site.example"}, 403),
        (TOKEN, {}, 401),
        (TOKEN, {"authorization": f"Bearer {TOKEN}x"}, 401),
        (TOKEN, {"authorization": f"Bearer {TOKEN}"}, 200),
    ],
)
@on_a_loop
async def test_no_server_starts_for_a_request_that_fails_the_access_checks(token, headers, status):
    async with proxy(token) as (url, http):
        assert (await http.post(url, json=rpc("initialize", HELLO), headers=headers)).status_code == status
    assert len(noted("started")) == (status == 200)


@on_a_loop
async def test_nothing_is_forwarded_outside_a_session_or_over_the_limit():
    async with proxy() as (url, http):
        refund = call("send_refund", amount=1, note="")
        assert (await http.post(url, json=refund)).status_code == 400
        assert (await http.post(url, json=[rpc("initialize", HELLO), refund])).status_code == 400
        assert (await http.post(url, json=refund, headers={"mcp-session-id": "made-up"})).status_code == 404
        assert (await http.get(url)).status_code == 400
        session = await begin(http, url)
        assert (await http.post(url, content=b"{", headers=session)).status_code == 400
        large = await http.post(url, json=call("send_refund", 9, note="x" * 2**21), headers=session)
    assert (large.json()["id"], "over the limit" in large.json()["error"]["message"]) == (9, True)
    assert [message["method"] for message in heard()] == ["initialize"]


@on_a_loop
async def test_a_server_that_cannot_start_is_an_error_for_that_client():
    async with proxy(command=["./missing"]) as (url, http):
        assert (await http.post(url, json=rpc("initialize", HELLO))).status_code == 502


@on_a_loop
async def test_the_session_that_has_been_idle_longest_gives_way(monkeypatch):
    monkeypatch.setattr(listener, "MOST_SESSIONS", 2)
    async with proxy() as (url, http):
        first, second = await begin(http, url), await begin(http, url)
        async with http.stream("GET", url, headers=first):
            third = await begin(http, url)
            async with http.stream("GET", url, headers=third):
                assert (await http.post(url, json=rpc("initialize", HELLO))).status_code == 503
        pings = [await http.post(url, json=rpc("ping"), headers=one) for one in (first, second, third)]
    assert [ping.status_code for ping in pings] == [200, 404, 200]


@on_a_loop
async def test_an_idle_session_ends_with_its_child(monkeypatch):
    monkeypatch.setattr(listener, "IDLE_SECONDS", 0.1)
    async with proxy() as (url, http):
        session = await begin(http, url)
        await until(lambda: not is_running(*noted("started")))
        assert (await http.post(url, json=rpc("ping"), headers=session)).status_code == 404


@on_a_loop
async def test_messages_sent_without_waiting_follow_the_handshake():
    sent = [rpc("initialize", HELLO, 0), rpc("notifications/initialized", id=None), call("echo")]
    async with proxy() as (url, _), connected(RemoteServer(url, {})) as client:
        await asyncio.gather(*map(client.send, sent))
    assert heard() == sent


@on_a_loop
async def test_a_held_call_is_kept_alive_and_does_not_run_once_its_client_has_gone(traced, monkeypatch):
    monkeypatch.setattr(listener, "_SILENT_SECONDS", 0.05)
    answer = asyncio.Event()

    async def approver(_):
        return await answer.wait()

    traced(rules=[{"id": "hold", "effect": "approve", "tool": "send_refund"}], approver=approver)
    async with proxy() as (url, http):
        session = await begin(http, url)
        async with http.stream("POST", url, json=call("send_refund", amount=1), headers=session) as held:
            assert await anext(held.aiter_lines()) == ":"
        await until(lambda: traced.spans)
        answer.set()
        await http.post(url, json=call("send_refund", amount=2), headers=session)
    assert paid() == [2]


@on_a_loop
async def test_what_a_server_says_unasked_crosses_http_both_ways():
    asking = rpc("sampling/createMessage", {"messages": []}, "s")
    answer = {"jsonrpc": "2.0", "id": "s", "result": {"role": "assistant"}}
    async with proxy() as (url, _), greeted(url) as client:
        await client.send(say(asking, result(), CHANGED))
        await until(lambda: len(client.got) == 3)
        await client.send(answer)
        slow = client.send(say(id=2))
        await until(lambda: len(heard("tools/call")) == 2)
        await client.send(rpc("notifications/cancelled", {"requestId": 2}, None))
        await until(lambda: heard("notifications/cancelled"))
    assert await slow is None or "error" in slow.result()
    assert client.got[0] == asking
    assert CHANGED in client.got
    assert answer in heard()


class Hosted:
    """A server over HTTP that answers each tool call as a test says."""

    def __init__(self, respond):
        self.respond, self.requests = respond, []

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.append(request)
        message = json.loads(await request.body() or "{}")
        if message.get("method") == "initialize":
            hello = {"jsonrpc": "2.0", "id": message["id"], "result": {"protocolVersion": "2025-06-18"}}
            response = JSONResponse(hello, headers={"mcp-session-id": "s-1"})
        elif message.get("method") == "tools/call" or "last-event-id" in request.headers:
            response = self.respond(request)
        else:
            response = Response(None, 405 if request.method == "GET" else 202)
        await response(scope, receive, send)


def events(*lines):
    return StreamingResponse(iter(lines), media_type="text/event-stream")


@on_a_loop
async def test_a_hosted_server_gets_its_headers_and_no_span_does(traced):
    traced(capture="replay")
    server = Hosted(lambda request: JSONResponse(result(f"Hello {request.headers['x-key']}", 1)))
    headers = parse_headers("\r\nX-Key : correct-horse \r\n", "headers.txt")
    async with served(server) as url, greeted(f"{url}?key=battery-staple", headers) as client:
        assert text_of(await client.send(call("echo"))) == "Hello correct-horse"
    (last,) = (request for request in server.requests if request.method == "DELETE")
    assert last.headers["mcp-session-id"] == "s-1"
    assert last.headers["mcp-protocol-version"] == "2025-06-18"
    assert traced.one("tools/call echo")["mawl.mcp.address"] == url
    assert "horse" not in traced.text
    assert "battery" not in traced.text


@pytest.mark.slow
@on_a_loop
async def test_a_server_over_tls_must_have_a_certificate_that_is_trusted(monkeypatch):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    monkeypatch.setattr(remote, "_tls", remote._tls.__wrapped__)
    server = Hosted(lambda _: JSONResponse(result(id=1)))
    async with served(server, ssl_keyfile="key.pem", ssl_certfile="cert.pem") as url:
        async with greeted(url.replace("http", "https")) as client:
            assert "ConnectError" in (await client.send(call("echo")))["error"]["message"]
        assert server.requests == []
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        async with greeted(url.replace("http", "https")) as client:
            assert await client.send(call("echo")) == result(id=1)


def test_a_bad_header_is_named_by_its_line_and_not_quoted():
    with pytest.raises(MawlError, match=r"^headers.txt:2: a header is written `Name: value`, in ASCII$"):
        parse_headers("A: b\nBearer hunter2", "headers.txt")


@on_a_loop
async def test_a_stream_that_is_closed_early_is_resumed():
    def respond(request):
        if request.headers.get("last-event-id") == "e-1":
            return events(f"data: {json.dumps(result(id=1))}\n\n")
        return events("id: e-1\nretry: 10\ndata:\n\n", 'data: {"cut')

    async with served(Hosted(respond)) as url, greeted(url) as client:
        assert await client.send(call("echo")) == result(id=1)


@on_a_loop
async def test_whatever_a_hosted_server_does_the_client_gets_an_answer():
    own_error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32602, "message": "its own words"}}
    faults = {
        "MAWL_PROXY_HEADERS": Response("Sign in", 401),
        "status 502": Response("<html>", 502),
        "its own words": JSONResponse(own_error, 400),
        "not JSON": Response("<html>"),
        "over the limit": JSONResponse(result("x" * 2**21)),
        "the limit of 1 MiB": events("data: ", "x" * 2**21, "\n\n"),
        "no response": events(": bye\n\n"),
        "status 307": RedirectResponse("/elsewhere"),
        "ended the session": Response(None, 404),
    }
    responses = iter(faults.values())
    server = Hosted(lambda _: next(responses))
    async with served(server) as url, greeted(url) as client:
        for expected in faults:
            assert expected in (await client.send(call("echo")))["error"]["message"]
        assert client.session.ended.is_set()
    assert {request.url.path for request in server.requests} == {"/mcp"}


@on_a_loop
async def test_a_redirect_to_a_last_slash_is_followed():
    def respond(request):
        return JSONResponse(result(id=1)) if request.url.path == "/mcp/" else RedirectResponse("/mcp/")

    async with served(Hosted(respond)) as url, greeted(url) as client:
        assert await client.send(call("echo")) == result(id=1)


@on_a_loop
async def test_a_server_that_is_down_is_an_error_that_shows_nothing_of_its_url():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key=hunter2"
        async with connected(RemoteServer(url, {})) as client:
            response = await client.send(rpc("initialize", HELLO))
    assert response["error"]["message"] == "The connection to the MCP server failed (ConnectError)."
