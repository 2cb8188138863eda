"""Traces that cannot be replayed are refused before anything runs, with the remedy."""

import json
from pathlib import Path

import pytest

import mawl
from mawl.replay import replaying
from support.replays import RUN


@pytest.fixture
def clerk(shop):
    return mawl.agent(name="clerk")(lambda: (shop.ask("Hello " * 100), shop.pay(1)))


def refused(match, run=RUN):
    with pytest.raises(mawl.MawlError, match=match), replaying(run):
        pytest.fail("the app was run")


def rewrite(change):
    """Put each line of the trace, which holds one span, through `change`."""
    lines = map(change, Path(RUN).read_text().splitlines())
    Path(RUN).write_text("".join(f"{line}\n" for line in lines if line))


@pytest.mark.parametrize("capture", ["none", "content"])
def test_a_trace_without_whole_content(clerk, capture):
    with mawl.instrument(out=RUN, capture=capture):
        clerk()

    refused("not recorded for replay.*mawl run --record")


@pytest.mark.parametrize("limit", ["OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT=500", "OTEL_ATTRIBUTE_COUNT_LIMIT=5"])
def test_a_trace_whose_attributes_were_cut(shop, clerk, monkeypatch, limit):
    monkeypatch.setenv(*limit.split("="))
    shop.record(clerk)

    refused("cut short: the content of .* is not whole.*max_attribute_bytes")


@pytest.mark.parametrize("lost", ["invoke_agent clerk", "execute_tool pay"])
def test_a_trace_that_lost_a_span(shop, clerk, lost):
    shop.record(clerk)
    rewrite(lambda line: None if lost in line else line)

    refused("cut short: .* missing")


def test_a_file_that_ends_in_the_middle(shop, clerk):
    shop.record(clerk)
    Path(RUN).write_bytes(Path(RUN).read_bytes()[:-50])

    refused(r"run\.jsonl.*3.*needs the whole trace")


def test_a_later_format(shop, clerk):
    shop.record(clerk)
    rewrite(lambda line: line.replace(r"\"version\":4", r"\"version\":5"))

    refused("format 4.*upgrade mawl")


def test_a_value_too_deep_to_record(shop):
    shop.record(mawl.tool(name="deep")(lambda: json.loads("[" * 80 + "]" * 80)))

    refused("too large or too deep")


def test_an_agent_that_called_another_process_from_its_own_code(shop, clerk):
    shop.record(clerk)
    rewrite(
        lambda line: line.replace(r"\"process\":\"", r"\"process\":\"x") if "execute_tool" in line else line
    )

    refused("agent clerk called another process")


def test_what_is_no_trace():
    Path("notes.txt").write_text("hello")

    refused("notes.txt", "notes.txt")
    refused("missing.jsonl", "missing.jsonl")
    refused("no run to replay", "last")
    refused("no run whose id starts with abc", "abc")


def test_a_run_in_the_store_is_found_by_its_id_and_last_is_never_a_replay(shop):
    with mawl.instrument(capture="replay"):
        shop.pay(1), shop.pay(2)

    with replaying("last") as first:
        shop.pay(2)
    with replaying("last") as second:
        shop.pay(2)
    with replaying(first.traces[0][:12]):
        shop.pay(2)

    assert second.recorded == first.recorded
    assert shop.ran == ["pay", "pay"]
