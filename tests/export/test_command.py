import codecs
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mawl import semconv
from mawl.cli.app import app
from mawl.errors import MawlError
from mawl.export import resend
from mawl.store import TraceStore
from support.exported import names, spans, stored_names

TOOL = {semconv.OPERATION: "execute_tool", semconv.TOOL_NAME: "work"}


def export(*args):
    return CliRunner().invoke(app, ["export", *args], catch_exceptions=False)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(resend, "RETRY_SECONDS", (0,))


@pytest.fixture
def undelivered(telemetry):
    telemetry.start(out="t.jsonl")
    telemetry.emit("a", "b", "c", "d", attributes=TOOL)
    TraceStore.default().keep_unsent(Path("t.jsonl").read_bytes())


def test_what_an_app_could_not_deliver_is_sent_once_and_stays_in_the_store(telemetry, receiver):
    receiver.answer = lambda spans: receiver.FORBIDDEN
    telemetry.start(endpoint=receiver.url)
    telemetry.emit("a", "b")
    telemetry.close()
    receiver.answer = lambda spans: None
    first, second = export("--endpoint", receiver.url), export("--endpoint", receiver.url)
    assert (first.exit_code, first.stdout) == (0, f"Sent 2 spans to {receiver.url}.\n")
    assert (second.exit_code, second.stdout) == (0, "No spans are waiting to be sent.\n")
    assert receiver.names == stored_names() == ["a", "b"]


def test_with_the_endpoint_down_it_fails_and_keeps_them(undelivered, nobody):
    result = export("--endpoint", nobody)
    assert result.exit_code == 1
    assert "no connection" in result.stdout
    assert names(*TraceStore.default().unsent()) == list("abcd")


def test_an_export_that_stops_half_way_resumes_there(undelivered, http):
    http.answer = lambda spans: 413 if len(spans) > 2 else spans[0].name == "c" and http.AWAY
    assert export("--endpoint", http.url).exit_code == 1
    http.answer = lambda spans: None
    assert export("--endpoint", http.url).exit_code == 0
    assert http.names == sorted(stored_names()) == list("abcd")


def test_a_rejected_span_is_reported_and_not_offered_again(undelivered, http, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", http.url)
    http.answer = lambda spans: any(span.name == "b" for span in spans) and http.BAD
    result = export("--format", "json")
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {
        "schema": 1,
        "sent": 3,
        "rejected": 1,
        "unreadable_lines": 0,
        "failure": None,
    }
    assert TraceStore.default().unsent() == []


def test_runs_by_id_the_last_run_and_the_whole_store(telemetry, http):
    telemetry.start()
    telemetry.emit("a", "b", "c", attributes=TOOL)
    first = spans(*TraceStore.default().segments())[0]["traceId"]
    export("--endpoint", http.url, first[:10], "last")
    assert http.names == ["a", "c"]
    export("--endpoint", http.url, "--all")
    assert http.names[2:] == ["a", "b", "c"]


def test_a_file_as_an_editor_saves_it_with_a_torn_line(undelivered, http):
    saved = codecs.BOM_UTF8 + Path("t.jsonl").read_bytes().replace(b"\n", b"\r\n\r\n") + b'{"resourceSp'
    Path("t.jsonl").write_bytes(saved)
    result = export("--endpoint", http.url, "t.jsonl")
    assert "Skipped 1 line" in result.stdout
    assert http.names == list("abcd")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["notes.txt"], "holds no spans in OTLP JSON Lines"),
        (["missing.jsonl"], "missing.jsonl"),
        (["."], "is a folder"),
        (["last"], "no runs"),
        (["last", "--all"], "not both"),
    ],
)
def test_bad_input_gets_a_message(http, args, message):
    Path("notes.txt").write_text("[1]\nnot a trace\n")
    with pytest.raises(MawlError, match=message):
        export("--endpoint", http.url, *args)


def test_it_needs_an_endpoint():
    with pytest.raises(MawlError, match="--endpoint"):
        export()
