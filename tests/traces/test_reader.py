"""Finding files, gathering a trace from many, and looking runs up in the store."""

import io
import json
import os
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mawl.traces import Reader, TraceError, reader, source
from support.spans import EPOCH, Trace, outline, read, request


def sample(id=None, start=EPOCH):
    trace = Trace(id=id, start=start)
    with trace.agent("support"):
        trace.model()
        trace.tool("lookup", {"id": 7}, "found", events=[("note", {"a": [1]})])
    return trace


def web_request():
    trace = Trace()
    with trace.span("GET /"):
        trace.span("SELECT")
    return trace


@pytest.fixture
def streaming(monkeypatch):
    """Treat every input as large."""
    monkeypatch.setattr(reader, "INDEX_ABOVE", 0)
    monkeypatch.setattr(reader, "HOLD", 2)


def test_a_small_input_comes_out_oldest_first():
    late, early = sample(start=EPOCH + 10**9), sample()
    late.write()
    assert [run.id for run in read(early.write())] == [early.id, late.id]


def test_traces_without_agents_are_counted_and_skipped():
    web_request().write()
    found = Reader([sample().write()])
    assert (len(list(found)), found.spans, found.skipped_spans) == (1, 5, 2)
    assert (len(list(found)), found.spans) == (1, 5)


def test_only_such_traces_is_an_error_that_counts_them():
    with pytest.raises(
        TraceError, match=r"read 2 spans from traces\.jsonl, but no agent, tool or model span"
    ):
        read(web_request().write())


def test_folders_and_globs():
    Path("logs/old").mkdir(parents=True)
    sample().write("logs/a.jsonl")
    sample().write("logs/old/[b].json")
    Path("logs/notes.txt").write_text("not traces")
    Path("logs/empty.jsonl").touch()
    Path("logs/package.json").write_text('{"name": "app"}')
    folder = Reader(["logs", "logs/a.jsonl"])
    assert len(list(folder)) == 2
    assert [Path(problem.file).name for problem in folder.problems] == ["empty.jsonl", "package.json"]
    assert len(read("logs/*.jsonl")) == 1
    assert len(read("logs/**/*.json*")) == 2
    assert len(read("logs/old/[b].json")) == 1


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("gone.json", "gone.json: no such file"),
        ("*.gz", "no such file"),
        ("bare", "bare: no trace files"),
        ("notes.txt", "notes.txt: not a trace format"),
    ],
)
def test_a_named_source_that_cannot_be_read_is_an_error_even_beside_a_good_one(source, said):
    Path("bare").mkdir()
    Path("notes.txt").write_text("not traces")
    with pytest.raises(TraceError, match=said):
        read(sample().write(), source)


def test_standard_input_and_pipes(monkeypatch, streaming):
    content = sample().write().read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert len(read("-")) == 1
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    assert len(read("pipe")) == 1


TRACES = [sample() for _ in range(4)]
SPANS = [span for trace in TRACES for span in trace.spans]


@settings(max_examples=40)
@given(
    st.permutations(SPANS + SPANS[:4]),
    st.lists(st.sampled_from(["\n", "", "file"]), min_size=16, max_size=16),
)
def test_any_order_over_any_files_gives_the_same_runs(spans, breaks):
    texts = [""]
    for span, after in zip(spans, breaks, strict=True):
        texts[-1] += json.dumps(request([span])) + ("" if after == "file" else after)
        texts += [""] * (after == "file")
    paths = [Path(f"{number}.json") for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "INDEX_ABOVE", 0)
        patch.setattr(reader, "HOLD", 2)
        runs = sorted(read(*paths), key=lambda run: run.id)
    assert [(run.id, outline(run), run.steps[2].events) for run in runs] == [
        (trace.id, outline(trace.run()), [("note", {"a": [1]})]) for trace in TRACES
    ]


def test_a_large_input_is_let_go_of_as_it_is_read(streaming):
    for _ in range(10):
        path = sample().write()
    seen = []
    assert [len(seen) for _ in Reader([path], progress=seen.append)] == list(range(10))
    assert seen[-1] == 30


def test_a_document_that_only_the_second_pass_must_mend_is_not_lost(streaming):
    text = json.dumps(sample().request()).replace("found", "\\ud83d")
    Path("mend.jsonl").write_text(f"\n\n{text}\n")
    assert [run.span_count for run in read("mend.jsonl")] == [3]


def test_spans_appended_while_reading_do_not_make_a_second_run(streaming, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK", 2000)
    first = sample()
    for trace in first, sample(), sample():
        path = trace.write()
    runs = iter(Reader([path]))
    assert next(runs).id == first.id
    first.write()
    assert first.id not in [run.id for run in runs]
