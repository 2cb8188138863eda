"""Whatever is cut, damaged or empty is named in `problems`, and nothing healthy is."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.traces import Reader, TraceError, documents, source
from support.scoring import good_run, mawl
from support.trace_files import CONSOLE, FORMS, LINES, PLAIN, TRACE, jaeger_trace, saved, zstd


def beside_a_good_file(content, name="b.json"):
    saved(json.dumps(good_run().request()), "logs/a.json")
    saved(content, f"logs/{name}")
    reader = Reader(["logs"])
    return sum(run.span_count for run in reader if run.id == TRACE.id), reader.problems


def test_a_file_cut_anywhere_but_between_documents_is_named():
    for form, content in FORMS.items():
        content = content.encode() if isinstance(content, str) else content
        for length in 0, 1, 3, 9, len(content) // 7, len(content) - 7:
            _, problems = beside_a_good_file(content[:length])
            assert {Path(problem.file).name for problem in problems} == {"b.json"}, (form, length)


@pytest.mark.parametrize(
    "content",
    ["\n", "[]", "{}", '{"resourceSpans": []}', b"\0" * 99, gzip.compress(b""), zstd.compress(b""), "<html>"],
    ids=range(8),
)
def test_a_file_with_no_spans_is_named(content):
    assert len(beside_a_good_file(content)[1]) == 1
    reader = Reader(["logs/a.json", saved("", "empty.json")])
    assert len(list(reader)) == 1
    assert list(map(str, reader.problems)) == ["empty.json: the file is empty"]


@pytest.mark.parametrize("form", ["lines", "framed protobuf", "gzip", "console"])
def test_zeros_left_by_a_crash_are_reported(form):
    content = FORMS[form].encode() if isinstance(FORMS[form], str) else FORMS[form]
    _, problems = beside_a_good_file(content[:-50] + bytes(4096))
    assert problems


def test_a_broken_link_is_named():
    Path("logs").mkdir()
    Path("logs/gone.json").symlink_to("nowhere")
    assert [Path(problem.file).name for problem in beside_a_good_file(PLAIN)[1]] == ["gone.json"]


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"trace": TRACE.request(), "status": "PARTIAL"}, "Tempo marked this trace as partial"),
        ({"data": [jaeger_trace()], "errors": [{"msg": "trace not found"}]}, "Jaeger reported an error"),
        ({"data": list(map(json.loads, CONSOLE)), "next_cursor": "U3Bhbg=="}, "has more pages"),
    ],
)
def test_a_document_which_says_that_it_is_incomplete(document, said):
    reader = Reader([saved(json.dumps(document))])
    assert len(list(reader)) == 1
    assert said in str(*reader.problems)


def test_what_is_no_trace_and_is_not_named_as_one_is_passed_over():
    saved('{"resourceMetrics": [{}]}', "logs/metrics.json")
    assert beside_a_good_file(gzip.compress(b"started\n"), "app.log.1.gz") == (0, [])
    assert mawl("evaluate", "logs", "-o", "logs/report.json").code == 0
    assert beside_a_good_file(gzip.compress("\n".join(CONSOLE).encode()), "app.log.gz") == (3, [])


OUTPUT = [
    "[INFO] up\n",
    "no line break",
    '{"level": "info"}\n',
    "[{'role': 'user'}]\n",
    "  indented\n",
    "a:\n",
]


@given(st.lists(st.lists(st.sampled_from(OUTPUT), max_size=3), min_size=4, max_size=4), st.integers(1, 5000))
def test_an_apps_output_between_console_spans_is_no_problem(printed, chunk):
    text = "".join("".join(before) + span for before, span in zip(printed, [*CONSOLE, ""], strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "_CHUNK", chunk)
        patch.setattr(documents, "_HEAD", 4)
        assert beside_a_good_file("filler\n" * 700 + text) == (3, [])


def test_a_console_span_without_its_ids_is_not_taken_for_the_apps_output():
    spans, [problem] = beside_a_good_file("".join(CONSOLE).replace('"context"', '"contxt"', 1))
    assert (spans, problem.line) == (2, 1)


def test_a_console_log_that_lost_its_start_is_reported():
    spans, [problem] = beside_a_good_file("".join(CONSOLE)[200:])
    assert (spans, problem.line) == (2, 1)


@pytest.mark.parametrize(
    ("start", "filler", "said"),
    [
        (b'{"resourceSpans":[', b" ", "holds a document of over 1 MiB; decompress it first"),
        (b"\n\x12", b"\0", "holds a document of over 1 MiB"),
        (b"", b"\0", "expands to over 16 MiB"),
        (b"", b"\n", "expands to over 16 MiB"),
        (b"", b'{"a":1}\n', "read no further after 100 documents"),
        (b"", b"{}\n", "read no further after 100 documents"),
    ],
)
def test_a_small_file_that_expands_hugely_is_refused_in_little_memory(monkeypatch, start, filler, said):
    monkeypatch.setattr(source, "DOCUMENT_EXPANSION", (100, 1 << 20))
    monkeypatch.setattr(source, "FILE_EXPANSION", (100, 16 << 20))
    monkeypatch.setattr(documents, "MAX_UNREADABLE", 100)
    path = saved(zstd.compress(start) + zstd.compress(filler * (1 << 20)) * 64)
    tracemalloc.start()
    try:
        with pytest.raises(TraceError, match=said):
            list(Reader([path]))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_problems_of_one_file_are_listed_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(documents, "MAX_PROBLEMS", 2)
    _, problems = beside_a_good_file(f"{LINES[0][:-40]}\n" * 9 + PLAIN)
    assert [problem.line for problem in problems] == [1, 2, None]
