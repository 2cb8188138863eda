"""The OTLP/HTTP receiver, over a real socket."""

import errno
import gzip
import json
import os
import socket
import tracemalloc
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
from google.rpc.status_pb2 import Status
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, SpanKind, StatusCode

import mawl
from mawl.otlp import transcode
from mawl.otlp.request import merged, protobuf
from mawl.server import otlp, receiver
from mawl.server.refusal import Refusal
from mawl.store import TraceStore
from mawl.traces import parse_spans
from support import scoring
from support.scoring import bad_run, good_run
from support.serving import JSON, PROTOBUF, eventually
from support.spans import request

GZIP = {"Content-Encoding": "gzip"}


def encoded(body, media_type):
    return protobuf(body) if media_type == PROTOBUF else json.dumps(body).encode()


def stored():
    lines = [
        line for segment in TraceStore.default().segments() for line in segment.read_bytes().splitlines()
    ]
    return [span for line in lines for span in parse_spans(line)]


def spans_in(body):
    return body["resourceSpans"][0]["scopeSpans"][0]["spans"]


@pytest.mark.parametrize("media_type", [PROTOBUF, JSON])
def test_what_is_sent_scores_as_the_same_spans_in_a_file_do(server, media_type):
    trace = bad_run()
    body = encoded(trace.request(), media_type)
    halves = gzip.compress(body[:100]) + gzip.compress(body[100:])
    answer = server.post(halves, f"{media_type.upper()}; charset=utf-8", GZIP)
    assert (answer.status, answer.headers["Content-Type"]) == (200, media_type)
    assert answer.body == (b"{}" if media_type == JSON else b"")
    expected = scoring.mawl("evaluate", trace.write(), "--format", "json").out
    assert scoring.mawl("evaluate", "last", "--format", "json").out == expected
    server.work()
    assert server.get(f"/api/runs/{trace.id}").data["run"] == json.loads(expected)["runs"][0]


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip, Compression.Deflate])
def test_the_opentelemetry_exporter_is_a_client(server, compression):
    provider = TracerProvider(resource=Resource({"service.name": "depot"}), shutdown_on_exit=False)
    provider.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter(f"{server.url}/v1/traces", compression=compression))
    )
    tracer = provider.get_tracer("app")
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    with tracer.start_as_current_span("invoke_agent clerk", attributes=agent):
        tracer.start_span("GET /stock").end()
    provider.shutdown()
    server.work()
    assert [(run["service"], run["agents"]) for run in server.listed()] == [("depot", ["clerk"])]
    assert server.metric("mawl_serve_spans_total", outcome="new") == 2


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_an_instrumented_app_is_a_client(server, protocol, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    Path("policy.yaml").write_text("version: 1\nagents: {clerk: {tools: []}}\n")

    @mawl.tool
    def wire(): ...

    @mawl.agent
    def clerk():
        with suppress(mawl.PolicyDenied):
            wire()

    with mawl.instrument(policy="policy.yaml", endpoint=server.url):
        clerk()
        assert mawl.flush()
    server.work()
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1
    assert server.metric("mawl_serve_requests_total") == server.metric(
        "mawl_serve_requests_total", code="200"
    )


def test_protobuf_is_stored_with_every_field():
    kept = InMemorySpanExporter()
    provider = TracerProvider(
        resource=Resource({"host": "a"}, "https://example.com/1"), shutdown_on_exit=False
    )
    provider.add_span_processor(SimpleSpanProcessor(kept))
    tracer = provider.get_tracer("app", "2.0", "https://example.com/2", {"scoped": True})
    values = {"text": "é\n", "empty": "", "no": False, "zero": 0, "big": -(2**63), "inf": float("inf")}
    with tracer.start_as_current_span("outer", kind=SpanKind.SERVER) as outer:
        link = Link(outer.get_span_context(), {"why": 1.5})
        with tracer.start_as_current_span(
            "inner", attributes=values | {"list": [1, 2]}, links=[link]
        ) as inner:
            inner.add_event("noted", {"raw": b"\xff\x00"})
            inner.set_status(StatusCode.ERROR, "it broke")
    sent = encode_spans(kept.get_finished_spans())
    sent.resource_spans[0].scope_spans[0].spans[1].ClearField("status")  # which is there, but empty
    nested = sent.resource_spans[0].scope_spans[0].spans[0].attributes.add(key="map").value.kvlist_value
    nested.values.add(key="bytes").value.bytes_value = b"\xff\x00"
    lines = otlp.read(sent.SerializeToString(), PROTOBUF, "identity").lines
    assert ExportTraceServiceRequest.FromString(protobuf(merged(lines))) == sent
    assert parse_spans(lines[0])[0] == parse_spans(sent.SerializeToString())[0]


def test_json_as_other_languages_write_it(server):
    trace = good_run()
    body = trace.request() | {"addedLater": 1}
    for span in spans_in(body):
        span.update(traceId=trace.id.upper(), startTimeUnixNano=int(span["startTimeUnixNano"]), new=[])
    spans_in(body)[0]["name"] += "\ud83d"
    assert server.post(json.dumps(body, indent=2).replace("\n", "\r\n").encode()).data == {}
    server.send(trace)
    server.work()
    assert [(run["id"], run["score"]) for run in server.listed()] == [(trace.id, 100)]
    assert server.metric("mawl_serve_spans_total", outcome="duplicate") == len(trace.spans)


@pytest.mark.parametrize("media_type", [PROTOBUF, JSON])
def test_spans_with_bad_ids_are_rejected_and_the_rest_kept(server, media_type):
    body = bad_run().request()
    faults = [
        {"traceId": "0" * 32},
        {"traceId": "ab" * 8},
        {"spanId": ""},
        {"spanId": "0" * 16},
        {"parentSpanId": "abcd"},
    ]
    for span, fault in zip(spans_in(body), faults, strict=False):
        span.update(fault)
    answer = server.post(encoded(body, media_type), media_type)
    assert answer.status == 200
    if media_type == JSON:
        assert answer.data["partialSuccess"]["rejectedSpans"] == "5"
    else:
        partial = ExportTraceServiceResponse.FromString(answer.body).partial_success
        assert (partial.rejected_spans, "16 bytes" in partial.error_message) == (5, True)
    assert [span.span_id for span in stored()] == [span["spanId"] for span in spans_in(body)[5:]]
    assert server.metric("mawl_serve_spans_total", outcome="rejected") == 5


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"traceId": "sAAAAAAAAAAAAAAAAAAAAQ=="}, "hex"),
        ({"spanId": 7}, "hex"),
        ({"attributes": {"a": 1}}, "Expected `array | null`"),
        ({"endTimeUnixNano": "soon"}, "Expected `int`"),
        ({"endTimeUnixNano": 10**400}, "64 bits"),
    ],
)
def test_a_span_that_could_not_be_read_back_is_not_acknowledged(fault, said):
    body = good_run().request()
    spans_in(body)[1].update(fault)
    batch = otlp.read(json.dumps(body).encode(), JSON, "identity")
    assert (batch.rejected, len(parse_spans(*batch.lines))) == (1, len(spans_in(body)) - 1)
    assert said in batch.error_message


