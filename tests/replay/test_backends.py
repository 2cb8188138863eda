"""A RUN in a backend: a loopback server with the API that Tempo documents. `tests/stack` runs Jaeger."""

import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

import mawl
from mawl.replay import replaying
from mawl.traces import parse_spans
from support import command, long_chat, scoring
from support.tempo import TempoLookalike


@pytest.fixture
def app():
    exec(long_chat.APP, names := {"__name__": "app"})
    return SimpleNamespace(**names)


@pytest.fixture
def tempo(app):
    with mawl.instrument(out="run.jsonl", capture="replay"):
        app.talk(12)
    Path("paid").unlink()
    server, documents = TempoLookalike(), defaultdict(list)
    for line in Path("run.jsonl").read_bytes().splitlines():
        for trace_id in {span.trace_id for span in parse_spans(line)}:
            documents[trace_id].append(line)
    for trace_id, lines in documents.items():
        spans = [span for line in lines for span in parse_spans(line) if span.trace_id == trace_id]
        whole = {"resourceSpans": [one for line in lines for one in json.loads(line)["resourceSpans"]]}
        server.traces.append(SimpleNamespace(id=trace_id, spans=spans, now=spans[-1].end, request=whole.copy))
    server.traces.sort(key=lambda trace: trace.now)
    server.config = "query_frontend:"  # with no delay
    server.anns = f"tempo+{server.url}#service:desk#since:1h#conversation:ann-1"
    server.flags = "--from-tempo", server.url, "--service", "desk", "--since", "1h"
    yield server
    server.close()
    assert not Path("paid").exists()


def test_every_command_that_takes_a_run_reads_a_backend(tempo):
    for words in ["trace", "show"], ["graph"], ["runs"], ["workflow", "inspect"], ["policy", "learn"]:
        done = scoring.mawl(*words, tempo.anns)
        assert (done.code, done.out) == (0, scoring.mawl(*words, "run.jsonl#conversation:ann-1").out)
    assert scoring.mawl("compare", "run.jsonl#conversation:ann-1", tempo.anns).code == 0


def test_one_turn_is_replayed_with_the_messages_that_earlier_turns_hold(tempo, app):
    history = []
    for turn in range(12):
        history.append({"role": "user", "content": " ".join(f"bob{turn}.{n}" for n in range(150))})
        history.append({"role": "assistant", "content": "Paid."})
    last = tempo.traces[-1]
    assert "bob0.0" not in str([span.attributes for span in last.spans])

    with replaying(f"tempo+{tempo.url}#run:{last.id}") as replay:
        app.clerk(history[:-1])
    assert [call.name for call in replay.served] == ["pay"]


def test_a_conversation_that_the_backend_has_only_part_of_is_not_replayed(tempo):
    tempo.partial.add(tempo.traces[-2].id)
    for words in ["replay", "conversation:ann-1"], ["test", "--from", "conversation:ann-1"]:
        done = scoring.mawl(*words, "--agent", "json:loads", *tempo.flags)
        assert (done.code, "only part of the trace" in done.err) == (2, True)


@pytest.mark.parametrize(
    "rest", ["", "#conversation:a", "#servce:desk", "#run:", "#run:1#since:1h", "#service:a#service:b"]
)
def test_a_run_that_is_written_wrongly_is_told_the_form(rest):
    done = scoring.mawl("trace", "show", f"jaeger+http://127.0.0.1:1{rest}")
    assert (done.code, "after jaeger+URL write #run:TRACE_ID" in done.err) == (2, True)


@pytest.mark.slow
def test_a_conversation_is_replayed_and_becomes_a_spec_that_needs_no_backend(tempo):
    command.script(long_chat.APP)
    assert "12 served" in command.mawl("replay", tempo.anns, "--agent", "app:clerk").stdout
    command.mawl("test", "--from", "conversation:ann-1", *tempo.flags, "--agent", "app:clerk", "-o", "a.yaml")
    tempo.traces.clear()

    assert "bob" not in Path("a.trace.jsonl").read_text()
    command.mawl("test", "a.yaml")
