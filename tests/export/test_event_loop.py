"""Spans that end on an event loop reach their file, and the loop never waits for it."""

import asyncio
import os
import signal
import threading
from pathlib import Path

import pytest

import mawl
from mawl.export import deferred, endpoint
from mawl.store import TraceStore
from support.command import python, script
from support.exported import names, stored_names


def on_a_loop(work):
    async def main():
        return work()

    return asyncio.run(main())


@pytest.fixture
def stalled_disk(monkeypatch):
    """Writes wait until the test sets this."""
    recovered, write = threading.Event(), os.write
    monkeypatch.setattr(os, "write", lambda *args: recovered.wait(30) and write(*args))
    yield recovered
    recovered.set()


@pytest.mark.parametrize("out", ["t.jsonl", None])
def test_they_are_there_in_order_when_the_loop_stops(telemetry, out):
    telemetry.start(out=out)
    sent = [str(number) for number in range(500)]
    on_a_loop(lambda: telemetry.emit(*sent))
    assert (names(out) if out else stored_names()) == sent


def test_the_evaluator_reads_them_while_the_loop_still_runs():
    mawl.instrument()

    def work():
        mawl.tool(name="pay")(lambda: None)()
        return mawl.evaluate("last")

    assert on_a_loop(work).runs[0].tool_calls == {"pay": 1}


def test_a_stalled_disk_does_not_stall_the_loop(telemetry, stalled_disk):
    telemetry.start(out="t.jsonl")

    def work():
        telemetry.emit("a", "b")
        while_stalled = telemetry.flush(0.05)
        stalled_disk.set()
        return while_stalled, telemetry.flush()

    assert on_a_loop(work) == (False, True)
    assert names("t.jsonl") == ["a", "b"]


def test_past_the_memory_limit_spans_are_dropped_and_counted(telemetry, stalled_disk, monkeypatch, caplog):
    monkeypatch.setattr(deferred, "MEMORY_BYTES", 5000)
    telemetry.start(out="t.jsonl")
    on_a_loop(lambda: (telemetry.emit(*"a" * 100), stalled_disk.set()))
    telemetry.close()

    assert "the disk is not keeping up" in caplog.text
    assert f'dropped spans" spans={100 - len(names("t.jsonl"))}' in caplog.text


def test_an_endpoints_overflow_is_stored_by_another_thread(telemetry, nobody, monkeypatch):
    monkeypatch.setattr(endpoint, "MEMORY_BYTES", 1000)
    threads, keep, kept = set(), TraceStore.keep_unsent, threading.Event()

    def keep_unsent(store, lines):
        threads.add(threading.current_thread())
        try:
            return keep(store, lines)
        finally:
            kept.set()

    monkeypatch.setattr(TraceStore, "keep_unsent", keep_unsent)
    telemetry.start(endpoint=nobody)
    on_a_loop(lambda: telemetry.emit(*"a" * 20))

    assert kept.wait(30)
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(
    ("ending", "exits"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
        ("os._exit(3)", 3),
        ("sys.exit(4)", 4),
        ("os.waitpid(child, 0) if (child := os.fork()) else os._exit(0)", 0),
    ],
    ids=["sigterm", "os._exit", "sys.exit", "fork"],
)
def test_each_is_written_once_however_the_process_ends(ending, exits):
    app = script(f"""
        import asyncio, os, signal, sys, mawl

        async def main():
            for _ in range(50):
                mawl.tool(name="pay")(lambda: None)()
            {ending}

        mawl.instrument(out="t.jsonl")
        asyncio.run(main())
    """)
    python(app, exits=exits)
    assert len(names(Path("t.jsonl"))) == 50
