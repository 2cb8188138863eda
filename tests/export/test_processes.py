"""Real programs, ending in every way that programs end."""

import random
import signal
from pathlib import Path

import pytest

import mawl
from mawl.store import TraceStore
from support.exported import finish, run, spans, start


def distinct(ids):
    ids = list(ids)
    assert len(ids) == len(set(ids))
    return len(ids)


def in_files(*paths):
    return distinct(span["spanId"] for span in spans(*paths))


def test_a_burst_of_50000_loses_none():
    work = mawl.tool(lambda: None, name="work")
    with mawl.instrument(out="t.jsonl"):
        for _ in range(50_000):
            work()
        assert mawl.flush()
    with Path("t.jsonl").open("rb") as lines:
        assert len({line.partition(b'"spanId":"')[2][:16] for line in lines}) == 50_000
    Path("t.jsonl").unlink()


ENDINGS = {
    "exit": ("sys.exit(3)", 3),
    "exception": ("1 / 0", 1),
    "os._exit": ("os._exit(4)", 4),
    "sigterm": ("os.kill(os.getpid(), signal.SIGTERM); signal.pause()", -signal.SIGTERM),
}


@pytest.mark.parametrize(("ending", "status"), ENDINGS.values(), ids=ENDINGS)
def test_no_ending_loses_a_span_or_changes_the_exit_status(http, ending, status):
    result = run(f"""
        mawl.instrument(out="t.jsonl", endpoint="{http.url}")
        for n in range(100): work(n)
        {ending}
    """)
    assert (result.returncode, result.stdout) == (status, "")
    assert "mawl" not in result.stderr.replace(str(Path.cwd()), "")
    assert in_files("t.jsonl") == distinct(span.span_id for span in http.spans) == 100


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_loses_nothing_from_the_store(ending):
    result = run(f"""
        mawl.instrument()
        for n in range(100): work(n)
        os.kill(os.getpid(), {ending})
    """)
    assert result.returncode == -ending
    assert in_files(*TraceStore.default().segments()) == 100


@pytest.mark.parametrize("order", ["handle(); instrument()", "instrument(); handle()"])
def test_the_apps_own_sigterm_handler_stays_in_charge(http, order):
    result = run(f"""
        def stop(*_):
            work()
            print("stopping")
            sys.exit(7)
        handle = lambda: signal.signal(signal.SIGTERM, stop)
        instrument = lambda: mawl.instrument(endpoint="{http.url}")
        {order}
        work()
        os.kill(os.getpid(), signal.SIGTERM)
        signal.pause()
    """)
    assert (result.returncode, result.stdout, len(http.spans)) == (7, "stopping\n", 2)


def test_a_call_from_an_exit_handler_that_runs_after_mawls(http):
    result = run(f"""
        import atexit
        atexit.register(work)
        mawl.instrument(out="t.jsonl", endpoint="{http.url}")
    """)
    assert (result.stderr, in_files("t.jsonl"), len(http.spans)) == ("", 1, 1)


def test_an_endpoint_that_never_answers_holds_up_exit_briefly_and_loses_nothing(http):
    http.hang()
    result = run(f"""
        mawl.instrument(endpoint="{http.url}")
        for n in range(100): work(n)
        signal.alarm(8)  # well short of the request's own timeout
    """)
    assert result.returncode == 0
    assert "did not deliver 100 spans" in result.stderr
    assert in_files(*TraceStore.default().unsent()) == 100


def test_children_neither_lose_nor_double_spans(receiver):
    result = run(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def call(n):
            return work(n)

        mawl.instrument(out="t.jsonl", endpoint="{receiver.url}")
        if __name__ == "__main__":
            work()
            assert mawl.flush()  # there is now a connection to inherit
            work()
            if os.fork() == 0:
                work()
                os._exit(0)
            os.wait()
            fork = multiprocessing.get_context("fork")
            with fork.Pool(2) as pool:  # leaving it sends the workers SIGTERM
                pool.map(call, range(10))
            with ProcessPoolExecutor(1, fork) as pool:
                list(pool.map(call, range(10)))
            work()
    """)
    assert result.returncode == 0, result.stderr
    assert in_files("t.jsonl") == distinct(span.span_id for span in receiver.spans) == 24


def test_sigterm_ends_a_child_that_it_reaches_during_the_fork(http):
    result = run(f"""
        mawl.instrument(endpoint="{http.url}")
        for _ in range(20):
            if (child := os.fork()) == 0:
                signal.alarm(2)
                signal.pause()
            os.kill(child, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
    """)
    assert result.returncode == 0, result.stderr


def test_sigterm_ends_a_worker_whose_main_thread_did_not_notice_it(http):
    result = run(f"""
        import multiprocessing, threading

        def worker():
            work()
            threading.Timer(0.05, lambda: signal.raise_signal(signal.SIGTERM)).start()  # on that thread only
            threading.Event().wait(20)
            print("slept through it", flush=True)

        mawl.instrument(endpoint="{http.url}")
        child = multiprocessing.get_context("fork").Process(target=worker, daemon=True)
        child.start()
        child.join(10)
        print(child.exitcode)
    """)
    assert (result.stdout, len(http.spans)) == (f"{-signal.SIGTERM}\n", 1)


def test_a_forked_child_gets_a_segment_of_its_own():
    run("""
        mawl.instrument()
        work()
        if os.fork() == 0:
            work()
            sys.exit()
        os.wait()
        work()
    """)
    assert [in_files(segment) for segment in TraceStore.default().segments()] == [2, 1]


def test_several_processes_append_to_one_file():
    source = """
        mawl.instrument(out="t.jsonl", capture="replay")
        print(flush=True)
        sys.stdin.readline()
        for n in range(100): work("word " * 2000)
    """
    writers = []
    for _ in range(3):
        writers.append(start(source))
        writers[-1].stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert [finish(writer).returncode for writer in writers] == [0, 0, 0]
    assert in_files("t.jsonl") == 300


def test_nothing_for_an_endpoint_is_imported_without_one():
    result = run("""
        mawl.instrument(out="t.jsonl")
        work()
        print(*{"requests", "grpc", "google.protobuf", "opentelemetry.exporter"} & sys.modules.keys())
    """)
    assert (result.stdout, result.stderr) == ("\n", "")


def test_a_seeded_app_gets_new_ids_and_keeps_its_own_sequence(traced):
    traced()
    drawn = set()
    for calls in 0, 1, 1:
        random.seed(0)
        for _ in range(calls):
            mawl.tool(lambda: None, name="work")()
        drawn.add(random.random())
    random.seed()

    assert (len(drawn), distinct(span.trace_id for span in traced.spans)) == (1, 2)


def test_the_size_that_a_store_was_given_holds_for_every_writer(monkeypatch):
    monkeypatch.setattr("mawl.store.MAX_BYTES", 1)
    kept = TraceStore(".mawl", max_bytes=2**30).keep_unsent(b"{}\n")
    TraceStore.default().new_segment()
    assert kept.exists()

    TraceStore(".mawl", max_bytes=1).folder("serve")
    TraceStore.default().new_segment()
    assert not kept.exists()
