"""The command as a process: killed, starved of disk, and stopped."""

import http.client
import json
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mawl.store import TraceStore
from support.scoring import bad_run, good_run, mawl, scored
from support.serving import Process, eventually


def stored_runs():
    done = mawl("runs", "--limit", "0", "--format", "json")
    assert done.err == ""
    return {run["id"]: run for run in json.loads(done.out)["runs"]}


@pytest.mark.slow
def test_what_was_acknowledged_survives_kill_9_under_load_and_counts_once():
    acknowledged, unanswered, lock = [], [], threading.Lock()

    def send_until_it_dies(server):
        while True:
            with lock:
                trace = bad_run()
            try:
                server.send(trace)
            except (OSError, http.client.HTTPException):
                return unanswered.append(trace)
            acknowledged.append(trace)

    # The first dies with all its runs pending, and the others in the midst of scoring.
    for more_scored in 0, 20, 20:
        with Process("--idle", 0.2 if more_scored else 60) as server, ThreadPoolExecutor(4) as pool:
            sent, runs = len(acknowledged) + 40, len(acknowledged) + more_scored if more_scored else 0
            clients = [pool.submit(send_until_it_dies, server) for _ in range(4)]
            try:
                eventually(lambda: len(acknowledged) >= sent and server.metric("mawl_runs_total") >= runs)  # noqa: B023
            finally:
                server.process.kill()
            for client in clients:
                client.result()
    with Process("--idle", 0.2) as server:
        assert {trace.id for trace in acknowledged} <= stored_runs().keys()
        for trace in unanswered + acknowledged[-10:]:
            server.send(trace)
        server.settle()
        total, metrics = len(acknowledged) + len(unanswered), server.metrics()
        assert metrics.total("mawl_runs_total", status="completed") == total == len(stored_runs())
        assert metrics.total("mawl_findings_total") == total * len(scored(bad_run()).findings)
        assert metrics.total("mawl_run_score_sum") == total * 70
        assert metrics.total("mawl_serve_spans_total", outcome="new") == total * len(bad_run().spans)
        assert server.get("/api/runs").data["summary"]["runs"] == min(total, 1000)


@pytest.mark.slow
def test_a_disk_that_fills_gives_503_and_the_server_recovers():
    with Process("--idle", 0.2) as server:
        first, refused = good_run(), bad_run()
        server.send(first)
        [segment] = TraceStore.default().segments()
        # The kernel takes the start of the next write and refuses the rest, as on a full disk.
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(
            server.process.pid, resource.RLIMIT_FSIZE, (segment.stat().st_size + 99, unlimited[1])
        )
        assert [server.post(refused.request()).status for _ in range(3)] == [503] * 3
        assert (list(stored_runs()), TraceStore.default().segments()) == ([first.id], [segment])
        assert server.metric("mawl_serve_problems_total", kind="store") >= 3
        assert [server.get(page).status for page in ("/", "/runs", "/problems")] == [200] * 3
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        server.send(refused)
        server.settle()
        assert server.metric("mawl_runs_total") == 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_options_reach_the_evaluator_and_a_signal_stops_it_cleanly(stop):
    Path("policy.yaml").write_text(
        "version: 1\ndefault: allow\nrules: [{id: a, effect: deny, tool: lookup_order}]\n"
    )
    options = ["--policy", "policy.yaml", "--threshold", "depth=0", "--ignore", "permission-escalation"]
    with Process("--idle", 0.2, "--store", "kept", "--service", "desk", *options) as server:
        trace = good_run()
        server.send(trace)
        server.settle()
        expected = json.loads(mawl("evaluate", trace.write(), *options, "--format", "json").out)["runs"][0]
        assert server.get(f"/api/runs/{trace.id}").data["run"] == expected
        for rule in "tool-policy", "delegation-depth":
            assert server.metric("mawl_findings_total", service="desk", rule=rule) == 1
        assert server.metrics().named("mawl_findings_total", rule="permission-escalation") == []
        assert "it is in use" in mawl("serve", "--port", server.port).err
        server.process.send_signal(stop)
        assert server.process.wait(90) == 0
        assert server.log == f"mawl: serving {server.url}\n"
    assert (len(TraceStore("kept").segments()), Path(".mawl").exists()) == (1, False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--idle", "nan"], "--idle takes"),
        (["--ignore", "tool-polcy"], "did you mean tool-policy"),
        (["--token-file", "missing"], "missing"),
        (["--store", "file/store"], "cannot write to the store"),
    ],
)
def test_bad_options_are_named(options, said):
    Path("file").touch()
    done = mawl("serve", "--port", 0, *options)
    assert (done.code, said in done.err) == (2, True), done.err
