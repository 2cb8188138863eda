"""`mawl serve` on a loopback port: in a process of its own, or in this one with the test's clock."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from mawl.evaluation import Evaluator
from mawl.server import app
from mawl.server.otlp import JSON, PROTOBUF
from mawl.server.service import Service
from mawl.state import Address
from mawl.store import TraceStore
from support.spans import request

__all__ = ["JSON", "PROTOBUF", "Process", "Stepped", "eventually"]

IDLE = 60


def eventually(condition, patience=90, pause=0.05):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(pause)
    return found


class Samples(list):
    def named(self, name, **labels):
        return [one for one in self if one.name == name and labels.items() <= one.labels.items()]

    def total(self, name, **labels):
        found = self.named(name, **labels)
        assert found, f"there is no series {name} {labels}"
        return sum(one.value for one in found)


class Client:
    port: int
    reading_token = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def ask(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)) as connection:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            body = answer.read()
        data = json.loads(body) if answer.headers["Content-Type"] == JSON else None
        text = body.decode(errors="replace")
        return SimpleNamespace(status=answer.status, headers=answer.headers, body=body, data=data, text=text)

    def get(self, path, headers=None):
        if headers is None and self.reading_token:
            headers = {"Authorization": f"Bearer {self.reading_token}"}
        return self.ask("GET", path, headers=headers)

    def post(self, body, media_type=JSON, headers=None):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        return self.ask("POST", "/v1/traces", body, {"Content-Type": media_type, **(headers or {})})

    def send(self, *parts, service="desk"):
        """Traces of `support.spans`, or lists of their spans, in one request that must be taken whole."""
        body = request([span for part in parts for span in getattr(part, "spans", part)])
        body["resourceSpans"][0]["resource"]["attributes"][0]["value"]["stringValue"] = service
        answer = self.post(body)
        assert (answer.status, answer.data) == (200, {})

    def listed(self, query=""):
        return self.get(f"/api/runs?{query}").data["runs"]

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return Samples(sample for family in families for sample in family.samples)

    def metric(self, name, **labels):
        return self.metrics().total(name, **labels)


class Process(Client):
    def __init__(self, *options, **popen):
        self._log = tempfile.TemporaryDirectory()
        command = [sys.executable, "-m", "mawl", "serve", "--port", "0", *map(str, options)]
        self._path = Path(self._log.name) / "log"
        with self._path.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, **popen)
        eventually(lambda: "serving" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(eventually(lambda: re.search(r"serving \S+:(\d+)\n", self.log))[1])
        self.reading_token = next(iter(re.findall(r"\?token=(\w+)", self.log)), None)

    @property
    def log(self):
        return self._path.read_text()

    def settle(self, **timing):
        """Wait until all that it acknowledged is scored."""

        def is_settled():
            # In this order, since reading the backlog is what opens runs.
            return not self.metric("mawl_serve_backlog_bytes") and not self.metric("mawl_serve_open_runs")

        eventually(is_settled, **timing)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.cleanup()


class Stepped(Client):
    """It scores only within `work`, and its time passes only there."""

    def __init__(
        self,
        *,
        evaluator=None,
        services=(),
        settings="",
        store=None,
        token=None,
        idle=IDLE,
        now=1000.0,
        state=None,
        **options,
    ):
        self.now = now
        self.service = Service(
            store or TraceStore.default(),
            evaluator or Evaluator(),
            idle=idle,
            state=state or Address.default(),
            services=services,
            settings=settings,
            clock=lambda: self.now,
        )
        listener = app.listen("127.0.0.1", 0)
        self.port = listener.getsockname()[1]
        site = app.App(self.service, token=token, **options)
        self.reading_token = site.reading_token and site.reading_token.value
        self._server = app.http_server(site)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def work(self, seconds=IDLE):
        for passing in 0, seconds:
            self.now += passing
            self.service.held.poll()
            while self.service.step():
                pass

    def close(self):
        self._server.should_exit = self._server.force_exit = True
        self._thread.join()
        self.service.close()
