"""`--from-tempo`, and all that it shares with `--from-jaeger`, which `tests/stack` runs on Jaeger."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.evaluation import evaluate
from mawl.traces import TraceError
from mawl.traces.backends import BackendReader, Search, Tempo, search
from mawl.traces.backends.backend import Page
from support.receivers import ClosedPort
from support.scoring import bad_run, good_run, mawl
from support.spans import EPOCH, Trace
from support.tempo import TempoLookalike

START = datetime.fromtimestamp(EPOCH // 10**9, UTC)
WINDOW = "--since", START.isoformat(), "--until", (START + timedelta(hours=1)).isoformat()
ABSENT = "c" * 32


@pytest.fixture
def tempo():
    server = TempoLookalike()
    server.traces = [good_run(), bad_run()]
    server.evaluate = lambda *arguments: mawl("evaluate", "--from-tempo", server.url, *arguments)
    server.search = lambda *arguments: server.evaluate("--service", "desk", *WINDOW, *arguments)
    yield server
    server.close()


def run_at(second, id=None):
    trace = Trace(id=id, start=EPOCH + second * 10**9)
    with trace.agent("desk"):
        trace.tool("look")
    return trace


def ids(done):
    assert done.code == 0, done.err
    return [run["id"] for run in json.loads(done.out)["runs"]]


def refusal(done):
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1), done
    return done.err


@pytest.mark.parametrize("has_v2", [True, False])
def test_ids_and_a_search_give_the_report_of_the_file(tempo, has_v2):
    tempo.has_v2 = has_v2
    for trace in tempo.traces:
        trace.write()
    expected = mawl("evaluate", "traces.jsonl", "--format", "json")
    assert len(ids(expected)) == 2
    assert tempo.evaluate(*(trace.id.upper() for trace in tempo.traces), "--format", "json") == expected
    assert tempo.search("--format", "json") == expected
    assert {one.query["span_pruning"] for one in tempo.requests if "/v2/" in one.path} == {"false"}


def test_a_search_gets_past_the_limit_even_within_one_second(tempo):
    tempo.traces = [run_at(second) for second in [*range(0, 3000, 200), *[3333] * 9]]
    found = ids(tempo.search("--page-size", 4, "--format", "json"))
    assert found == [trace.id for trace in tempo.traces]


def test_a_search_keeps_to_its_window_and_pads_short_ids(tempo):
    inside = run_at(60, id="0" * 16 + "d" * 16)
    tempo.traces = [run_at(-60), inside, run_at(3700)]
    assert ids(tempo.search("--format", "json")) == [inside.id]


@given(st.lists(st.integers(0, 40), max_size=60), st.integers(1, 8), st.randoms())
def test_paging_finds_every_trace_whichever_the_backend_returns_first(seconds, page_size, random):
    class Capped:
        tick = 10**9

        def find(self, service, start, end, limit):
            starts = [(str(n), EPOCH + second * 10**9) for n, second in enumerate(seconds)]
            matches = [one for one in starts if start <= one[1] <= end]
            return Page(dict(random.sample(matches, min(limit, len(matches)))))

    pages = list(Search("desk", START, START + timedelta(seconds=40), page_size).pages(Capped()))
    assert len({trace for page in pages for trace in page.starts}) == len(seconds)
    assert all(page.finished for page in pages)


def test_more_at_one_moment_than_the_largest_page_is_reported(tempo, monkeypatch):
    monkeypatch.setattr(search, "LARGEST_PAGE", 3)
    tempo.traces = [run_at(5) for _ in range(12)]
    assert "runs may be missing" in tempo.search("--page-size", 2).err


def test_an_unfinished_search_is_reported(tempo):
    tempo.jobs_left = 2
    done = tempo.search("--format", "json")
    assert "runs may be missing" in json.loads(done.out)["summary"]["problems"][0]


def test_a_partial_trace_is_never_scored(tempo):
    whole, cut = tempo.traces
    tempo.partial.add(cut.id)
    assert f"only part of the trace {cut.id} ('Trace exceeds maximum size')" in refusal(
        tempo.evaluate(whole.id, cut.id)
    )
    done = tempo.search("--format", "json")
    assert ids(done) == [whole.id]
    assert f"only part of the trace {cut.id}" in done.err


@pytest.mark.parametrize("has_v2", [True, False])
def test_a_missing_trace_is_named(tempo, has_v2):
    tempo.has_v2 = has_v2
    assert f"has no trace {ABSENT}" in refusal(tempo.evaluate(tempo.traces[0].id, ABSENT))


def test_an_empty_search_names_the_services_and_sends_the_name_as_a_string(tempo):
    name = 'x" } || { true \\'
    assert "its services are 'desk'" in refusal(tempo.evaluate("--service", name, *WINDOW))
    assert tempo.requests[0].query["q"] == '{ resource.service.name = "x\\" } || { true \\\\" }'


def test_headers_come_from_the_flag_and_the_environment_and_outrank_netrc(tempo, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login someone password else")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("MAWL_BACKEND_HEADERS", "Authorization: Bearer a:b\r\n\r\nX-Scope-OrgID: old\n")
    assert tempo.search("--header", "X-Scope-OrgID:north").code == 0
    sent = {(one.headers["Authorization"], one.headers["X-Scope-OrgID"]) for one in tempo.requests}
    assert sent == {("Bearer a:b", "north")}


def test_a_busy_backend_is_asked_again(tempo):
    answers = [(429, "slow down", ("Retry-After", "0"))]
    tempo.interfere = lambda request: answers.pop() if answers else None
    assert len(ids(tempo.search("--format", "json"))) == 2


def test_a_backend_that_asks_for_an_hour_does_not_get_it(tempo, monkeypatch):
    pauses = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=pauses.append))
    tempo.interfere = lambda request: (429, "over quota", ("Retry-After", "3600"))
    assert "HTTP 429: 'over quota'" in refusal(tempo.search())
    assert pauses == [20] * 3


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ((401, "no org id"), "HTTP 401; give credentials with --header"),
        ((302, "", ("Location", "/login")), "a redirect, which mawl does not follow"),
        ((400, "range exceeds 168h\x1b[2J"), "HTTP 400: 'range exceeds 168h\\x1b[2J'"),
        ((200, "<!doctype html>"), "does not answer as "),
        ((404, "not found"), "does not answer as "),
    ],
)
@pytest.mark.parametrize("flag", ["--from-tempo", "--from-jaeger"])
@pytest.mark.parametrize("wanted", [[ABSENT], ["--service", "desk"]])
def test_a_failure_says_its_cause_and_no_credential(tempo, flag, wanted, answer, said):
    tempo.interfere = lambda request: answer
    message = refusal(mawl("evaluate", flag, f"{tempo.url}/hunter2/", *wanted, "--header", "Key: hunter2"))
    assert said in message
    assert "hunter2" not in message
    assert all(one.path.startswith("/hunter2/api/") for one in tempo.requests)


def test_a_backend_that_is_down():
    port = ClosedPort()
    assert "cannot be reached" in refusal(mawl("evaluate", "--from-jaeger", port.url, ABSENT))
    port.close()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "name either trace ids, or --service"),
        ([ABSENT, "--service", "desk"], "name either trace ids, or --service"),
        (["--since", "1h"], "name either trace ids, or --service"),
        (["../admin"], "is not a trace id"),
        (["--service", "desk", "--since", "yesterday"], "'yesterday' is not a time"),
        (["--service", "desk", "--since", "9" * 30 + "d"], "is not a time"),
        (["--service", "desk", "--since", "1h", "--until", "2h"], "is empty"),
        (["--service", "desk", "--page-size", "0"], "a page holds from 1"),
        ([ABSENT, "--header", "Bearer abc"], "a header is written"),
        ([ABSENT, "--header", "Key: naïve"], "a header is written"),
        ([ABSENT, "--dask", "local"], "read by itself"),
    ],
)
def test_bad_usage_sends_nothing(tempo, arguments, said):
    assert said in refusal(tempo.evaluate(*arguments))
    assert tempo.requests == []


def test_a_backends_option_needs_a_backend():
    assert "--service goes with --from-jaeger" in refusal(mawl("evaluate", "last", "--service", "desk"))


@pytest.mark.parametrize(
    ("written", "minutes_ago"),
    [("90m", 90), (" 1h 30m", 90), ("1.5h", 90), ("now", 0), ("2027-01-15t08:00:00+01:00", 60)],
)
def test_times(written, minutes_ago):
    assert search.parse_time(written, START) == START - timedelta(minutes=minutes_ago)


@given(st.text("0123456789smhdw.-:TZ+ ", max_size=24))
def test_any_time_is_read_or_refused(written):
    try:
        assert search.parse_time(written, START).tzinfo is not None
    except TraceError:
        assert written.strip() != "1h"


def test_from_python(tempo):
    reader = BackendReader(Tempo(tempo.url), Search("desk", START, START + timedelta(minutes=1)))
    assert [run.id for run in evaluate(reader).runs] == [trace.id for trace in tempo.traces]
