"""The pages about many runs, and conversations."""

import html
import json
import re
from urllib.parse import urlencode

import mawl as sdk
from mawl import semconv as sc
from mawl.gate import messages
from mawl.report import phrases
from mawl.server import catalog, pages
from mawl.store import TraceStore
from support import traffic
from support.replays import Shop
from support.scoring import good_run, mawl, solo
from support.spans import EPOCH, Trace


def ids(runs):
    return [run["id"] for run in runs]


def test_the_filters_and_problems_are_those_of_the_commands(server, monkeypatch):
    monkeypatch.setattr(catalog, "BLOCK", 16)
    traffic.send(server, traffic.traffic(50, seed=2))
    server.work()
    turn = next(run for run in server.listed() if run["conversation"])
    for filters in (
        {"user": turn["user"], "conversation": turn["conversation"]},
        {"tenant": "acme", "since": "3d", "until": "1d"},
        {"agent": "billing"},
        {"tool": "wire_money"},
        {"rule": "refund-cap"},
        {"rule": "repeated-tool-call"},
        {"denied": "yes"},
    ):
        flags = [f"--{name}" if value == "yes" else f"--{name}={value}" for name, value in filters.items()]
        expected = json.loads(mawl("runs", *flags, "--limit=0", "--format=json").out)
        found = server.get(f"/api/runs?{urlencode(filters)}").data
        assert (ids(found["runs"]), found["total"]) == (ids(expected["runs"]), expected["total"])
        assert 0 < found["total"] < 50, filters
    problems = json.loads(mawl("problems", "--format=json").out)["problems"]
    assert server.get("/api/problems").data["problems"] == problems


def test_each_figure_bar_and_problem_links_to_exactly_its_runs(server):
    traffic.send(server, traffic.traffic(40, seed=2))
    server.work()
    page = server.get("/?since=100h&until=30h&tenant=acme").text
    charts = re.findall(r'class="card chart \w+" id="chart-(\w+)">(.*?)</section>', page, re.DOTALL)
    assert len(charts) == 6
    for figure, chart in charts:
        counted = {"cost_usd": "priced", "mean_score": "scored"}.get(figure, figure)
        total = re.findall(r'class="total"><a href="(.*?)">(.*?)<', chart)
        bars = re.findall(r'href="(.*?)" aria-label=".*?UTC: (.*?)"', chart)
        counts = []
        for link, shown in total + bars:
            summary = server.get(f"/api{html.unescape(link)}").data["summary"]
            assert shown == (phrases.money if figure == "cost_usd" else phrases.number)(summary[figure])
            assert summary[counted] == summary["runs"]
            counts.append(summary["runs"])
        assert sum(counts[:1]) == sum(counts[1:])
    problems = re.findall(r'class="share" href="(.*?)">\s*<strong>(\d+)', page)
    assert problems
    for link, shown in problems:
        assert server.get(f"/api{html.unescape(link)}").data["total"] == int(shown)


def test_a_run_at_the_edge_of_a_period_is_in_one_of_them(server):
    for offset in -1, 0, 10**9 - 1, 10**9:
        trace = Trace()
        trace.tool("lookup").start = EPOCH + offset
        trace.spans[0].end = EPOCH + 2 * 10**9
        server.send(trace)
    server.work()
    periods = server.get("/api/overview").data["periods"]
    listed = [server.listed(f"since={period['since']}&until={period['until']}") for period in periods]
    assert [period["summary"]["runs"] for period in periods] == list(map(len, listed)) == [1, 2, 1]


def test_what_has_no_score_or_price_is_not_measured(server):
    server.send(good_run().spans[1:])
    server.work(5)
    summary = server.get("/api/overview").data["summary"]
    assert (summary["runs"], summary["mean_score"], summary["cost_usd"]) == (1, None, None)
    assert server.get("/").text.count(">not measured<") == 2
    assert server.get("/runs").text.count(">not measured<") == 4
    with solo() as priced:
        priced.model(name="gpt-4o-mini")
    server.send(priced)
    server.work(5)
    assert '<a href="/runs?priced=no">1 run not measured</a>' in server.get("/").text
    assert (ids(server.listed("priced=yes")), server.listed("under=101")) == ([priced.id], [])


def test_a_run_that_crashed_counts_as_having_errors(server):
    with solo(error="it broke") as raised:
        raised.tool("lookup")
    killed = good_run()
    server.send(raised, killed.spans[1:], good_run())
    server.work()
    assert server.get("/api/runs").data["summary"]["with_errors"] == 2
    assert set(ids(server.listed("severity=error"))) == {raised.id, killed.id}


