"""Starts the real programs on the files that we ship, each on loopback ports of the test's choosing."""

import functools
import json
import os
import re
import socket
import string
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
CONFIG = ROOT / "collector-config"

http = requests.Session()
http.trust_env = False


@functools.cache
def built(name):
    paths = map(Path, subprocess.check_output([HERE / "build", "--paths"], text=True).splitlines())
    path = next(path for path in paths if path.name.startswith(name))
    if not path.exists():
        pytest.fail("Run tests/stack/build first, as `make test-stack` does.")
    return path


def eventually(check, seconds=120):
    """What `check` returns, once that is true and it no longer fails."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(AssertionError, requests.ConnectionError):
            if found := check():
                return found
        time.sleep(0.1)
    found = check()
    assert found, "It did not happen in time."
    return found


def samples(url, name, **options):
    """The labels and value of each series with this name on a metrics page."""
    families = text_string_to_metric_families(http.get(f"{url}/metrics", timeout=30, **options).text)
    return [(s.labels, s.value) for family in families for s in family.samples if s.name == name]


class Program:
    def __init__(self, folder, command, at, **environment):
        self.url, self._log = f"http://{at}", folder / f"{at.rpartition(':')[2]}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, env={"PATH": os.environ["PATH"], **environment}, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def get(self, path, **parameters):
        return http.get(self.url + path, params=parameters, timeout=30)

    def wait_for(self, answer):
        eventually(lambda: self.process.poll() is not None or answer())
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        """A Collector sends on all that it holds before it exits."""
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()


class Collector(Program):
    def send(self, request):
        """Takes an OTLP request as JSON or as a protobuf message."""
        if isinstance(request, dict):
            body, kind = json.dumps(request), "application/json"
        else:
            body, kind = request.SerializeToString(), "application/x-protobuf"
        http.post(
            f"{self.url}/v1/traces", body, headers={"Content-Type": kind}, timeout=60
        ).raise_for_status()

    def counts(self, *labels, metric="mawl_refusals_total"):
        found = {}
        for series, value in samples(f"http://{self.metrics}", metric):
            key = tuple(series.get(label) for label in labels)
            found[key] = found.get(key, 0) + value
        return found

    def comes_to(self, expected, *labels, **options):
        def agrees():
            found = self.counts(*labels, **options)
            assert found == expected, f"{found} is not {expected}"
            return True

        eventually(agrees, 60)


class Jaeger(Program):
    def spans(self, trace_id):
        found = self.get(f"/api/v3/traces/{trace_id}")
        origins = found.json()["result"]["resourceSpans"] if found.ok else []
        return [span for origin in origins for scope in origin["scopeSpans"] for span in scope["spans"]]


class Prometheus(Program):
    def query(self, expression):
        answer = self.get("/api/v1/query", query=expression).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]


class Webhook(ThreadingHTTPServer):
    request_queue_size = 4096  # Alertmanager connects once for each alert, and a flood is thousands at once

    def __init__(self):
        self.alerts = alerts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/alerts"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def firing(self, *labels):
        return {
            tuple(map(alert["labels"].get, labels)) for alert in self.alerts if alert["status"] == "firing"
        }


def configs(files, environment):
    """The arguments for these files. No address in them may be left to its default."""
    for file in files:
        addresses = re.findall(r"\$\{env:(\w+):-(?:127\.0\.0\.1|\d{4}\})", file.read_text())
        assert set(addresses) <= environment.keys(), f"{file} would use a default address"
    return [f"--config={file}" for file in files]


class Stack(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def address(self):
        """The port stays bound, with no listener, so that Linux gives it only to one who asks by number."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def start(self, kind, command, at, **environment):
        program = kind(self.folder, command, at, **environment)
        self.callback(program.stop)
        return program

    def jaeger(self):
        addresses = {name: self.address() for name in ("JAEGER_OTLP", "JAEGER_UI", "JAEGER_GRPC")}
        command = [built("jaeger"), *configs([CONFIG / "backends/jaeger.yaml"], addresses)]
        jaeger = self.start(Jaeger, command, addresses["JAEGER_UI"], **addresses)
        jaeger.otlp = addresses["JAEGER_OTLP"]
        return jaeger.wait_for(lambda: "Everything is ready" in jaeger.log)

    def collector(self, jaeger, *files, settings=(), **environment):
        environment |= {
            name: self.address() for name in ("COLLECTOR_GRPC", "COLLECTOR_HTTP", "COLLECTOR_METRICS")
        }
        host, port = self.address().split(":")
        environment |= {
            "COLLECTOR_TELEMETRY_HOST": host,
            "COLLECTOR_TELEMETRY_PORT": port,
            "JAEGER_OTLP": jaeger,
        }
        file = self.folder / f"{port}.jsonl"
        command = [built("otelcol"), *configs([CONFIG / f for f in ("collector.yaml", *files)], environment)]
        command += [f"--set={setting}" for setting in settings]
        collector = self.start(
            Collector, command, environment["COLLECTOR_HTTP"], COLLECTOR_FILE=file, **environment
        )
        collector.file, collector.metrics, collector.grpc = (
            file,
            environment["COLLECTOR_METRICS"],
            environment["COLLECTOR_GRPC"],
        )
        collector.telemetry = f"http://{host}:{port}"
        return collector.wait_for(lambda: "Everything is ready" in collector.log)

    def serve(self, *options, **environment):
        at = self.address()
        port = at.rpartition(":")[2]
        command = [
            sys.executable,
            "-m",
            "mawl",
            "serve",
            "--port",
            port,
            "--store",
            f"store-{port}",
            *options,
        ]
        server = self.start(Program, command, at, **environment)
        server.at = at
        return server.wait_for(lambda: server.get("/healthz").ok)

    def alerting(self, collector, *servers, token=""):
        """Prometheus and Alertmanager, and the webhook that they call."""
        webhook = self.enter_context(Webhook())
        self.callback(webhook.shutdown)
        folder, alerts_at, at = self.folder / "prometheus", self.address(), self.address()
        (folder / "targets").mkdir(parents=True)
        for name in ("prometheus.yaml", "rules.yaml"):
            (folder / name).symlink_to(CONFIG / "prometheus" / name)
        targets = {
            "collector": [collector.metrics],
            "collector-telemetry": [collector.telemetry.removeprefix("http://")],
            "serve": [s.at for s in servers],
            "alertmanager": [alerts_at],
        }
        for name, addresses in targets.items():
            (folder / f"targets/{name}.yaml").write_text(json.dumps([{"targets": addresses}]))
        (folder / "targets/serve-token").write_text(token)
        (folder / "alertmanager.yaml").write_text(alertmanager_config(webhook.url))

        def start(kind, program, name, at, *options):
            options = f"--config.file={folder / name}.yaml", f"--web.listen-address={at}", *options
            return self.start(kind, [program, *options, f"--web.external-url=http://{at}"], at)

        options = (
            f"--storage.path={folder}/alerts",
            "--cluster.listen-address=",
        )  # no cluster, and so no port for one
        alertmanager = start(Program, "prometheus-alertmanager", "alertmanager", alerts_at, *options)
        prometheus = start(Prometheus, "prometheus", "prometheus", at, f"--storage.tsdb.path={folder}/data")
        alertmanager.wait_for(lambda: alertmanager.get("/-/ready").ok)
        prometheus.wait_for(
            lambda: prometheus.get("/-/ready").ok and len(prometheus.query("up == 1")) == len(servers) + 2
        )
        return prometheus, webhook


def alertmanager_config(url):
    """The shipped file, as envsubst would fill it in."""
    return string.Template((CONFIG / "prometheus/alertmanager.yaml").read_text()).substitute(
        ALERT_WEBHOOK=url
    )
