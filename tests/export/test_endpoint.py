import ssl
import subprocess
import threading
import time
from contextlib import closing
from pathlib import Path

import grpc
import pytest
import requests
from google.rpc import error_details_pb2, status_pb2
from opentelemetry import context, trace

from mawl.export import endpoint, transports
from mawl.store import TraceStore
from support.exported import names, stored_names
from support.receivers import GrpcReceiver, HttpReceiver

MANY = [f"span {n}" for n in range(300)]


def unsent_names():
    return names(*TraceStore.default().unsent())


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(endpoint, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(endpoint, "BATCH_BYTES", 10_000)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")


@pytest.fixture
def certificate():
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem"
        " -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    return Path("cert.pem").read_bytes()


@pytest.fixture
def https(certificate):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("cert.pem", "key.pem")
    with closing(HttpReceiver(tls)) as receiver:
        yield receiver


def test_spans_arrive_filtered_and_linked(telemetry, receiver, caplog):
    telemetry.start(endpoint=receiver.url)
    with trace.get_tracer("framework").start_as_current_span("parent", attributes={"input.value": "private"}):
        telemetry.emit("child \ud800")
    assert telemetry.flush()
    child, parent = receiver.spans
    assert (child.name, child.parent_span_id, len(child.trace_id)) == ("child ?", parent.span_id, 16)
    assert not parent.attributes
    telemetry.close()
    assert not caplog.records
    assert list(Path().iterdir()) == []


def test_spans_are_sent_unasked(telemetry, http, eager):
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    eventually(lambda: http.names == ["a"])
    assert http.paths == ["/v1/traces"]


def test_one_span_that_the_endpoint_objects_to_does_not_cost_its_batch(telemetry, receiver, caplog):
    receiver.answer = lambda spans: any(span.name == "span 77" for span in spans) and receiver.BAD
    telemetry.start(endpoint=receiver.url)
    telemetry.emit(*MANY)
    assert not telemetry.flush()
    telemetry.close()
    assert receiver.names == [name for name in MANY if name != "span 77"]
    assert unsent_names() == ["span 77"]
    assert "did not deliver 1 span to" in caplog.text


def test_a_span_too_large_for_grpc_does_not_cost_the_others(telemetry, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with closing(GrpcReceiver()) as receiver:
        telemetry.start(endpoint=receiver.url)
        telemetry.emit("before", "x" * 5_000_000, "after")
        assert not telemetry.flush()
    assert receiver.names == ["before", "after"]
    assert len(unsent_names()) == 1


def test_an_endpoint_that_objects_to_everything_is_not_asked_about_every_span(telemetry, http):
    http.answer = lambda spans: http.BAD
    telemetry.start(endpoint=http.url)
    telemetry.emit(*MANY)
    assert not telemetry.flush(20)
    assert http.attempts < 70
    assert unsent_names() == MANY


def test_a_passing_fault_is_retried(telemetry, receiver, caplog):
    receiver.answer = lambda spans: receiver.attempts == 1 and receiver.AWAY
    telemetry.start(endpoint=receiver.url)
    telemetry.emit("a", "b")
    assert telemetry.flush()
    assert receiver.names == ["a", "b"]
    assert not caplog.records


def test_a_refusal_is_not_retried_and_its_spans_are_kept(telemetry, receiver, caplog):
    receiver.answer = lambda spans: receiver.FORBIDDEN
    telemetry.start(endpoint=receiver.url)
    telemetry.emit("a", "b")
    assert not telemetry.flush()
    telemetry.close()
    assert (receiver.attempts, unsent_names()) == (1, ["a", "b"])
    assert str(receiver.FORBIDDEN) in caplog.text


def test_a_redirect_is_not_followed(telemetry, http):
    http.answer, http.failure_headers = lambda spans: 307, {"Location": f"{http.url}/elsewhere"}
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    assert not telemetry.flush()
    assert http.paths == ["/v1/traces"]


def test_an_endpoint_that_asks_for_a_pause_gets_it(telemetry, receiver):
    retry, status = error_details_pb2.RetryInfo(retry_delay={"seconds": 60}), status_pb2.Status(code=14)
    status.details.add().Pack(retry)
    receiver.trailers = [("grpc-status-details-bin", status.SerializeToString())]
    receiver.failure_headers = {"Retry-After": "60"}
    receiver.answer = lambda spans: receiver.AWAY
    telemetry.start(endpoint=receiver.url)
    telemetry.emit("a")
    assert not telemetry.flush()
    telemetry.close()
    assert (receiver.attempts, unsent_names()) == (1, ["a"])


def test_spans_that_the_endpoint_discards_are_counted_and_not_sent_again(telemetry, receiver, caplog):
    receiver.discard = 2
    telemetry.start(endpoint=receiver.url)
    telemetry.emit("a", "b", "c")
    assert not telemetry.flush()
    telemetry.close()
    assert receiver.attempts == 1
    assert "kept=0 dropped=2" in caplog.text


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_with_nobody_listening_spans_are_kept_and_counted(telemetry, nobody, protocol, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    telemetry.start(endpoint=nobody.replace("//", "//me:hunter2@"))
    telemetry.emit("a", "b")
    telemetry.close()
    assert unsent_names() == stored_names() == ["a", "b"]
    assert f"did not deliver 2 spans to {nobody}" in caplog.text
    assert "mawl export" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_burst_beyond_memory_waits_in_the_store_and_all_of_it_arrives(telemetry, http, little_memory):
    slow = threading.Event()
    http.answer = lambda spans: not slow.wait(20)
    telemetry.start(endpoint=http.url)
    telemetry.emit(*MANY)
    assert len(unsent_names()) > 200
    slow.set()
    assert telemetry.flush(20)
    assert sorted(http.names) == sorted(MANY)
    assert stored_names() == []


def test_in_a_long_outage_spans_move_to_the_store_and_are_sent_after_it(telemetry, http, eager, monkeypatch):
    monkeypatch.setattr(endpoint, "OUTAGE_SECONDS", 0.02)
    kept = threading.Event()
    keep = TraceStore.keep_unsent
    monkeypatch.setattr(TraceStore, "keep_unsent", lambda *args: (keep(*args), kept.set())[0])
    http.answer = lambda spans: not kept.is_set() and http.AWAY
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    eventually(lambda: http.names == ["a"])
    assert telemetry.flush()
    assert stored_names() == []


def test_with_no_endpoint_and_no_store_memory_is_bounded_and_drops_are_counted(
    telemetry, http, little_memory, caplog
):
    Path(".mawl").write_text("a file is in the way")
    http.answer = lambda spans: http.AWAY
    telemetry.start(endpoint=http.url)
    telemetry.emit(*MANY)
    assert not telemetry.flush()
    http.answer = lambda spans: None
    telemetry.close()
    assert 0 < len(http.names) < 60
    assert f"kept=0 dropped={len(MANY) - len(http.names)}" in caplog.text
    assert caplog.text.count("cannot keep") == 1


def test_an_instrumented_http_client_is_told_not_to_trace_the_export(telemetry, http, monkeypatch):
    seen, send = [], transports.Http.send

    def watched(*args):
        seen.append(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))
        return send(*args)

    monkeypatch.setattr(transports.Http, "send", watched)
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    assert telemetry.flush()
    assert seen == [True]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_mutual_tls(telemetry, certificate, protocol, monkeypatch):
    if protocol == "grpc":
        key = Path("key.pem").read_bytes()
        receiver = GrpcReceiver(grpc.ssl_server_credentials([(key, certificate)], certificate, True))
    else:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="cert.pem")
        tls.load_cert_chain("cert.pem", "key.pem")
        tls.verify_mode = ssl.CERT_REQUIRED
        receiver = HttpReceiver(tls)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "cert.pem")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_KEY", "key.pem")
    with closing(receiver):
        for name in "before it is trusted", "after":
            telemetry.start(endpoint=receiver.url)
            telemetry.emit(name)
            telemetry.close()
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem")
    assert receiver.names == ["after"]


