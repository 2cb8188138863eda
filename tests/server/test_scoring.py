"""When a run is scored, and what it adds to the metrics."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mawl import store
from mawl.errors import MawlError
from mawl.evaluation import Evaluator, Rule
from mawl.server import follower
from mawl.store import TraceStore
from support.scoring import ask, bad_run, decided, good_run, mawl, rules, scored, solo
from support.serving import IDLE, Stepped
from support.spans import Trace


def states(server):
    return [(run["status"], run["score"]) for run in server.listed()]


def counters(server):
    """Those of runs, where they are not zero."""
    return {
        (one.name, *one.labels.values()): one.value
        for one in server.metrics()
        if one.value and one.name.startswith(("mawl_run", "mawl_findings", "mawl_dimension"))
    }


def recorded(trace):
    """As `mawl run` would have left it."""
    return trace.write(TraceStore.default().new_segment())


def test_a_run_is_scored_soon_after_its_root_span(server):
    trace = bad_run()
    server.send(trace)
    server.work(1)
    assert (states(server), server.metric("mawl_serve_open_runs")) == ([], 1)
    server.work(1)
    assert (states(server), server.metric("mawl_serve_open_runs")) == ([("completed", 70)], 0)
    metrics, result = server.metrics(), scored(trace)
    assert metrics.total("mawl_runs_total", status="completed") == 1
    assert metrics.total("mawl_findings_total") == len(result.findings)
    assert [metrics.total("mawl_run_score_bucket", le=edge) for edge in ("60.0", "70.0", "+Inf")] == [0, 1, 1]
    for name, dimension in result.dimensions.items():
        assert metrics.total("mawl_dimension_score_count", dimension=name) == (dimension.score is not None)
        assert metrics.total("mawl_dimension_score_sum", dimension=name) == (dimension.score or 0)


def test_an_open_run_shows_and_alerts_on_errors_but_counts_only_when_it_goes_quiet(server):
    server.send(bad_run().spans[1:])
    server.work(5)
    assert states(server) == [("running", None)]
    assert counters(server) == {("mawl_findings_total", "tool-policy", "other", "error"): 1}
    server.work(IDLE)
    assert [status for status, _ in states(server)] == ["incomplete"]
    assert server.metric("mawl_runs_total", status="incomplete") == 1
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1
    assert server.metric("mawl_findings_total", rule="incomplete-trace") == 1


def test_half_a_run_breaks_the_servers_policy_only_where_the_app_refused_too(start):
    Path("policy.yaml").write_text("version: 1\nagents: {desk: {tools: [lookup]}}\n")
    server = start(evaluator=Evaluator(policy="policy.yaml"))
    with solo() as trace:
        trace.tool("lookup")
        trace.tool("wire", extra=decided("deny"))
    server.send(trace.spans[1:])
    server.work(5)
    assert server.metric("mawl_findings_total") == 1
    server.send(trace.spans[:1])
    server.work()
    assert server.metric("mawl_findings_total", rule="tool-policy") == 1


@pytest.mark.parametrize(("failures", "storms"), [(3, 0), (4, 1)])
def test_half_a_run_is_a_retry_storm_only_if_no_success_could_excuse_it(server, failures, storms):
    with solo() as trace:
        tries = [trace.tool("fetch", error="down") for _ in range(failures)]
        success = trace.tool("fetch")
    assert rules(trace).count("retry-storm") == storms
    for spans in tries, [success, trace.spans[0]]:
        server.send(spans)
        server.work(5)
        assert server.metric("mawl_findings_total", rule="retry-storm") == storms


def test_a_delegate_that_has_ended_is_a_retry_storm_at_once(server):
    with solo() as trace, ask(trace, "clerk"):
        for _ in range(3):
            trace.tool("fetch", error="down")
    server.send(trace.spans[1:])
    server.work(5)
    assert server.metric("mawl_findings_total", rule="retry-storm") == 1


def test_a_run_that_never_pauses_is_looked_at_ever_more_rarely(start):
    looks = []
    server = start(evaluator=Evaluator(rules=[Rule("watch", "info", lambda e: looks.append(e) or (), "")]))
    with solo() as trace:
        for _ in range(60):
            server.send([trace.tool("wire", extra=decided("deny") | {"gen_ai.agent.name": "desk"})])
            server.work(2)
    assert 3 <= len(looks) <= 6
    assert server.metric("mawl_findings_total", rule="tool-policy") >= 1
    assert server.metric("mawl_runs_total") == 0


def test_late_spans_rescore_a_run_and_add_only_their_own_findings(server):
    trace = bad_run()
    server.send(trace)
    server.work()
    before = counters(server)
    with trace.spans[0]:
        late = trace.tool("delete_account", extra=decided("deny", "no-deletes"))
    server.send([late])
    server.work()
    assert {"rule": "tool-policy", "severity": "error", "count": 2} in server.listed()[0]["findings"]
    assert counters(server) == before | {("mawl_findings_total", "tool-policy", "other", "error"): 2}


def test_a_root_that_overtook_other_spans_waits_for_them(server):
    trace = good_run()
    delayed = trace.spans[2:4]
    server.send([span for span in trace.spans if span not in delayed])
    server.work(10)
    assert server.metric("mawl_runs_total") == 0
    server.send(delayed)
    server.work(2)
    assert server.metric("mawl_runs_total", status="completed") == 1
    assert (server.metric("mawl_run_score_sum"), server.metric("mawl_findings_total")) == (100, 0)


def test_a_restart_does_not_cut_short_the_wait_for_a_gap(start):
    server, trace = start(), good_run()
    server.send(trace.spans[:2] + trace.spans[4:])
    server.work(2)
    server = start()
    server.work(10)  # an exporter backs off while the server is away
    server.send(trace.spans[2:4])
    server.work(2)
    assert server.metric("mawl_runs_total", status="completed") == server.metric("mawl_runs_total") == 1


def test_a_gap_that_is_never_filled_does_not_keep_a_run_open(server):
    trace = good_run()
    server.send(trace.spans[:2] + trace.spans[4:])
    server.work(2)
    server.work(IDLE)
    assert server.metric("mawl_runs_total", status="incomplete") == 1


def test_a_run_is_not_over_while_its_spans_wait_unread(server, monkeypatch):
    monkeypatch.setattr(follower, "_STEP_LINES", 1)
    trace = good_run()
    server.send(trace.spans[1:])
    server.work(0)
    server.send(good_run(), good_run(), trace.spans[:1])
    server.now += 2 * IDLE
    server.work(2)
    assert server.metric("mawl_runs_total", status="completed") == 3


def test_a_resend_counts_once_even_after_a_restart(start):
    server, trace = start(), bad_run()
    server.send(trace, trace)
    server.work()
    before = counters(server)
    server = start()
    assert (counters(server), states(server)) == (before, [("completed", 70)])
    server.send(trace)
    server.work()
    assert counters(server) == before
    assert server.metric("mawl_serve_spans_total", outcome="new") == len(trace.spans)
    assert server.metric("mawl_serve_spans_total", outcome="duplicate") == 2 * len(trace.spans)


def test_a_restart_scores_what_was_open_or_unread_and_mends_a_torn_line(start):
    server, halved = start(), good_run()
    server.send(good_run(), halved.spans[1:])
    server.work(0)
    server.send(bad_run())
    [segment] = TraceStore.default().segments()
    with segment.open("ab") as file:
        file.write(b'{"resourceSpans":[{"reso')
    server = start()
    server.work(2)
    assert server.metric("mawl_runs_total") == 2
    server.send(halved.spans[:1])
    server.work()
    assert server.metric("mawl_runs_total", status="completed") == 3
    assert mawl("runs").err == ""


def test_runs_from_before_the_first_start_are_listed_but_raise_no_alert(start):
    segment = recorded(bad_run())
    server = start()
    server.work(0)
    assert (states(server), counters(server)) == ([("completed", 70)], {})
    good_run().write(segment)
    server.work()
    assert (server.metric("mawl_runs_total"), server.metric("mawl_findings_total")) == (1, 0)


def test_other_writers_are_followed_past_damage_and_half_written_lines(server):
    segment = recorded(good_run())
    line = bad_run().write("aside.jsonl").read_bytes()
    TraceStore.default().keep_unsent(good_run().write("unsent.jsonl").read_bytes())
    for part, runs in (b"\nnot JSON\n" + line[:500], 1), (line[500:], 2):
        with segment.open("ab") as file:
            file.write(part)
        server.work()
        assert len(server.listed()) == runs
    assert server.metric("mawl_serve_problems_total", kind="unreadable") == 1


def test_new_settings_rescore_the_list_and_leave_the_counters(start):
    server = start()
    server.send(bad_run())
    server.work()
    before = counters(server)
    lenient = Evaluator(ignore=["tool-policy"])
    server = start(evaluator=lenient, settings="lenient")
    server.work()
    assert states(server) == [("completed", lenient(bad_run().run()).score)] != [("completed", 70)]
    del before["mawl_findings_total", "tool-policy", "other", "error"]
    assert counters(server) == before


def test_every_series_is_there_from_the_start_whatever_is_sent(start):
    server = start(services=["desk"])

    def series():
        return [(one.name, one.labels) for one in server.metrics()]

    at_first = series()
    assert server.metric("mawl_findings_total", service="desk", rule="delegation-loop", severity="error") == 0
    for service in "desk", "pod-1", 'pod-2"} 1\n':
        server.send(bad_run(tool=service, agent=service), service=service)
    server.work()
    assert series() == at_first
    assert [server.metric("mawl_runs_total", service=name) for name in ("desk", "other")] == [1, 2]


def test_each_metric_is_documented(server):
    page = (Path(__file__).parents[2] / "docs/serve.md").read_text()
    names = {
        line.split()[2] for line in server.get("/metrics").text.splitlines() if line.startswith("# TYPE mawl")
    }
    assert len(names) > 5
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_run_that_the_evaluator_fails_on_stops_nothing(start, caplog):
    def check(evidence):
        if evidence.denials:
            raise RuntimeError("private words")
        return ()

    server, broken = start(evaluator=Evaluator(rules=[Rule("frail", "info", check, "")])), bad_run()
    server.send(broken, good_run())
    server.work()
    assert sorted(states(server)) == [("completed", 100), ("unscored", None)]
    assert server.metric("mawl_serve_problems_total", kind="evaluation") == 1
    page = server.get(f"/runs/{broken.id}")
    assert (page.status, f"mawl evaluate {broken.id}" in page.text) == (500, True)
    assert broken.id in caplog.text
    assert "private" not in caplog.text + page.text


def test_absurd_numbers_do_not_break_the_list(server):
    with solo() as trace:
        trace.model(tokens=("9" * 400, 1))
    trace.spans[0].start = trace.spans[0].end = trace.spans[1].start = trace.spans[1].end = 2**64 - 1
    server.send(trace, good_run())
    server.work()
    assert (len(server.listed()), server.get("/runs").status) == (2, 200)


def test_traces_with_no_agent_are_kept_but_are_no_runs(server):
    trace = Trace()
    trace.span("GET /health")
    server.send(trace)
    server.work()
    assert (states(server), counters(server), server.metric("mawl_serve_open_runs")) == ([], {}, 0)


def test_an_endless_run_is_scored_on_its_first_spans_and_says_so(server, monkeypatch):
    monkeypatch.setattr(follower, "MAX_RUN_SPANS", 10)
    with solo() as trace:
        for _ in range(5):
            server.send([trace.tool("poll") for _ in range(5)])
            server.work(20)
    assert server.metric("mawl_runs_total", status="incomplete") == 1
    assert server.metric("mawl_serve_spans_total", outcome="unscored") == 15
    assert server.metric("mawl_serve_problems_total", kind="too_large") == 1
    assert "only its first 10 spans" in server.get(f"/runs/{trace.id}").text
    assert "25 spans" in mawl("evaluate", trace.id).out


def test_a_run_with_much_content_keeps_every_step_and_has_its_later_values_cut(start, monkeypatch):
    for module in "runs", "pages":
        monkeypatch.setattr(f"mawl.server.{module}.WHOLE_BYTES", 30_000)
    server = start(content=True)
    with solo() as trace:
        for number in range(5):
            result = {"page": number, "text": "word " * 2000 + f"end-{number}"}
            server.send([trace.tool("read", {"page": number}, result)])
        trace.tool("pay", extra=decided("deny", "no-grant"))
    server.send(trace)
    server.work()

    page = server.get(f"/runs/{trace.id}").text
    assert "long values of its later steps are cut" in page
    assert [number for number in range(5) if f"end-{number}" in page] == [0, 1]
    steps = server.get(f"/api/runs/{trace.id}").data["steps"]
    assert [step["name"] for step in steps[1:]] == ["read"] * 5 + ["pay"]
    assert len(server.listed("denied=1")) == 1


def test_the_index_forgets_what_retention_deletes(start, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 1)
    server = start(store=TraceStore(".mawl", max_bytes=20_000))
    server.send(good_run().spans[1:])
    for _ in range(12):
        server.work(2)
        server.send(good_run())
    server.work()
    kept = len(TraceStore.default().segments())
    assert len(server.listed()) == kept < 6
    assert [server.metric("mawl_runs_total", status=one) for one in ("completed", "incomplete")] == [12, 1]
    assert server.metric("mawl_serve_problems_total", kind="expired") == 1
    server.close()
    with closing(sqlite3.connect(".mawl/serve/index.sqlite")) as db:
        sizes = [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("lines", "spans")]
    assert sizes == [kept, kept * len(good_run().spans)]


def test_the_store_can_be_emptied_under_the_server(server):
    server.send(good_run())
    server.work()
    shutil.rmtree(".mawl/traces")
    server.send(bad_run())
    server.work()
    assert states(server) == [("completed", 70)]


def test_two_servers_cannot_share_a_store(start):
    start()
    start()  # which only reads an index that is there
    with pytest.raises(MawlError, match="another server is using"):
        Stepped()


def test_a_damaged_index_is_named_and_can_be_made_again(start):
    server = start()
    server.send(bad_run())
    server.close()
    Path(".mawl/serve/index.sqlite").write_bytes(b"x" * 5000)
    with pytest.raises(MawlError, match=r"Delete \S+serve, which holds no spans"):
        Stepped()
    shutil.rmtree(".mawl/serve")
    server = start()
    server.work()
    assert states(server) == [("completed", 70)]


def test_the_index_of_the_release_keeps_its_runs_its_counters_and_its_open_runs(start):
    released = Path(__file__).with_name("released")
    shutil.copytree(released / "store", ".mawl")
    Path(".mawl/serve").mkdir()
    with closing(sqlite3.connect(".mawl/serve/index.sqlite")) as db:
        db.executescript((released / "index.sql").read_text())
    server = start()
    before = counters(server)
    assert before["mawl_runs_total", "other", "completed"] == 1
    assert states(server) == [("running", None), ("completed", 50)]  # before any is scored again
    assert [run["id"] for run in server.listed("service=desk&rule=tool-policy&under=60")] == ["1" * 32]
    server.work(5)
    assert counters(server) == before
    assert [run["id"] for run in server.listed("user=ann&denied=yes&tool=wire")] == ["1" * 32]
    assert "tool-policy" in [problem["rule"] for problem in server.get("/api/problems").data["problems"]]
    server.work()
    assert server.metric("mawl_runs_total", status="incomplete") == 1
