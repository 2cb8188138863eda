"""The launcher's policy and store reach every server's workers, and their spans arrive."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from mawl.store import TraceStore
from support import operating
from support.command import mawl, script
from support.receivers import HttpReceiver
from support.redis_servers import RedisServer
from support.serving import eventually
from support.traced import read_spans
from support.web_servers import get, serving

pytestmark = pytest.mark.slow

POLICY = """
version: 1
default: allow
rules:
  - {id: large, effect: deny, tool: refund, when: {args.amount: {gt: 100}}}
"""
SHOP = """
    import os, sys, time
    from pathlib import Path
    import mawl

    PAID = Path("paid").absolute()

    @mawl.tool
    def refund(amount):
        with PAID.open("a") as paid:
            print(amount, file=paid)

    def answer(path):
        os.chdir(PAID.with_name("elsewhere"))
        try:
            path == "/pid" or refund(int(path[1:]))
        except mawl.PolicyDenied:
            pass
        return str(os.getpid()).encode()

    def wsgi(environ, start_response):
        start_response("200 OK", [])
        return [answer(environ["PATH_INFO"])]

    async def asgi(scope, receive, send):
        while scope["type"] == "lifespan":
            await send({"type": (event := (await receive())["type"]) + ".complete"})
            if event == "lifespan.shutdown":
                return
        body = answer(scope["path"])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    if __name__ == "__main__":
        from werkzeug.serving import run_simple
        run_simple("127.0.0.1", int(sys.argv[1]), wsgi, use_reloader=True)
"""
GUNICORN = "gunicorn -b 127.0.0.1:{port} --no-control-socket --graceful-timeout 20"


@pytest.fixture(autouse=True)
def _shop():
    script(SHOP, "shop.py")
    Path("policy.yaml").write_text(POLICY)
    Path("elsewhere").mkdir()


def launched(command, *options):
    return serving(command, "mawl", "run", "--policy", "policy.yaml", *options)


def paid():
    return Path("paid").read_text().split()


def decisions():
    spans = [span for segment in TraceStore.default().segments() for span in read_spans(segment)]
    return [span["mawl.policy.decision"] for span in sorted(spans, key=lambda span: span.start)]


@pytest.mark.parametrize(
    "command",
    [
        f"{GUNICORN} -k gthread --threads 2 --preload shop:wsgi",
        f"{GUNICORN} -k gevent shop:wsgi",
        f"-m {GUNICORN} -k uvicorn.workers.UvicornWorker shop:asgi",
        "hypercorn -b 127.0.0.1:{port} shop:asgi",
        "hypercorn -b 127.0.0.1:{port} -k trio shop:asgi",
        "shop.py {port}",
    ],
)
def test_a_worker_has_the_launchers_policy_and_store(command):
    with launched(command) as (server, port):
        workers = {int(get(port, f"/{amount}")) for amount in (40, 500)}

    assert server.pid not in workers
    assert (paid(), decisions()) == (["40"], ["allow", "deny"])
    assert not list(Path("elsewhere").iterdir())


@pytest.mark.parametrize(
    ("command", "on_redis"),
    [
        (f"{GUNICORN} -k gevent --preload shop:wsgi", False),
        (f"{GUNICORN} -k gevent --preload shop:wsgi", True),
        (f"{GUNICORN} -k gthread --threads 2 shop:wsgi", True),
        ("hypercorn -b 127.0.0.1:{port} shop:asgi", False),
    ],
)
def test_a_worker_queues_approvals_obeys_a_stop_and_reloads_the_policy(command, on_redis, monkeypatch, capfd):
    Path(".mawl").mkdir()
    with ExitStack() as stack:
        if on_redis:
            monkeypatch.setenv("MAWL_STATE_URL", stack.enter_context(RedisServer()).url)
        _, port = stack.enter_context(launched(command, "--approver", "queue", "--watch"))
        get(port, "/1")
        Path("next.yaml").write_text(POLICY.replace("deny", "approve"))
        Path("next.yaml").replace("policy.yaml")
        time.sleep(2)
        requests = stack.enter_context(ThreadPoolExecutor())
        held = requests.submit(get, port, "/500")
        operating.command("approvals", "approve", operating.listed()[0]["id"])
        held.result()
        held = requests.submit(get, port, "/600")
        operating.listed()
        operating.command("stop", "--tool", "refund", "--reason", "Under review.")
        held.result()
        get(port, "/2")

    assert (paid(), "Traceback" in capfd.readouterr().err) == (["1", "500"], False)


def test_so_has_the_worker_that_gunicorn_starts_on_hup():
    with launched(f"{GUNICORN} shop:wsgi") as (server, port):
        first = get(port, "/40")
        server.send_signal(signal.SIGHUP)
        eventually(lambda: get(port, "/500") not in (first, None))

    assert paid() == ["40"]


RESTARTS = """
    import os, subprocess, sys
    import shop

    how, left = sys.argv[1], int(sys.argv[2])
    if left:
        program = ["-m", __spec__.name] if __spec__ else [sys.argv[0]]
        command = [sys.executable, "-W", "default", "-Xutf8", *program, how, str(left - 1)]
        if how == "exec":
            os.execvp(sys.executable, command)
        os.chdir("elsewhere") if how == "moved" else None
        command[4] = __file__ if how == "moved" else command[4]
        sys.exit(subprocess.run(command, env={**os.environ, "RUN_MAIN": "true"}).returncode)
    assert (sys.flags.utf8_mode, sys.warnoptions, os.environ.get("MAWL_RELAUNCH")) == (1, ["default"], None)
    print(*(shop.attempt(amount) for amount in (40, 500)))
