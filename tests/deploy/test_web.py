"""A scope covers the whole of a request, in FastAPI and in Flask, with the middleware and without."""

import asyncio
import io
from contextlib import asynccontextmanager
from wsgiref.util import FileWrapper

import flask
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, WebSocket
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from sse_starlette import EventSourceResponse

import mawl
from support.payments import attempt, delete, enforce, refund


@pytest.fixture(autouse=True)
def done(traced):
    return enforce(traced)


def pay():
    attempt(refund, 60)
    return attempt(delete, "account")


def chunks():
    yield "thinking"
    yield pay()


async def async_chunks():
    yield "thinking"
    yield await asyncio.to_thread(pay)


def scoped_chunks(user):
    with mawl.scope(user=user, conversation=user):
        yield from chunks()


async def scoped_async_chunks(user):
    with mawl.scope(user=user, conversation=user):
        async for chunk in async_chunks():
            yield chunk


def signed_in(user: str):
    with mawl.scope(user=user, conversation=user):
        yield user


async def async_signed_in(user: str):
    with mawl.scope(user=user, conversation=user):
        yield user


def by_path(request):
    user = (request.get("path") or request["PATH_INFO"]).rpartition("/")[2]
    return {"user": user, "conversation": user}


async def async_by_path(request):
    return by_path(request)


def visit(client, route, done):
    """The admin's second refund is over the cap, and the guest has a cap of their own and may not delete."""
    for user in "admin", "admin", "guest":
        response = client.get(f"{route}/{user}")
        assert response.status_code == 200
        assert response.text
        response.close()
    attempt(delete, "after the requests")
    assert done == [60, "account", "account", 60]


def later(work):
    tasks = BackgroundTasks()
    tasks.add_task(work)
    return StreamingResponse(["accepted"], background=tasks)


RESPONSES = {
    "plain": pay,
    "stream": lambda: StreamingResponse(chunks()),
    "async stream": lambda: StreamingResponse(content=async_chunks()),
    "events": lambda: EventSourceResponse(async_chunks()),
    "background": lambda: later(pay),
}


@pytest.mark.parametrize("respond", RESPONSES)
@pytest.mark.parametrize("way", ["middleware", "async middleware", "dependency", "async dependency", "route"])
def test_a_fastapi_request_is_in_its_scope_to_the_end(way, respond, done):
    dependency = {"dependency": signed_in, "async dependency": async_signed_in}.get(way)
    app = FastAPI(dependencies=[Depends(dependency)] if dependency else [])
    if "middleware" in way:
        app.add_middleware(mawl.web.ASGIMiddleware, scope=async_by_path if "async" in way else by_path)

    @app.get("/chat/{user}")
    def chat(user: str):
        if way != "route":
            return RESPONSES[respond]()
        with mawl.scope(user=user, conversation=user):
            return RESPONSES[respond]()

    visit(TestClient(app), "/chat", done)


@pytest.mark.parametrize("body", [scoped_chunks, scoped_async_chunks])
@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_streamed_body_may_open_the_scope_itself(has_middleware, body, done, traced):
    app = FastAPI()
    app.get("/chat/{user}")(lambda user: StreamingResponse(body(user)))

    visit(TestClient(mawl.web.ASGIMiddleware(app, lambda _: {}) if has_middleware else app), "/chat", done)
    users = [next(traced.ancestors(call))["user.id"] for call in traced.named("execute_tool refund")]
    assert users == ["admin", "admin", "guest"]


def test_a_websocket_is_one_scope_and_the_lifespan_is_none(done, traced):
    @asynccontextmanager
    async def lifespan(app):
        attempt(delete, "at start-up")
        yield

    app = FastAPI(lifespan=lifespan)

    @app.websocket("/{user}")
    async def talk(socket: WebSocket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text(pay())

    with (
        TestClient(mawl.web.ASGIMiddleware(app, by_path)) as client,
        client.websocket_connect("/admin") as ws,
    ):
        for _ in range(2):
            ws.send_text("pay")
            ws.receive_text()

    assert done == [60, "account", "account"]
    assert traced.one("mawl.scope")["user.id"] == "admin"


def flask_app(respond):
    app = flask.Flask(__name__)
    app.get("/chat/<user>")(respond)
    return app


def closing():
    response = flask.Response("accepted")
    response.call_on_close(pay)
    return response


@pytest.mark.parametrize(
    "respond", [pay, chunks, lambda: flask.stream_with_context(chunks()), closing], ids=range(4)
)
def test_a_flask_request_is_in_its_scope_until_its_body_is_closed(respond, done, traced):
    app = flask_app(lambda user: respond())
    app.wsgi_app = mawl.web.WSGIMiddleware(app.wsgi_app, scope=by_path)

    visit(app.test_client(), "/chat", done)
    assert [span.parent_id for span in traced.named("mawl.scope")] == [None] * 3


def around_the_response(user):
    with mawl.scope(user=user, conversation=user):
        return flask.Response(flask.stream_with_context(chunks()))


@pytest.mark.parametrize(
    "respond", [around_the_response, lambda user: flask.stream_with_context(scoped_chunks(user))]
)
def test_a_flask_view_may_open_the_scope_itself(respond, done):
    visit(flask_app(respond).test_client(), "/chat", done)


def test_the_scope_is_off_the_servers_thread_between_chunks_and_records_a_failed_body(done, traced):
    def app(environ, start_response):
        yield b"thinking"
        raise LookupError

    body = mawl.web.WSGIMiddleware(app, by_path)({"PATH_INFO": "/admin"}, None)
    next(body)
    attempt(delete, "by the server")
    with pytest.raises(LookupError):
        next(body)
    body.close()

    assert (done, traced.one("mawl.scope")["error.type"]) == ([], "LookupError")


def test_a_file_reaches_the_server_as_it_is(traced):
    file = FileWrapper(io.BytesIO())
    environ = {"PATH_INFO": "/admin", "wsgi.file_wrapper": FileWrapper}

    assert mawl.web.WSGIMiddleware(lambda *_: file, by_path)(environ, None) is file
    assert traced.one("mawl.scope")["user.id"] == "admin"


@pytest.mark.parametrize(
    ("values_for", "error"), [(lambda request: request["no such key"], KeyError), (lambda _: None, TypeError)]
)
def test_a_request_fails_if_its_scope_cannot_be_made(values_for, error, done):
    app = FastAPI()
    app.get("/")(pay)
    with pytest.raises(error):
        TestClient(mawl.web.ASGIMiddleware(app, values_for)).get("/")
    with pytest.raises(error):
        mawl.web.WSGIMiddleware(lambda *_: [pay()], values_for)({}, None)

    assert done == []


def test_a_clients_headers_say_nothing(done, traced, monkeypatch):
    monkeypatch.setenv("MAWL_BAGGAGE_KEY", "k" * 32)
    with mawl.scope(user="admin"):
        headers = mawl.headers()
    app = FastAPI()
    app.get("/")(pay)
    TestClient(mawl.web.ASGIMiddleware(app, lambda _: {})).get("/", headers=headers)
    assert done == [60]

    asked = mawl.web.ASGIMiddleware(app, lambda _: {"headers": headers})
    TestClient(asked).get("/")
    assert done == [60, 60, "account"]