def test_an_empty_request_succeeds_and_another_format_gets_a_warning(server):
    assert server.post(b"", PROTOBUF).status == 200
    assert server.post({}).data == server.post({"resourceSpans": []}).data == {}
    assert "lowerCamelCase" in server.post({"resource_spans": [{}]}).data["partialSuccess"]["errorMessage"]
    assert TraceStore.default().segments() == []


def test_bad_requests_are_answered_with_a_status_in_their_own_format(server):
    whole = gzip.compress(json.dumps(good_run().request()).encode())
    for status, body, media_type, headers in [
        (400, b"{", JSON, {}),
        (400, b"[]", JSON, {}),
        (400, b"\xff{}", JSON, {}),
        (400, b'{"a":' + b"[" * 100_000, JSON, {}),
        (400, b"\n\xff\xff", PROTOBUF, {}),
        (400, b"{}", JSON, GZIP),
        (400, whole[:-9], JSON, GZIP),
        (400, zlib.compress(b"{}")[:-2], JSON, {"Content-Encoding": "deflate"}),
        (415, b"{}", "text/plain", {}),
        (415, b"{}", "application/grpc", {}),
        (415, b"", PROTOBUF, {"Content-Encoding": "br"}),
    ]:
        answer = server.post(body, media_type, headers)
        assert answer.status == status, body[:20]
        assert Status.FromString(answer.body).message if media_type == PROTOBUF else answer.data["message"]
    wrong = server.get("/v1/traces")
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert TraceStore.default().segments() == []
    assert server.metric("mawl_serve_requests_total", code="415") == 3


def test_metrics_and_logs_are_refused_with_the_remedy(server):
    for signal in "metrics", "logs":
        answer = server.ask("POST", f"/v1/{signal}", b"", {"Content-Type": PROTOBUF})
        assert answer.status == 404
        assert f"OTEL_{signal.upper()}_EXPORTER" in Status.FromString(answer.body).message


def test_a_gzip_bomb_is_refused_without_being_inflated(server):
    bomb = gzip.compress(b" " * 2**23) * 256  # 2 GiB
    tracemalloc.start()
    try:
        assert server.post(bomb, JSON, GZIP).status == 413
        assert tracemalloc.get_traced_memory()[1] < 4 * otlp.DEFAULT_MB * 2**20
    finally:
        tracemalloc.stop()