def test_a_tls_endpoint_that_hangs_up_is_retried(telemetry, https, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem")
    https.hang_ups = 1
    telemetry.start(endpoint=https.url)
    telemetry.emit("a")
    assert telemetry.flush()
    assert (https.hang_ups, https.names, unsent_names()) == (0, ["a"], [])
    assert not caplog.records


def test_the_otlp_certificate_outranks_that_of_requests(telemetry, https, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    telemetry.start(endpoint=https.url)
    telemetry.emit("a")
    assert telemetry.flush()


def test_an_untrusted_endpoint_is_refused_though_the_certificate_variable_is_empty(
    telemetry, https, monkeypatch, caplog
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", "")
    telemetry.start(endpoint=https.url)
    telemetry.emit("a")
    assert not telemetry.flush()
    assert (https.names, unsent_names()) == ([], ["a"])
    assert "the TLS handshake failed" in caplog.text


@pytest.mark.parametrize(
    ("page", "delivered"),
    [
        (("text/html; charset=utf-8", b"<title>Sign in</title>"), False),
        (("text/plain", b"\n<!DOCTYPE html><p>Jaeger"), False),
        (("text/html", b""), True),  # the default type of many web frameworks
        (("application/json", b"{}"), True),
    ],
)
def test_a_web_page_is_not_a_delivery(telemetry, http, page, delivered):
    http.page = page
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    assert telemetry.flush() == delivered
    assert (http.attempts, unsent_names()) == (1, [] if delivered else ["a"])


@pytest.mark.parametrize(
    ("headers", "user", "sent"),
    [("Authorization=Bearer%20abc", "", "Bearer abc"), ("", "me:pw@", "Basic bWU6cHc="), ("", "", None)],
)
def test_only_the_users_own_credentials_are_sent_and_never_netrcs(
    telemetry, http, headers, user, sent, monkeypatch
):
    Path("netrc").write_text("default login builder password private\n")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", headers)
    telemetry.start(endpoint=http.url.replace("//", f"//{user}"))
    telemetry.emit("a")
    assert telemetry.flush()
    assert http.headers[0].get("authorization") == sent


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
@pytest.mark.parametrize(
    ("compression", "used"), [("gzip", "gzip"), ("deflate", "deflate"), ("zstd", None), ("", None)]
)
def test_the_official_exporter_makes_the_request(telemetry, http, protocol, compression, used, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", compression)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "7.5")
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    assert telemetry.flush()
    assert (http.names, http.headers[0].get("content-encoding")) == (["a"], used)
    assert http.headers[0]["user-agent"].startswith("OTel-OTLP-Exporter-Python/")


def test_a_malformed_header_is_not_logged(telemetry, http, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter2%0Amore")
    telemetry.start(endpoint=http.url)
    telemetry.emit("a")
    assert not telemetry.flush()
    assert unsent_names() == ["a"]
    assert "hunter2" not in caplog.text
