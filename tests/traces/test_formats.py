"""Every accepted file gives the same run, and every other file one clear line."""

import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mawl.traces import Reader, TraceError, runs_from_spans, source
from support.spans import outline, read
from support.trace_files import FORMS, LINES, PLAIN, PRETTY, PROTOBUF, TRACE, framed, saved, zstd


def facts(run):
    steps = [
        (s.kind, s.name, s.span_id, s.parent and s.parent.span_id, s.start, s.end, s.outcome, s.error_message)
        for s in run.steps
    ]
    return run.id, run.service, steps, [(s.attributes, list(s.events), s.input, s.usage) for s in run.steps]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run(form, large, monkeypatch):
    monkeypatch.setattr("mawl.traces.reader.is_large", lambda _: large)
    reader = Reader([saved(FORMS[form])])
    [run] = reader
    assert facts(run) == facts(TRACE.run())
    assert (reader.spans, reader.problems) == (3, [])


def test_values_keep_their_types():
    attributes = TRACE.run().steps[1].attributes
    kept = [attributes[key] for key in ("flag", "ratio", "none", "blank", "list")]
    assert json.dumps(kept) == '[false, 0.5, 0, "", ["a", "b"]]'


def test_what_the_sdk_itself_writes():
    printed, memory = io.StringIO(), InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "desk"}), shutdown_on_exit=False)
    for exporter in ConsoleSpanExporter(out=printed), memory:
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    with tracer.start_as_current_span("invoke_agent support"):
        with (
            pytest.raises(KeyError),
            tracer.start_as_current_span("execute_tool lookup", attributes={"a": ["b"]}),
        ):
            raise KeyError("gone")
        print("the app prints too", file=printed)

    console = Reader([saved(printed.getvalue())])
    protobuf = saved(encode_spans(memory.get_finished_spans()).SerializeToString(), "p")
    for [run] in console, read(protobuf), runs_from_spans(memory.get_finished_spans()):
        assert outline(run) == ["agent support", "  tool lookup (failed)"]
        assert (run.service, run.steps[1].error, run.steps[1].attributes) == (
            "desk",
            "KeyError",
            {"a": ["b"]},
        )
        assert abs(run.start - memory.get_finished_spans()[1].start_time) < 2000
    assert console.problems == []


@pytest.mark.parametrize("damaged", [0, 1, 2])
@pytest.mark.parametrize(
    "damage", ["cut", "cut at a comma", "text", "wrong type", "no id", "not UTF-8", "deep"]
)
def test_a_damaged_line_is_reported_and_the_rest_is_read(damaged, damage):
    line = LINES[damaged]
    lines = [line.encode() for line in LINES]
    lines[damaged] = {
        "cut": line[:-40].encode(),
        "cut at a comma": line[: line.index(",") + 1].encode(),
        "text": b"Traceback (most recent call last):",
        "wrong type": line.replace('"kind": ', '"kind": [], "was": ').encode(),
        "no id": line.replace(TRACE.id, "").encode(),
        "not UTF-8": line.replace("desk", "café").encode("cp1252"),
        "deep": b'{"resourceSpans":' + b"[" * 100_000,
    }[damage]
    reader = Reader([saved(b"\n".join(lines) + b"\n")])
    [run] = reader
    assert run.span_count == 2
    assert [(problem.file, problem.line) for problem in reader.problems] == [("traces", damaged + 1)]


def test_many_damaged_lines_in_a_row_are_each_reported():
    reader = Reader([saved(f"{LINES[0][:-40]}\n" * 500 + PRETTY)])
    assert [run.span_count for run in reader] == [3]
    assert [problem.line for problem in reader.problems] == list(range(1, 501))


def test_what_only_python_writes_is_mended():
    text = PLAIN.replace("0.5", "NaN").replace("too slow", "half a pair: \\ud83d")
    [run] = read(saved(text))
    assert run.steps[2].error_message == "half a pair: ?"


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_compressed_file_cut_short_loses_only_its_end(compress):
    content = compress(f"{LINES[0]}\n{LINES[1]}\n".encode()) + compress(LINES[2].encode())[:-20]
    reader = Reader([saved(content)])
    assert [run.span_count for run in reader] == [2]
    assert "cut short" in str(reader.problems[-1])


def test_a_damaged_frame_is_reported_by_its_number():
    reader = Reader([saved(framed(PROTOBUF, PROTOBUF[:-3], PROTOBUF)[:-1])])
    assert len(list(reader)) == 1
    assert [str(problem) for problem in reader.problems] == [
        "traces: message 2: not valid OTLP protobuf",
        "traces: message 3 is cut short",
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "traces: the file is empty"),
        (" \n\n", "traces: the file is empty"),
        ("a,b\n1,2\n", "not a trace format that mawl reads: OTLP JSON"),
        ('{"data": [{"id": 1}]}', "not a trace format that mawl reads"),
        ('[{"traceId": "1", "id": "2", "localEndpoint": {}}]', "not a trace format that mawl reads"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not a trace format that mawl reads"),
        (PRETTY[:400], "traces, line 21: not valid JSON"),
        (PRETTY.replace('"scope"', "scope"), "traces, line 16: not valid JSON"),
        (PLAIN.replace('"kind": 1', '"kind": {}'), "line 1: Expected .* at `.*spans\\[0\\].kind`"),
        (PROTOBUF[:-9], "traces: not valid OTLP protobuf"),
        (gzip.compress(PLAIN.encode())[:12] + b"\xff" * 50, "the compressed data is damaged"),
        ('{"resourceSpans": []}', "read 0 spans from traces"),
        ('{"data": null, "errors": [{"code": 404}]}', "not a trace format"),
    ],
    ids=range(13),
)
def test_a_file_with_nothing_readable_is_refused_in_one_line(content, said):
    with pytest.raises(TraceError, match=said) as refusal:
        read(saved(content))
    assert "\n" not in str(refusal.value)


def test_a_document_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(source, "MAX_DOCUMENT", 1000)
    for content in PLAIN, PRETTY, gzip.compress(b"{" + b" " * 1_000_000):
        with pytest.raises(TraceError, match="holds a document of over"):
            read(saved(content))


@given(st.sampled_from(sorted(FORMS)), st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4))
def test_no_damage_gives_a_traceback(form, where, removed, inserted):
    content = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    at = int(where * len(content))
    try:
        runs = read(saved(content[:at] + inserted + content[at + removed :]))
    except TraceError:
        return
    assert all(run.steps for run in runs)