"""
ATTEMPT = """
    import mawl

    def attempt(amount):
        try:
            return mawl.tool(name="refund")(lambda amount: "paid")(amount)
        except mawl.PolicyDenied:
            return "denied"
"""


@pytest.mark.parametrize("command", ["app.py moved 1", "-m app child 1", "app.py exec 2"])
def test_a_program_that_runs_itself_again_stays_under_the_launcher(command):
    script(RESTARTS)
    script(ATTEMPT, "shop.py")

    assert mawl("run", "--policy", "policy.yaml", *command.split()).stdout == "paid denied\n"
    assert decisions() == ["allow", "deny"]


def test_another_program_is_started_as_it_was_asked_for():
    script("import os, sys; print(sys.orig_argv[1:], 'MAWL_RELAUNCH' in os.environ)", "other.py")
    script("import subprocess, sys; subprocess.run([sys.executable, 'other.py'])")
    assert mawl("run", "app.py").stdout == "['other.py'] False\n"


SERVICE = """
    import asyncio, os
    from pathlib import Path
    import mawl, shop

    def instrument():
        os.environ["OTEL_BSP_SCHEDULE_DELAY"] = os.environ["DELAY"]
        mawl.instrument("policy.yaml", endpoint=os.environ["COLLECTOR"])

    async def asgi(scope, receive, send):
        if scope["type"] == "lifespan":
            instrument()
        elif scope["path"] == "/2":
            shop.PAID.with_name("started").touch()
            while not shop.PAID.with_name("released").exists():
                await asyncio.sleep(0.02)
        await shop.asgi(scope, receive, send)

    def preloaded():
        instrument()
        return shop.wsgi
"""


@pytest.fixture
def collector(monkeypatch):
    script(SERVICE, "service.py")
    with closing(HttpReceiver()) as receiver:
        monkeypatch.setenv("COLLECTOR", receiver.url)
        yield receiver


def test_the_spans_of_a_request_that_drains_after_sigterm_arrive(collector, monkeypatch):
    monkeypatch.setenv("DELAY", "600000")
    with serving("uvicorn service:asgi --port {port}") as (server, port), ThreadPoolExecutor() as pool:
        get(port, "/1")
        pool.submit(get, port, "/2")
        eventually(Path("started").exists)
        server.terminate()
        eventually(lambda: get(port, "/pid") is None)
        Path("released").touch()
        assert server.wait(60) == -signal.SIGTERM

    assert (paid(), len(collector.spans)) == (["1", "2"], 2)


def test_a_preloaded_gevent_worker_goes_on_answering_while_it_exports(collector, monkeypatch):
    monkeypatch.setenv("DELAY", "10")
    with serving(f"{GUNICORN} --preload -k gevent service:preloaded()") as (_, port):
        for sent, amount in enumerate((1, 500, 3), 1):
            assert get(port, f"/{amount}")
            eventually(lambda sent=sent: len(collector.spans) == sent)

    assert paid() == ["1", "3"]


def test_https_still_works_in_a_program_that_patches_itself_under_the_launcher(collector):
    script("""
        from gevent import monkey
        monkey.patch_all()
        import ssl, urllib3, mawl
        assert isinstance(urllib3.util.create_urllib3_context(), ssl.SSLContext)
        mawl.tool(print)()
    """)
    mawl("run", "--endpoint", collector.url, "app.py")
    assert len(collector.spans) == 1


PIPELINED = """
    import mawl

    rule = {"id": "admin", "effect": "deny", "tool": "delete", "when": {"context.user": {"ne": "admin"}}}
    mawl.instrument(mawl.Policy(version=1, default="allow", rules=[rule]))

    async def answer(send):
        try:
            body = mawl.tool(name="delete")(lambda: b"[deleted]")()
        except mawl.PolicyDenied as denied:
            body = f"[{denied.decision.rule}]".encode()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    async def asgi(scope, receive, send):
        if scope["path"] != "/admin":
            return await answer(send)
        with mawl.scope(user="admin"):
            await answer(send)
"""


def test_the_next_request_on_a_connection_gets_nothing_of_the_last():
    script(PIPELINED)
    with (
        serving("uvicorn app:asgi --lifespan off --port {port}") as (_, port),
        socket.create_connection(("127.0.0.1", port), 60) as connection,
    ):
        first, second = "GET /admin HTTP/1.1\r\nHost: a", "GET / HTTP/1.1\r\nHost: a\r\nConnection: close"
        connection.sendall(f"{first}\r\n\r\n{second}\r\n\r\n".encode())
        answers = connection.makefile().read()

    assert [line for line in answers.split() if line.startswith("[")] == ["[deleted]", "[admin]"]
