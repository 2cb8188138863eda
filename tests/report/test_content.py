"""Captured content as the page and the terminal show it, and what they say where it is missing."""

import html
import json
import re
import sys

import pytest

import mawl as sdk
from mawl import semconv as sc
from mawl.content.markers import cut
from support.long_runs import chat, long_run
from support.scoring import decided, hand_off, mawl, solo
from support.spans import Trace


def page(path, *options):
    return mawl("evaluate", path, "--format", "html", *options).out.partition("<main>")[2]


def values(markup):
    return [html.unescape(value) for value in re.findall(r"(?s)<pre[^>]*>(.*?)</pre>", markup)]


def result_shown(result):
    with solo() as trace:
        trace.tool("read", None, result)
    [value] = values(page(trace.write(), "--content"))
    return value


@pytest.mark.parametrize(
    ("recorded", "shown"),
    [
        ("one\r\n\ttwo\x1b[0m <b>", "one\n\ttwo\ufffd[0m <b>"),
        (
            '{"sum":3.10,"to":["\\u00e9"],"no":{}}',
            '{\n  "sum": 3.10,\n  "to": [\n    "é"\n  ],\n  "no": {}\n}',
        ),
        ('{"body":"Dear \\"Ann\\",\\nHi"}', '{\n  "body": "Dear \\"Ann\\",\n    Hi"\n}'),
        ('{"cut short": [1', '{"cut short": [1'),
        ("0", "0"),
        pytest.param("line\n" * 5000 + "end", "line\n" * 5000 + "end", id="long"),
    ],
)
def test_a_value_is_shown_whole_with_its_line_breaks_and_digits(recorded, shown):
    assert result_shown(recorded) == shown


def test_deep_json_does_not_grow_with_its_indentation():
    deep = "[" * 200 + ",".join("1" * 1000) + "]" * 200
    shown = result_shown(deep)
    assert "".join(shown.split()) == deep
    assert len(shown) < 2 * len(deep)


def test_json_about_as_deep_as_the_stack_is_shown_whole():
    limit = sys.getrecursionlimit()
    nested = ["[" * depth + "]" * depth for depth in range(limit - 200, limit + 10, 5)]
    with solo() as trace:
        for deep in nested:
            trace.model(extra={sc.INPUT_MESSAGES: deep})
    assert ["".join(value.split()) for value in values(page(trace.write(), "--content"))] == nested


def test_a_growing_history_is_written_once():
    path = chat(40).write()
    for view in page(path, "--content"), mawl("trace", "show", path, "--content").out:
        assert [view.count(f"Where is order {turn}?") for turn in range(40)] == [1] * 40
        assert view.count("calls lookup_order") == 40
        assert view.count("You work at a desk.") == 1


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "parts": [{"type": "text", "content": "Hi\nthere"}]}],
        [{"role": "user", "content": "Hi\nthere"}],
        [{"role": "user", "content": [{"type": "text", "text": "Hi\nthere"}]}],
        {"role": "user", "parts": [{"text": "Hi\nthere"}]},
        {"messages": [{"role": "user", "content": "Hi\nthere"}], "kwargs": {}},
    ],
)
def test_messages_of_each_shape_read_as_a_conversation(messages):
    instructions = json.dumps([{"type": "text", "content": "Be brief."}])
    with solo() as trace:
        trace.model(extra={sc.INPUT_MESSAGES: json.dumps(messages), sc.SYSTEM_INSTRUCTIONS: instructions})
    shown = page(trace.write(), "--content")
    assert re.findall(r'data-role="(\w+)"', shown) == ["system", "user"]
    assert values(shown) == ["Be brief.", "Hi\nthere"]


def test_what_a_message_holds_beside_its_text_is_not_lost():
    message = {"role": "assistant", "content": [{"type": "image", "url": "a.png"}], "refusal": "No."}
    with solo() as trace:
        trace.model(extra={sc.OUTPUT_MESSAGES: json.dumps([message, "[CUT: 2 more items]"])})
    picture, *rest = values(page(trace.write(), "--content"))
    assert (json.loads(picture), rest) == (message["content"][0], ["No.", "[CUT: 2 more items]"])


def test_the_answer_of_a_run_is_that_of_the_agent_it_was_handed_to():
    trace = Trace()
    with trace.workflow("team"):
        with trace.agent("triage", "Refund order 7", "Over to billing."):
            hand_off(trace, "billing")
        trace.agent("billing", "Go on", "Refunded.")
    assert values(page(trace.write(), "--content"))[:2] == ["Refund order 7", "Refunded."]


def test_a_run_that_has_not_ended_has_no_answer():
    trace = long_run(10)
    assert "<h3>Answer" in page(trace.write("whole.json"), "--content")
    del trace.spans[0]
    assert "<h3>Answer" not in page(trace.write(), "--content")


@sdk.tool
def enrol(password, note):
    return note


@pytest.mark.parametrize(
    ("capture", "note", "options", "said"),
    [
        ("none", "hello", ["--content"], ["Capture was off"]),
        ("none", "hello", [], ["Capture was off"]),
        ("content", "hello", [], ["To see them, add"]),
        ("content", "hello", ["--content"], ["stands for a secret"]),
        pytest.param(
            "content", "hello " * 20_000, ["--content"], ["stands for a secret", "capture limit"], id="cut"
        ),
    ],
)
def test_the_page_says_why_mawl_has_no_content(traced, capture, note, options, said):
    traced(capture=capture)
    enrol("hunter2", note)
    assert traced.spans
    shown = page(traced.path, *options)
    reasons = re.findall(r'class="absence">(.*?)</p>', shown)
    assert len(reasons) == len(said)
    assert all(part in reason for part, reason in zip(said, reasons, strict=True))
    assert ("hello" in shown) == (capture == "content" and bool(options))


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (None, "Another instrumentor wrote these spans"),
        ("__REDACTED__", "hid a value"),
        ('{"rows": [1, 2', "kept only part"),
    ],
)
def test_the_page_and_the_terminal_say_why_another_tracer_has_none(result, said):
    with solo() as trace:
        trace.tool("read", None, result)
    path = trace.write()
    assert said in page(path, "--content")
    assert said in mawl("trace", "show", path, "--content").out


def test_the_page_says_that_a_backend_has_cut_what_mawl_wrote():
    with solo() as trace:
        trace.tool("read", '{"rows":[1,2', extra={**decided(), sc.CAPTURE: "content", sc.INPUT_DIGEST: "ab"})
    assert "kept only part" in page(trace.write(), "--content")


def test_an_error_message_is_content():
    with solo(error="card 4242 was declined") as trace:
        trace.tool("charge", error="card 4242 was declined")
    path = trace.write()
    assert "4242 was" not in page(path)
    assert "To see them, add" in page(path)
    assert "card 4242 was declined" in values(page(path, "--content"))


@pytest.mark.parametrize(
    ("marker", "said"),
    [
        ("3008 bytes, sha256 0f53ce4ec3200f53", "only as its size and digest"),
        ("what span a1 of run b2 has already", "Read both runs together"),
        ("too deep #0f53ce4ec320", "too large or too deep"),
    ],
)
def test_a_cut_that_no_higher_limit_would_mend_has_its_own_reason(marker, said):
    with solo() as trace:
        trace.tool("read", None, cut(marker))
    [reason] = re.findall(r'class="absence">(.*?)</p>', page(trace.write(), "--content"))
    assert said in reason
