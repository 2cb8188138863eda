import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.content import Capture, encode, is_cut, is_redacted, level_from_environment
from mawl.errors import MawlError

GENAI = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
texts = st.builds(
    lambda unit, times: unit * times, st.text('a"\\\né😀\x01u', max_size=5), st.integers(0, 300)
)
values = st.recursive(
    texts | st.integers(),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=10,
)


def test_content_is_capped_at_64_kb_and_replay_is_whole():
    data = encode("word " * 20_000)
    capped = Capture("content").json(data)
    assert 65_400 < len(capped) <= 65_536
    kept, marker = json.loads(capped).split("[CUT: ")
    assert marker == f"{100_000 - len(kept)} more bytes]"
    assert Capture("replay").json(data) == data.decode()


@given(values, st.integers(64, 1500))
def test_capped_json_is_valid_within_the_cap_and_marked_only_if_cut(value, cap):
    data = encode(value)
    shown = Capture("content", max_bytes=cap).json(data)
    assert len(shown.encode()) <= cap
    assert type(json.loads(shown)) is type(value)
    assert is_cut(shown) == (len(data) > cap) == (json.loads(shown) != value)


@given(texts, st.integers(64, 300))
def test_capped_text_is_a_prefix_within_the_cap(text, cap):
    shown = Capture("content", max_bytes=cap).text(text)
    assert len(shown.encode()) <= cap
    assert text.startswith(shown.split("[CUT: ")[0])
    assert is_cut(shown) == (len(text.encode()) > cap)


def test_small_fields_survive_a_huge_one():
    shown = json.loads(Capture("content").json(encode({"body": "x" * 10**6, "cc": ["a"], "to": "ann"})))
    assert is_cut(shown.pop("body"))
    assert shown == {"cc": ["a"], "to": "ann"}


def test_a_long_list_keeps_its_first_items_whole_and_counts_the_rest():
    rows = [{"id": number} for number in range(1000)]
    *kept, marker = json.loads(Capture("content", max_bytes=1000).json(encode(rows)))
    assert len(kept) > 80
    assert kept == rows[: len(kept)]
    assert marker == f"[CUT: {1000 - len(kept)} more items]"


def test_no_cut_shows_part_of_a_secret():
    text = "x" * 60 + " ghp_" + "Q" * 36 + " https://ann:" + "Q" * 30 + "@host " + "x" * 100
    for cap in range(64, 260):
        capture = Capture("content", max_bytes=cap)
        assert "Q" not in capture.text(text) + capture.json(encode({"a": [text]}))


@pytest.mark.parametrize(
    "secret", ["ghp_" + "Q" * 9000, "password=" + "Q" * 9000, f"https://ann:{'Q' * 2000}@host"], ids=range(3)
)
def test_a_long_secret_that_starts_before_the_cut_is_still_found(secret):
    shown = Capture("content", max_bytes=200).json(encode(f"{'x ' * 65}{secret} {'x ' * 9000}"))
    assert is_redacted(shown)
    assert "Q" not in shown


def test_text_with_a_lone_surrogate_can_be_exported():
    assert Capture("content").text("bad \ud800 name").encode() == b"bad \\ud800 name"


def test_the_markers_are_told_apart():
    capture = Capture("content", max_bytes=64)
    redacted, cut = capture.text("password=x"), capture.text("x" * 65)
    assert (is_redacted(redacted), is_cut(redacted)) == (True, False)
    assert (is_redacted(cut), is_cut(cut)) == (False, True)


def test_capture_is_off_by_default_and_cannot_be_changed():
    capture = Capture()
    assert (capture.level, capture.on, Capture("content").on) == ("none", False, True)
    with pytest.raises(AttributeError):
        capture.on = True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": True}, "none, content or replay"),
        ({"max_bytes": 3}, "64"),
        ({"redaction": ["a"]}, "Redaction"),
    ],
)
def test_a_bad_setting_is_refused(options, message):
    with pytest.raises(MawlError, match=message):
        Capture(**options)


@pytest.mark.parametrize(
    ("environment", "level"),
    [
        ({}, None),
        ({"MAWL_CAPTURE": ""}, None),
        ({"MAWL_CAPTURE": " Replay\r"}, "replay"),
        ({"MAWL_CAPTURE": "none", GENAI: "SPAN_ONLY"}, "none"),
        ({GENAI: "span_only"}, "content"),
        ({GENAI: "SPAN_AND_EVENT"}, "content"),
        ({GENAI: "EVENT_ONLY"}, "none"),
        ({GENAI: "NO_CONTENT"}, "none"),
    ],
)
def test_the_level_comes_from_the_environment(environment, level, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert level_from_environment() == level


def test_the_old_true_captures_nothing_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv(GENAI, "true")
    assert level_from_environment() == "none"
    assert "SPAN_ONLY" in caplog.text


def test_a_bad_mawl_capture_is_an_error(monkeypatch):
    monkeypatch.setenv("MAWL_CAPTURE", "all")
    with pytest.raises(MawlError, match="MAWL_CAPTURE must be none, content or replay, not 'all'"):
        level_from_environment()
