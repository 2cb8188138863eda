import enum
import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from mawl.otlp import encode, request
from support.exported import names
from support.receivers import parse_json, spans_in

CONTEXT = trace.SpanContext(0xAB, 0xCD, False, trace.TraceFlags(1))
RESOURCE, SCOPE = Resource({"service.name": "desk"}), InstrumentationScope("library", "1")


def line_with(attributes, name="a"):
    span = ReadableSpan(name, CONTEXT, None, RESOURCE, attributes, instrumentation_scope=SCOPE)
    return span, encode.line(span, attributes)


def through_protobuf(*lines):
    return ExportTraceServiceRequest.FromString(request.protobuf(request.merged(lines)))


@pytest.mark.needs("opentelemetry-sdk>=1.34")  # an older encoder leaves out a scope's attributes
def test_a_full_span_equals_what_the_official_encoder_makes(make_app):
    app = make_app(
        resource=Resource({"service.name": "desk"}, "https://example.com/resource"),
        span_limits=SpanLimits(max_span_attributes=2, max_events=1, max_links=1),
    )
    remote = trace.SpanContext(1, 2, True, trace.TraceFlags(1), trace.TraceState([("vendor", "x")]))
    span = app.get_tracer("library", "1.2", "https://example.com/scope", {"team": "pay"}).start_span(
        "a",
        trace.set_span_in_context(trace.NonRecordingSpan(remote)),
        trace.SpanKind.CLIENT,
        {"a": 1, "b": ("x", "y"), "c": 0.5},
        [trace.Link(CONTEXT, {"why": "retry"})] * 2,
    )
    span.add_event("first")
    span.add_event("second", {"n": True})
    span.set_status(trace.StatusCode.ERROR, "broken")
    span.end()
    (span,) = app.exporter.get_finished_spans()
    line, official = encode.line(span, span.attributes), encode_spans([span])
    for message in spans_in(official)[0], spans_in(official)[0].links[0]:
        message.flags |= 1  # some SDK releases leave out the sampled bit
    assert parse_json(line) == through_protobuf(line) == official


def test_ids_are_hex_enums_are_numbers_and_big_integers_are_strings():
    (span,) = json.loads(line_with({"n": 7})[1])["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert (span["traceId"], span["spanId"], span["kind"]) == ("ab".zfill(32), "cd".zfill(16), 1)
    assert span["attributes"] == [{"key": "n", "value": {"intValue": "7"}}]


scalars = (
    st.text() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | st.binary()
)


@given(st.dictionaries(st.text(min_size=1), scalars | st.lists(scalars, min_size=1, max_size=3), max_size=4))
def test_any_attributes_read_back_as_the_official_encoder_writes_them(attributes):
    span, line = line_with(attributes)
    assert line.count(b"\n") == 1
    official = spans_in(encode_spans([span]))[0].attributes
    assert spans_in(parse_json(line))[0].attributes == official
    assert spans_in(through_protobuf(line))[0].attributes == official


class Colour(enum.StrEnum):
    RED = "red"


class Markup(str):
    pass


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("a\ud800b", {"stringValue": "a?b"}),
        (math.nan, {"doubleValue": "NaN"}),
        (-math.inf, {"doubleValue": "-Infinity"}),
        (2**64, {"stringValue": str(2**64)}),
        (Colour.RED, {"stringValue": "red"}),
        (Markup("<b>"), {"stringValue": "<b>"}),
        (None, {}),
        (
            {"k": [1]},
            {
                "kvlistValue": {
                    "values": [{"key": "k", "value": {"arrayValue": {"values": [{"intValue": "1"}]}}}]
                }
            },
        ),
    ],
    ids=repr,
)
def test_an_awkward_value_is_still_valid_otlp(value, written):
    _, line = line_with({"k": value})
    assert json.dumps(written, separators=(",", ":")).encode() in line
    assert through_protobuf(line).SerializeToString() == parse_json(line).SerializeToString()


def test_deep_nesting_is_cut_to_what_protobuf_will_read():
    value = "leaf"
    for _ in range(200):
        value = {"k": value}
    assert len(spans_in(through_protobuf(line_with({"k": value})[1]))) == 1


def test_a_batch_states_each_resource_and_scope_once():
    (origin,) = through_protobuf(*(line_with({}, name)[1] for name in "abc")).resource_spans
    (source,) = origin.scope_spans
    assert [span.name for span in source.spans] == ["a", "b", "c"]


def test_a_span_that_cannot_be_encoded_costs_only_itself(telemetry, internal_errors):
    telemetry.start(out="t.jsonl")
    telemetry.emit("before")
    telemetry.tracer.start_span("bad", start_time="noon").end()
    telemetry.emit("after \ud800")
    assert names(Path("t.jsonl")) == ["before", "after ?"]
    assert len(internal_errors) == 1
    internal_errors.clear()