def test_every_bad_value_gets_the_page_with_a_message_at_its_field(server):
    server.send(good_run())
    server.work()
    bad = {"under": "<b>", "since": "soon", "until": "9" * 30 + "d", "status": "ok", "severity": "3"}
    bad |= {"denied": "maybe", "scored": "?", "priced": "?"}
    for path in "/", "/runs", "/problems":
        page = server.get(f"{path}?{urlencode(bad)}&page=-1&order=best&colour=red")
        assert (page.status, "<b>" in page.text.partition("<main>")[2]) == (400, False)
        assert set(re.findall(r'id="(\w+)-mistake"[^>]*>Not applied', page.text)) >= bad.keys()
        assert len(re.findall("ot applied", page.text)) == len(bad) + 3
        assert "No run matches" not in page.text
    assert "after the start" in server.get("/?since=1h&until=2h").text
    for query in "since=0001-01-01&until=9999-12-31", "since=1000w", "until=0001-01-01", "q=%00&user=%ff":
        assert server.get(f"/?{query}").status == 200, query


def test_names_of_any_length_are_told_apart_and_found(server):
    names = [f"{'x' * length}{end}" for length in (30, 500) for end in ("-eu", "-us", "\n")]
    for name in names:
        server.send(good_run(), service=name)
    server.work()
    shown = {run["service"] for run in server.listed()}
    assert len(shown) == len(names)
    for name in shown | {name for name in names if "\n" not in name}:
        assert len(server.listed(urlencode({"service": name}))) == 1


def turn(number, tenant="acme", user="ann", key=None, **more):
    trace = Trace(start=EPOCH + number * 10**9)
    scope = {sc.CONVERSATION_ID: "chat", sc.TENANT_ID: tenant, sc.USER_ID: user, sc.CONVERSATION_KEY: key}
    with trace.agent("desk", f"Question {number}\n<b>", f"Answer {number}", extra=scope | more):
        trace.model()
    return trace


def test_a_conversation_has_its_own_turns_in_order_and_nobody_elses(start, monkeypatch):
    monkeypatch.setattr(pages, "TURNS", 2)
    server = start(content=True)
    own = [turn(1, key="before"), turn(3, key="before"), turn(5, key="after a restart")]
    replayed = turn(6, key="before", **{sc.REPLAY_OF: own[0].id})
    alone = good_run()
    server.send(*reversed(own), turn(2, tenant="globex"), turn(4, user="bob", key="his"), replayed, alone)
    server.work()
    first, last = (server.get(f"/api/runs/{one.id}/conversation").data for one in (own[0], own[2]))
    assert ids(first["turns"] + last["turns"]) == [one.id for one in own]
    said = re.findall("<pre>(.*?)</pre>", server.get(f"/runs/{own[2].id}/conversation").text, re.DOTALL)
    assert said == ["Question 5\n&lt;b&gt;", "Answer 5"]
    page = server.get(f"/runs/{own[1].id}").text
    assert "Turn 2 of 3" in page
    assert re.findall(r'rel="\w+" href="/runs/(\w+)', page) == [own[0].id, own[2].id]
    assert server.get(f"/runs/{alone.id}/conversation").status == 404
    assert server.get(f"/runs/{own[0].id}/conversation?page=x").status == 400
    server = start()
    for prefix in "", "/api":
        page = server.get(f"{prefix}/runs/{own[0].id}/conversation")
        assert (page.status, "Question" in page.text) == (200, False)


def test_a_late_turn_of_a_recorded_chat_shows_the_messages_that_earlier_turns_hold(start):
    server, history = start(content=True), []

    @sdk.agent
    def clerk():
        return Shop().ask([*map(messages.from_chat, history)])

    with sdk.instrument(capture="replay"), sdk.scope(conversation="chat"):
        for number in range(8):
            history.append({"role": "user", "content": " ".join(f"word-{number}-{n}" for n in range(120))})
            clerk()
    assert any(b"[CUT: " in segment.read_bytes() for segment in TraceStore.default().segments())
    server.work()
    last = server.listed()[0]["id"]
    shown = server.get(f"/api/runs/{last}").text
    assert ("[CUT: " in shown, "word-0-119" in shown) == (False, True)
    assert "[CUT: " not in server.get(f"/runs/{last}").text
