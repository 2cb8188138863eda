"""The model judge, against a scripted OpenAI-compatible server, and results sent out as events."""

import json
import threading
from pathlib import Path

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from mawl.errors import MawlError
from mawl.evaluation import Judge
from support.scoring import bad_run, endpoint, good_run, mawl, scored, solo

RATINGS = {
    "goal_success": {"explanation": "No refund was sent.", "rating": 1},
    "relevancy": {"explanation": "On topic.", "rating": "4"},
    "agent_choice": {"explanation": "Unclear.", "rating": None},
}


def saying(text):
    return lambda _: (200, {"choices": [{"message": {"role": "assistant", "content": text}}]})


RATE = saying(f"<think>{{hmm}}</think>```json\n{json.dumps(RATINGS)}\n```")


def test_the_opinion_stands_beside_the_score():
    with endpoint(RATE) as (url, requests):
        result = scored(good_run(), judge=Judge("critic", f"{url}/v1/", api_key="k"))
    assert {name: o.score for name, o in result.judge.criteria.items()} == {
        "goal_success": 0,
        "relevancy": 75,
        "agent_choice": None,
    }
    assert (result.score, result.judge.rubric) == (100, 1)
    [request] = requests
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", "Bearer k")
    steps = [json.loads(line) for line in request.body["messages"][1]["content"].splitlines()]
    assert {
        "tool": "lookup_order",
        "called_by": "researcher",
        "input": {"id": 7},
        "output": "lost",
        "outcome": "ok",
    } in steps


def test_the_judge_gets_redacted_content_of_bounded_size_and_no_other_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-host")
    with solo(task="Log in") as trace:
        trace.tool("login", {"password": "hunter2hunter2"}, "ok")
        for page in range(300):
            trace.tool("read", {"page": page}, "word " * 400)
    with endpoint(RATE) as (url, requests):
        Judge("critic", url)(trace.run())
    record = requests[0].body["messages"][1]["content"]
    assert "login" in record
    assert "hunter2" not in record
    assert len(record) < 70_000
    assert "Authorization" not in requests[0].headers


def test_without_content_nothing_is_sent():
    with solo() as trace, endpoint(RATE) as (url, requests):
        trace.tool("lookup")
        assert "no content" in Judge("critic", url)(trace.run()).error
    assert requests == []


def test_the_cache_holds_a_judgement_for_one_model_and_one_run():
    with endpoint(RATE) as (url, requests):
        first = Judge("critic", url, cache="kept")(good_run().run())
        assert Judge("critic", url, cache="kept")(good_run().run()) == first
        assert len(requests) == 1
        Judge("other", url, cache="kept")(good_run().run())
        Judge("critic", url, cache="kept")(bad_run().run())
        assert len(requests) == 3


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda _: (401, {}), "HTTP 401"),
        (lambda _: (302, {}, ("Location", "/elsewhere")), "HTTP 302"),
        (lambda _: (200, {"choices": []}), "not the JSON"),
        (saying("Looks fine to me."), "not the JSON"),
        (saying(json.dumps({**RATINGS, "relevancy": {"rating": 9}})), "not the JSON"),
    ],
)
def test_a_failure_is_reported_is_not_cached_and_soon_stops_the_asking(answer, error):
    with endpoint(answer) as (url, requests):
        judge = Judge("critic", url, cache="kept")
        errors = [judge(good_run().run()).error for _ in range(4)]
    assert error in errors[0]
    assert "Not asked" in errors[3]
    assert len(requests) == 3
    assert not Path("kept").exists()


def test_the_timeout():
    released = threading.Event()
    with endpoint(lambda body: released.wait(10) and RATE(body)) as (url, _):
        judgement = Judge("critic", url, timeout=0.05)(good_run().run())
        released.set()
    assert "did not answer in 0.05 s" in judgement.error


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:8000", "file:///tmp/x", "http://", "http://u:p@127.0.0.1", "http://[::1"]
)
def test_a_bad_address_is_refused_before_any_request(url):
    with pytest.raises(MawlError, match="http or https URL"):
        Judge("critic", url)


@pytest.mark.parametrize("format", ["text", "json", "markdown", "html"])
def test_the_command_shows_the_opinion(format):
    with endpoint(RATE) as (url, _):
        done = mawl(
            "evaluate",
            good_run().write(),
            "--judge",
            "critic",
            "--judge-url",
            url,
            "--format",
            format,
            "--fail-under",
            100,
        )
    assert done.code == 0
    assert "No refund was sent." in done.out


def test_the_command_has_no_default_address():
    done = mawl("evaluate", good_run().write(), "--judge", "critic")
    assert (done.code, done.out) == (2, "")
    assert "--judge-url" in done.err


def records(request):
    json_format.ParseDict(request, ExportLogsServiceRequest())  # refuses any field that OTLP lacks
    return {
        fields["gen_ai.evaluation.name"]: {**record, **fields}
        for record in request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
        for fields in [{pair["key"]: next(iter(pair["value"].values())) for pair in record["attributes"]}]
    }


@pytest.mark.needs("opentelemetry-proto>=1.34")  # to parse an event's name
def test_events_are_tied_to_the_spans_that_they_judge(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    trace = bad_run()
    with endpoint(lambda _: (200, {})) as (url, requests):
        assert mawl("evaluate", trace.write(), "--events", url).code == 0
    [request] = requests
    assert (request.path, request.headers["x-team"]) == ("/v1/logs", "blue")
    events = records(request.body)
    assert {(e["eventName"], e["traceId"]) for e in events.values()} == {
        ("gen_ai.evaluation.result", trace.id)
    }
    assert events["mawl.score"]["gen_ai.evaluation.score.value"] == scored(trace).score
    assert events["mawl.score"]["spanId"] == trace.spans[0].id
    denial = events["mawl.finding.tool-policy"]
    assert (denial["spanId"], denial["gen_ai.evaluation.score.label"]) == (trace.spans[-2].id, "error")
    assert len(events) == 1 + 8 + 3


@pytest.mark.needs("opentelemetry-proto>=1.34")  # to parse an event's name
def test_events_can_go_to_a_file():
    mawl("evaluate", good_run().write(), "--events", "out/events.jsonl")
    assert (
        records(json.loads(Path("out/events.jsonl").read_text()))["mawl.score"][
            "gen_ai.evaluation.score.value"
        ]
        == 100
    )


@pytest.mark.parametrize("answer", [(503, {}), (200, {"partialSuccess": {"rejectedLogRecords": "2"}})])
def test_lost_events_fail_the_command_after_its_report(answer):
    with endpoint(lambda _: answer) as (url, _):
        done = mawl("evaluate", good_run().write(), "--events", url)
    assert done.code == 2
    assert "Score 100" in done.out
    assert "not delivered" in done.err
