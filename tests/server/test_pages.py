"""The pages and their JSON. `test_browser.py` has what takes a browser."""

import json
import time

import pytest

from mawl.server import list_pages
from mawl.store import TraceStore
from support.scoring import bad_run, good_run, mawl, solo
from support.spans import EPOCH

HTML = {"Accept": "text/html"}


def later(trace, seconds):
    for span in trace.spans:
        span.start, span.end = span.start + seconds * 10**9, span.end + seconds * 10**9
    return trace


def test_the_list_filters_and_orders(server, monkeypatch):
    good, bad, running = good_run(), later(bad_run(agent="Prüfer"), 1), later(good_run(), 2)
    server.send(good, running.spans[1:])
    server.send(bad, service="till")
    server.work(5)
    for query, expected in {
        "q=&status=": [running, bad, good],
        "order=lowest&status=completed": [bad, good],
        f"q={good.id.upper()}": [good],
        "q=PR%C3%9CF": [bad],
        "q=%25": [],
        "q='+OR+1--": [],
        "service=desk": [running, good],
        "status=running": [running],
        "severity=warning": [bad],
        "severity=info": [bad],
        "severity=critical": [],
        "rule=tool-policy": [bad],
        "rule=tool": [],
        "under=70.5&service=till": [bad],
        "under=0": [],
    }.items():
        assert [run["id"] for run in server.listed(query)] == [trace.id for trace in expected], query
        assert server.get(f"/runs?{query}").status == 200
    monkeypatch.setattr(list_pages, "PAGE", 2)
    first, second = (server.get(f"/api/runs?page={page}").data for page in (1, 2))
    assert [(len(page["runs"]), page["more"]) for page in (first, second)] == [(2, True), (1, False)]
    assert {"runs": 3, "running": 1, "with_errors": 1, "mean_score": 85}.items() <= first["summary"].items()
    assert "The list ends on" in server.get("/runs?page=3").text


def test_a_wrong_address_is_explained_as_a_page_or_as_json(server):
    one, other = good_run(), good_run()
    server.send(one, other)
    server.work()
    for path, status, said in [
        ("/runs?under=low", 400, "under"),
        ("/runs?under=nan", 400, "under"),
        ("/runs?page=0", 400, "page"),
        ("/runs?servce=desk", 400, "The filters are q, service"),
        ("/runs/ffff", 404, "ffff"),
        ("/runs/%3Cb%3E", 404, "starts with"),
        ("/runs/b0", 400, "several"),
        (f"/compare?before={one.id}", 400, "1 to 100 runs"),
        ("/elsewhere", 404, "ot found"),
    ]:
        page, data = server.get(path, HTML), server.get(f"/api{path}")
        assert (page.status, data.status) == (status, status), path
        assert said in data.data["error"]
        assert said in page.text
        assert "<b>" not in page.text


@pytest.mark.parametrize("content", [False, True])
def test_content_is_shown_only_if_the_server_was_told_to(start, content):
    server = start(content=content)
    with solo(error="no account for Ingrid Vale") as failed:
        failed.tool("lookup", {"name": "Ingrid Vale"}, error="no account for Ingrid Vale")
    with solo() as trace:
        trace.tool("lookup", {"name": "Ingrid Vale"}, "<b>owes 40</b>")
    server.send(trace, failed)
    server.work()
    assert "failed-run" in (problems := server.get("/api/problems").text)
    assert content or "Ingrid Vale" not in problems
    page, data = (server.get(f"{prefix}/runs/{trace.id}?content=true") for prefix in ("", "/api"))
    assert ("Ingrid Vale" in page.text, "Ingrid Vale" in data.text) == (content, content)
    assert "<b>owes" not in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert data.headers["X-Content-Type-Options"] == "nosniff"


def test_a_comparison_is_that_of_the_command(server):
    before, after = [good_run(), good_run()], [bad_run(), good_run(), bad_run()]
    for name, side in ("a.jsonl", before), ("b.jsonl", after):
        server.send(*side)
        for trace in side:
            trace.write(name)
    server.work()
    query = "&".join([*(f"before={one.id}" for one in before), "after=" + ",".join(one.id for one in after)])
    expected = json.loads(mawl("compare", "a.jsonl", "b.jsonl", "--format", "json").out)
    assert server.get(f"/api/compare?{query}").data == expected | {"partial": []}
    assert "95% interval" in server.get(f"/compare?{query}").text


def test_a_scripted_run_says_so_wherever_it_is_shown(server):
    with solo() as trace:
        trace.model(extra={"mawl.model.scripted": True, "gen_ai.prompt.name": "desk-prompt"})
    server.send(trace)
    server.work()
    for path in "/", "/runs", f"/runs/{trace.id}", f"/compare?before={trace.id}&after={trace.id}":
        assert "A script stood in for the model" in server.get(path).text
    assert "desk-prompt" in server.get(f"/runs/{trace.id}").text


def test_problems_are_those_of_the_command_and_need_no_span(server):
    traces = [later(bad_run(tool=tool), n) for n, tool in enumerate(["wire", "<b>", "wire", "wire"])]
    with solo(error="it broke") as failed:
        failed.tool("lookup")
    server.send(*traces[:3], good_run(), failed)
    server.send(traces[3], service="till")
    server.work()
    expected = json.loads(mawl("problems", "--format", "json").out)["problems"]
    assert ("wire", 3) in [(problem["subject"], problem["runs"]) for problem in expected]
    assert len({problem["rule"] for problem in expected}) > 1
    for segment in TraceStore.default().segments():
        segment.unlink()
    found = server.get("/api/problems").data
    assert (found["problems"], found["runs"], found["total"]) == (expected, 6, len(expected))
    assert server.get("/api/problems?service=till").data["problems"][0]["examples"] == [traces[3].id]
    page = server.get("/problems").text
    assert (f"/runs/{traces[3].id}" in page, "<b>" in page) == (True, False)


def test_problems_are_of_the_runs_within_a_period(server):
    ages = 10, 20, 7200, 30 * 86400
    server.send(*(later(bad_run(), int(time.time()) - EPOCH // 10**9 - age) for age in ages))
    server.work()
    for query, expected in {"": 4, "since=24h": 3, "since=1h": 2}.items():
        assert server.get(f"/api/problems?{query}").data["problems"][0]["runs"] == expected
    assert server.get("/api/problems?since=soon").status == 400
