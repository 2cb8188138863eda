"""Finding runs in the local store, through its index."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mawl.store import Command, TraceStore
from mawl.traces import Reader, TraceError, formats, read_store, reader, resolve
from mawl.traces.lookup import read_newest
from support.scoring import mawl
from support.spans import EPOCH, Trace, request


def sample(id=None, second=0):
    trace = Trace(id=id, start=EPOCH + second * 10**9)
    with trace.agent("support"):
        trace.model()
        trace.tool("lookup", {"id": 7}, "found")
    return trace


def web_request(second=0):
    trace = Trace(start=EPOCH + second * 10**9)
    trace.span("GET /")
    return trace


def lines(*traces):
    return [json.dumps(request([span])).encode() + b"\n" for trace in traces for span in trace.spans]


def store(*written, second=0):
    segment = TraceStore.default().new_segment()
    segment.write_bytes(b"".join(written))
    os.utime(segment, ns=(EPOCH + second * 10**9 + 10**8,) * 2)
    return segment


def found(reader):
    return [(run.id, run.span_count) for run in reader], [Path(one.file).name for one in reader.problems]


def test_runs_are_found_by_id_and_as_the_last():
    store(*lines(sample("ab" * 16), sample("ac" * 16, 1)))
    store(*lines(sample("cd" * 16), web_request(2)))
    assert len(list(read_store())) == 3
    assert [run.id for run in resolve("last")] == ["ac" * 16]
    assert [run.id for run in resolve("AB")] == ["ab" * 16]
    with pytest.raises(TraceError, match="start of 2 run ids"):
        resolve("a")
    with pytest.raises(TraceError, match="no run with this id"):
        resolve("ee")


def test_a_file_wins_over_an_id_of_the_same_name():
    store(*lines(sample("ab" * 16)))
    trace = sample()
    assert [run.id for run in resolve(str(trace.write("abab")))] == [trace.id]


def test_a_store_with_no_runs_says_so():
    with pytest.raises(TraceError, match="mawl run"):
        resolve("last")
    with pytest.raises(TraceError, match="abc: no such file"):
        resolve("abc")
    store(*lines(web_request()))
    with pytest.raises(TraceError, match="no agent, tool or model span"):
        resolve("last")


def test_only_the_lines_of_the_runs_asked_for_are_read(monkeypatch):
    traces = [sample(second=second) for second in range(30)]
    store(*lines(*traces[:20], web_request()))
    store(*lines(*traces[20:]))
    listed = json.loads(mawl("runs", "-n", 2, "--format", "json").out)
    assert (listed["total"], [run["id"] for run in listed["runs"]]) == (30, [traces[29].id, traces[28].id])
    read, real = [], formats.read
    monkeypatch.setattr(formats, "read", lambda document: read.append(document) or real(document))
    assert found(resolve("last")) == ([(traces[-1].id, 3)], [])
    assert found(resolve(traces[4].id)) == ([(traces[4].id, 3)], [])
    assert read == lines(traces[-1], traces[4])


TRACES = [sample(second=second) for second in range(3)]


@settings(max_examples=25)
@given(st.permutations(lines(*TRACES)), st.lists(st.integers(1, 3000), max_size=4), st.integers(0, 9))
def test_an_index_kept_up_as_files_grow_finds_every_span(tmp_path_factory, shuffled, pauses, first):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAWL_STORE", str(tmp_path_factory.mktemp("store")))
        store(*lines(sample(second=-5)), *shuffled[:first])
        rest = b"".join(shuffled[first:])
        with store(*lines(web_request())).open("ab", buffering=0) as growing:
            for pause in pauses:
                growing.write(rest[:pause])
                rest = rest[pause:]
                resolve("last")
            growing.write(rest)
        assert found(resolve("last")) == ([(TRACES[-1].id, 3)], [])
        newest, total = read_newest(3)
        assert (found(newest), total) == (([(trace.id, 3) for trace in TRACES], []), 4)


@pytest.mark.parametrize("index", [None, b"", b"\x92\x01", b"junk"])
def test_a_stale_or_spoilt_index_is_made_again(index):
    segment = store(*lines(sample()))
    resolve("last")
    later = sample(second=1)
    segment.write_bytes(b"".join(lines(later, web_request())))
    if index is not None:
        (segment.parent / "index").write_bytes(index)
    assert found(resolve("last")) == ([(later.id, 3)], [])


@pytest.mark.parametrize("kept", [0, 50, 400])
def test_a_lost_line_counts_against_the_runs_that_it_may_belong_to(kept):
    first, lost, last = sample(), sample(second=5), sample(second=9)
    store(*lines(first))
    torn = store(lines(lost)[0][:kept], second=5)
    assert found(resolve("last")) == ([(first.id, 3)], [torn.name])
    assert found(resolve(first.id)) == ([(first.id, 3)], [])
    store(*lines(last), second=9)
    assert found(resolve("last")) == ([(last.id, 3)], [])
    assert found(read_store()) == ([(first.id, 3), (last.id, 3)], [torn.name])


@pytest.mark.parametrize("kept", [50, 400])
def test_a_torn_line_of_a_run_is_reported_with_its_number(kept):
    trace = sample()
    *whole, torn = lines(sample(), trace)
    segment = store(*whole, torn[:kept])
    by_id = resolve(trace.id)
    assert found(by_id) == ([(trace.id, 2)], [segment.name])
    assert by_id.problems[0].line == 6


@pytest.mark.parametrize("read", [read_store, lambda: Reader([TraceStore.default().root])])
def test_segments_that_are_pruned_or_sent_during_a_read(monkeypatch, read):
    monkeypatch.setattr(reader, "INDEX_ABOVE", 0)
    traces = [sample(second=second) for second in range(3)]
    store(*lines(traces[0]))
    pruned = store(*lines(traces[1]))
    unsent = TraceStore.default().keep_unsent(b"".join(lines(traces[2])))
    runs = iter(reading := read())
    assert next(runs).id == traces[0].id
    pruned.unlink()
    TraceStore.default().mark_sent(unsent)
    assert ([run.id for run in runs], reading.problems) == ([traces[2].id], [])


def test_a_line_that_was_half_written_when_the_store_was_listed_is_read_whole():
    written = b"".join(lines(trace := sample()))
    segment = store(written[:-100])
    reading = read_store()
    segment.write_bytes(written)
    assert found(reading) == ([(trace.id, 3)], [])


def test_the_stores_own_notes_are_no_problem(monkeypatch):
    monkeypatch.setattr(TraceStore, "command", Command(("app.py",), "."))
    trace = sample()
    segment = store(*lines(trace))
    resolve("last")
    Path(f"{segment}.0a1b2c3d.tmp").write_text('{"resourceSp')
    (TraceStore.default().folder("judge") / "answer.json").write_text('{"score": 1}')
    root = TraceStore.default().root
    for named in root, root / "traces", root / "traces" / "*.json*", root.parent:
        assert found(Reader([named])) == ([(trace.id, 3)], [])
