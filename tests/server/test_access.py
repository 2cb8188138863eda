"""Who is let in. Addresses other than loopback are only ever decided on."""

import base64
from pathlib import Path

import pytest

from mawl import agent, flush, instrument
from mawl.errors import MawlError
from mawl.server import access, app
from mawl.server.refusal import Refusal
from mawl.store import TraceStore
from support.scoring import good_run, mawl, solo
from support.serving import Process

TOKEN = "a-token-for-the-tests"
ELSEWHERE = ["0.0.0.0", "::", "", "192.0.2.7", "2001:db8::1", "evaluator.example", "localhost.example", "0"]


@pytest.fixture
def no_socket(monkeypatch):
    def listen(host, port):
        raise MawlError("it would listen")

    monkeypatch.setattr(app, "listen", listen)


def status_for(headers, method="GET", token=None):
    try:
        access.check_request(method, {"host": "localhost:4318"} | headers, token)
    except Refusal as refusal:
        return refusal.status
    return 200


@pytest.mark.parametrize("host", ELSEWHERE)
def test_another_address_needs_a_token(host):
    with pytest.raises(MawlError, match="needs a token"):
        access.check_listening(host, None)
    access.check_listening(host, TOKEN)


@pytest.mark.usefixtures("no_socket")
def test_the_command_decides_before_it_listens(monkeypatch):
    def said(*options):
        done = mawl("serve", *options)
        assert done.code == 2
        return done.err

    assert "would listen" in said()
    assert "would listen" in said("--host", "::1")
    assert "needs a token" in said("--host", "192.0.2.7")
    Path("token").write_text(f"\ufeff{TOKEN}\r\n")
    assert "would listen" in said("--host", "192.0.2.7", "--token-file", "token")
    for weak in "", "hunter2", "sixteen letters and spaces":
        Path("token").write_text(weak)
        assert said("--token-file", "token").startswith("mawl: a token is 16 or more")
    monkeypatch.setenv("MAWL_SERVE_TOKEN", "")
    assert "needs a token" in said("--host", "192.0.2.7")
    monkeypatch.setenv("MAWL_SERVE_TOKEN", TOKEN)
    assert "would listen" in said("--host", "192.0.2.7")


def test_without_a_token_the_host_header_must_be_loopback():
    for host in "localhost", "LocalHost:80", "127.0.0.1:4318", "127.8.0.1", "[::1]:4318":
        assert status_for({"host": host}) == 200
    for host in "", "rebound.example:4318", "127.0.0.1.example", "localhost@x.example", "0.0.0.0", "[::]":
        assert status_for({"host": host}) == 403


def test_other_sites_are_refused_but_a_person_may_follow_a_link():
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document", "sec-fetch-user": "?1"}
    assert status_for(link) == status_for({"sec-fetch-site": "same-origin"}) == 200
    assert status_for(link, "POST") == status_for(link | {"sec-fetch-dest": "iframe"}) == 403
    assert status_for(link | {"sec-fetch-user": ""}) == status_for({"sec-fetch-site": "same-site"}) == 403
    assert status_for({"origin": "null", "authorization": f"Bearer {TOKEN}"}, "POST", TOKEN) == 403


def test_the_checks_stand_before_every_route(server):
    for headers in {"Host": "rebound.example"}, {"Origin": "https://other.example"}:
        assert server.post(good_run().request(), headers=headers).status == 403
        for path in "/", "/runs", "/api/runs", "/metrics", "/missing":
            assert server.get(path, headers).status == 403
    assert TraceStore.default().segments() == []
    assert server.get("/metrics", {"Authorization": "Bearer unasked"}).status == 200


def test_a_token_is_a_bearer_header_or_a_password_and_is_never_logged(start, caplog):
    caplog.set_level(0)
    server = start(token=TOKEN)
    password = "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for wrong in "", TOKEN, f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", "Bearer é", "Basic é", "Basic a":
        answer = server.get(f"/metrics?token={TOKEN}", {"Authorization": wrong})
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, 'Basic realm="mawl"')
    assert server.post(good_run().request()).status == 401
    assert TraceStore.default().segments() == []
    for right in f"Bearer {TOKEN}", f"bearer  {TOKEN}", password:
        headers = {"Authorization": right, "Host": "evaluator.example"}
        assert server.post(good_run().request(), headers=headers).status == 200
        assert server.get("/runs", headers).status == 200
    assert TOKEN not in caplog.text


def test_an_instrumented_app_sends_the_token_from_the_standard_variable(start, monkeypatch):
    server = start(token=TOKEN)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Bearer%20{TOKEN}")
    with instrument(endpoint=server.url):
        agent(name="clerk")(lambda: None)()
        assert flush()
    server.work()
    assert len(server.get("/api/runs", {"Authorization": f"Bearer {TOKEN}"}).data["runs"]) == 1


def test_health_needs_no_token_and_follows_the_scorer(start):
    server = start(token=TOKEN)
    with server.service.working():
        assert server.get("/healthz").status == 200
    assert server.get("/healthz").status == 503


def test_content_with_no_token_is_read_only_with_the_one_that_is_printed():
    with Process("--content", "--idle", 0.2) as server:
        with solo() as trace:
            trace.tool("lookup", {"name": "Ingrid Vale"})
        server.send(trace)
        server.settle()
        assert f"open {server.url}/?token={server.reading_token}\n" in server.log
        run = f"/runs/{trace.id}"
        for path in "/", "/runs", run, f"/api{run}", f"{run}?token=", "/api/problems", "/v1/../runs":
            for headers in {}, {"Authorization": f"Bearer {TOKEN}"}:
                assert server.get(path, headers).status in (401, 404), path
        assert server.get("/metrics", {}).status == server.get("/healthz", {}).status == 200
        opened = server.get(f"/?token={server.reading_token}", {})
        assert opened.status == 200
        cookie, _, options = opened.headers["Set-Cookie"].partition(";")
        assert "HttpOnly" in options
        assert "Ingrid Vale" in server.get(run, {"Cookie": cookie}).text
        assert "Ingrid Vale" in server.get(f"/api{run}").text
        assert server.get(run, {"Cookie": cookie, "Host": "rebound.example"}).status == 403


def test_a_token_is_made_only_where_content_would_be_open_and_anew_at_each_start(start):
    assert start().reading_token is start(content=True, token=TOKEN).reading_token is None
    assert start(content=True).reading_token != start(content=True).reading_token
