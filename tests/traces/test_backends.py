"""`--from-tempo`, and all that it shares with `--from-jaeger`, which `tests/stack` runs on Jaeger."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mawl.evaluation import evaluate
from mawl.traces import TraceError
from mawl.traces.backends import BackendReader, Jaeger, Search, Tempo, search
from mawl.traces.backends.backend import Page
from mawl.traces.span import nanoseconds
from mawl.traces.times import parse_time
from support.receivers import ClosedPort
from support.scoring import bad_run, good_run, mawl
from support.spans import EPOCH, Trace, request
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


def run_at(second, id=None, calls=1):
    trace = Trace(id=id, start=EPOCH + second * 10**9)
    with trace.agent("desk"):
        for _ in range(calls):
            trace.tool("look")
    return trace


def ids(done):
    assert done.code == 0, done.err
    return [run["id"] for run in json.loads(done.out)["runs"]]


def refusal(done):
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1), done
    return done.err


def test_a_conversation_is_searched_for_over_weeks(tempo):
    now, tempo.traces = (datetime.now(UTC) - timedelta(hours=2)).timestamp(), []
    for days, conversation in (20, 'c"1'), (9, "c2"), (0, 'c"1'):
        tempo.traces.append(trace := Trace(start=int(now - days * 86400) * 10**9))
        with trace.agent("desk", extra={"gen_ai.conversation.id": conversation}):
            trace.tool("look")
    options = "--service", "desk", "--until", "90m", "--format", "json"

    assert ids(tempo.evaluate('conversation:c"1', *options)) == [tempo.traces[0].id, tempo.traces[2].id]
    assert not any(tempo.traces[1].id in one.path for one in tempo.requests)
    assert "has no conversation 'c3'" in refusal(tempo.evaluate("conversation:c3", *options))
    assert "add --service" in refusal(tempo.evaluate("conversation:c3"))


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

        def find(self, service, start, end, limit, conversation):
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


def test_a_window_longer_than_tempo_searches_is_split(tempo):
    tempo.traces = [run_at(days * 86400) for days in (0, 8, 29)]
    window = "--since", START.isoformat(), "--until", (START + timedelta(days=30)).isoformat()
    assert ids(tempo.evaluate("--service", "desk", *window, "--format", "json")) == [
        trace.id for trace in tempo.traces
    ]


@pytest.fixture
def clock(monkeypatch):
    """Ten minutes after `START`. Sleeping moves it on at once."""
    clock = SimpleNamespace(now=START.timestamp() + 600)
    clock.time = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr("mawl.traces.backends.reader.time", clock)
    monkeypatch.setattr("support.tempo.time", clock)
    return clock


@pytest.mark.parametrize(
    ("config", "cutoff", "waited", "missed"),
    [
        (None, 30, 32, False),
        ("query_frontend:\n    query_end_cutoff: 2s\n", 2, 4, False),
        ("query_frontend:\n    max_retries: 2\n", 0, 0, False),
        ("query_frontend:\n    query_end_cutoff: 2m30s\n", 150, 0, True),
    ],
)
def test_runs_too_new_for_tempo_to_search_are_waited_for_or_reported(
    tempo, clock, config, cutoff, waited, missed
):
    tempo.traces, tempo.config, tempo.cutoff = [run_at(5), run_at(599)], config, cutoff
    done = tempo.search("--format", "json")
    assert (len(ids(done)), "runs may be missing" in done.err) == (2 - missed, missed)
    assert clock.now - START.timestamp() == 600 + waited


def test_a_trace_too_large_to_return_is_a_problem_and_the_rest_are_scored(tempo):
    whole, large = tempo.traces
    tempo.interfere = lambda request: (
        (500, "response larger than the max") if large.id in request.path else None
    )
    done = tempo.search("--format", "json")
    assert ids(done) == [whole.id]
    assert f"the trace {large.id}, it answered with HTTP 500: 'response larger" in done.err


def test_the_shipped_tempo_can_return_the_largest_trace_that_it_takes_in():
    config = yaml.safe_load((Path(__file__).parents[2] / "collector-config/backends/tempo.yaml").read_text())
    limits = [config["server"][f"grpc_server_max_{way}_msg_size"] for way in ("recv", "send")]
    limits.append(config["querier"]["frontend_worker"]["grpc_client_config"]["max_send_msg_size"])
    assert min(limits) > config["overrides"]["defaults"]["global"]["max_bytes_per_trace"]


def as_jaeger(server, find, by_id):
    """Have the server answer as Jaeger's API v3 does, over a storage that these two functions stand for."""

    def answer(asked):
        if asked.path == "/api/v3/traces":
            ends = (datetime.fromisoformat(asked.query[f"query.startTime{end}"]) for end in ("Min", "Max"))
            traces = find(*map(nanoseconds, ends), int(asked.query["query.searchDepth"]))
            spans = [span for trace in traces for span in trace.spans]
        else:
            spans = by_id(next(trace for trace in server.traces if trace.id in asked.path))
        return (200, {"result": request(spans)}) if spans else (404, "")

    server.interfere = answer
    return lambda *more: Search("desk", START, START + timedelta(hours=1), *more)


@pytest.mark.parametrize("page_size", [None, 4])
def test_jaeger_on_cassandra_which_reads_three_spans_for_each_trace_asked_for(tempo, page_size):
    tempo.traces = [run_at(second, calls=60) for second in (1, 9, 900, 1800, 1809, 2000, 3000)]
    rows = sorted(((span.start, n) for n, one in enumerate(tempo.traces) for span in one.spans), reverse=True)

    def find(first, last, depth):
        newest = [n for start, n in rows if first < start < last][: 3 * depth]
        return [tempo.traces[n] for n in dict.fromkeys(newest)][:depth]

    reader = BackendReader(Jaeger(tempo.url), as_jaeger(tempo, find, lambda trace: trace.spans)(page_size))
    assert ([run.span_count for run in reader], reader.problems) == ([61] * 7, [])


def test_jaeger_on_elasticsearch_which_finds_by_id_only_what_is_recent(tempo):
    gone, straddling, recent = tempo.traces = [run_at(second, calls=2) for second in (1, 2, 3)]
    kept = {gone.id: [], straddling.id: straddling.spans[2:], recent.id: recent.spans}
    reader = BackendReader(
        Jaeger(tempo.url), as_jaeger(tempo, lambda *_: tempo.traces, lambda one: kept[one.id])()
    )
    assert ([run.span_count for run in reader], reader.problems) == ([3, 3, 3], [])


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
    assert all(one.path.startswith("/hunter2/") for one in tempo.requests)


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
    assert parse_time(written, START) == START - timedelta(minutes=minutes_ago)


@given(st.text("0123456789smhdw.-:TZ+ ", max_size=24))
def test_any_time_is_read_or_refused(written):
    try:
        assert parse_time(written, START).tzinfo is not None
    except TraceError:
        assert written.strip() != "1h"


def test_from_python(tempo):
    reader = BackendReader(Tempo(tempo.url), Search("desk", START, START + timedelta(minutes=1)))
    assert [run.id for run in evaluate(reader).runs] == [trace.id for trace in tempo.traces]