def test_a_body_over_the_limit_is_refused_counted_and_logged(start, caplog):
    server, full = start(max_request_mb=1), b"{}".ljust(2**20)
    assert server.post(full).status == server.post(gzip.compress(full), JSON, GZIP).status == 200
    for body, headers in (full * 8, None), (iter([full, b" "]), None), (gzip.compress(full + b" "), GZIP):
        answer = server.post(body, JSON, headers)
        assert (answer.status, "--max-request-mb" in answer.data["message"]) == (413, True)
    assert server.metric("mawl_serve_requests_total", code="413") == 3
    assert server.metric("mawl_serve_problems_total", kind="refused") == 3
    assert "over 1 MiB" in caplog.text


def test_the_limit_can_be_raised(start):
    server, trace = start(max_request_mb=24), good_run()
    trace.spans[1].attributes["note"] = "x" * 21 * 2**20
    server.send(trace)
    server.work()
    assert server.metric("mawl_runs_total", status="completed") == 1


def test_small_requests_that_would_grow_without_bound_are_refused(monkeypatch):
    monkeypatch.setattr(transcode, "MAX_VALUES", 100)
    one_resource_for_all = request([good_run().spans[0] for _ in range(100)])
    one_resource_for_all["resourceSpans"][0]["resource"]["attributes"][0]["value"]["stringValue"] = (
        "x" * 2**20
    )
    many_values = good_run().request()
    spans_in(many_values)[0]["attributes"] *= 100
    for body, media_type, said in [
        (encoded(one_resource_for_all, PROTOBUF), PROTOBUF, "to store"),
        (encoded(many_values, PROTOBUF), PROTOBUF, "values"),
        (b'{"resourceSpans":[' + b"{}," * 3_000_000 + b"{}]}", JSON, "fields"),
        (
            encoded({"resourceSpans": [{"scopeSpans": [{"spans": [{}] * 50_001}]}]}, JSON),
            JSON,
            "50,000 spans",
        ),
    ]:
        with pytest.raises(Refusal, match=said) as refused:
            otlp.read(body, media_type, "identity")
        assert refused.value.status == 413


@given(
    st.sampled_from([JSON, PROTOBUF]), st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=3)), max_size=3)
)
def test_a_damaged_request_is_refused_or_gives_lines_that_can_be_read(media_type, damage):
    body = encoded(good_run().request(), media_type)
    for share, noise in damage:
        at = int(share * len(body))
        body = body[:at] + noise + body[at + len(noise) :]
    with suppress(Refusal):
        for line in otlp.read(body, media_type, "identity").lines:
            assert line.index(b"\n") == len(line) - 1
            assert len({span.trace_id for span in parse_spans(line)}) == 1


def test_a_server_that_is_behind_asks_for_time_and_then_takes_the_spans(server, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_BACKLOG", 1000)
    first, second = good_run(), good_run()
    server.send(first)
    assert server.metric("mawl_serve_backlog_bytes") > 1000
    answer = server.post(second.request())
    assert (answer.status, answer.headers["Retry-After"]) == (429, "1")
    assert len(stored()) == len(first.spans)
    server.work()
    server.send(second)


def test_a_client_with_a_large_body_hears_that_the_server_is_behind(server, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_BACKLOG", -1)
    body = b"{}" + b" " * 15_000_000
    head = f"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Type: {JSON}\r\n"
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as client:
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        assert client.recv(100).startswith(b"HTTP/1.1 429")


def test_bodies_in_hand_are_bounded_and_a_stalled_one_is_let_go(server, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_PENDING_BYTES", 1000)
    head = (
        f"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: {JSON}\r\nContent-Length: 2000\r\n\r\n"
    )
    probe = b"{}" + b" " * 500
    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(head.encode() + b" " * 900)
        assert server.get("/healthz")  # by whose answer the loop has read the other
        eventually(lambda: server.post(probe).status == 429)
    eventually(lambda: server.post(probe).status == 200)
    monkeypatch.setattr(receiver, "BODY_SECONDS", 0.01)
    with socket.create_connection(("127.0.0.1", server.port), timeout=90) as stalled:
        stalled.sendall(head.encode())
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.parametrize(("owner", "call", "code"), [(os, "fsync", errno.EIO), (Path, "open", errno.EROFS)])
def test_nothing_is_acknowledged_that_the_disk_did_not_take(server, monkeypatch, owner, call, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    server.send(good_run())
    trace = bad_run()
    with monkeypatch.context() as broken:
        broken.setattr(owner, call, fail)
        answer = server.post(trace.request())
    assert (answer.status, answer.headers["Retry-After"]) == (503, "5")
    assert os.strerror(code) in answer.data["message"]
    server.send(trace)
    server.work()
    assert server.metric("mawl_serve_problems_total", kind="store") == 1
    assert server.metric("mawl_runs_total") == 2
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1
