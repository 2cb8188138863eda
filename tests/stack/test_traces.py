"""What the Collector sends on: to Jaeger, Tempo, a file and `mawl serve`; sampled, stripped or sharded."""

import json
import re
import time
from pathlib import Path

import pytest

from mawl import semconv
from mawl.export import allowlist
from mawl.traces import parse_spans
from stack import desk
from stack.programs import CONFIG, eventually, http, samples
from support.command import mawl, script
from support.dialects import ANSWER, RESULT, SAMPLES, TASK
from support.receivers import HttpReceiver
from support.spans import Trace, outline, pairs, read

pytestmark = pytest.mark.stack

TOKEN = "made-up-for-these-tests"
# Counts that are written as text, and the Vercel AI SDK's names, which the Python SDK never meets
ALSO_KEPT = (
    r"(gen_ai|ai)\.usage\.|ai\.(operationId|telemetry\.functionId|toolCall\.name|model\.id)"
    r"|langfuse\.observation\.(type|model\.name|usage_details)|mlflow\.(spanType|llm\.model|chat\.tokenUsage)"
    r"|haystack\.(component|tool)\.name|monocle_apptrace\.version|span\.type|entity\.\d\.name"
)


def report(*arguments):
    found = json.loads(mawl("evaluate", *arguments, "--format", "json").stdout)
    return {**found, "runs": sorted(found["runs"], key=lambda run: run["id"])}


def spans_of(path):
    return [span for line in Path(path).read_bytes().splitlines() for span in parse_spans(line)]


@pytest.fixture
def service(monkeypatch, request):
    """A name of this test's own, since all tests share one Jaeger."""
    monkeypatch.setenv("OTEL_SERVICE_NAME", request.node.name)
    return request.node.name


def arrive(jaeger, path="own.jsonl"):
    spans = spans_of(path)
    eventually(lambda: sum(len(jaeger.spans(id)) for id in {s.trace_id for s in spans}) == len(spans))


@pytest.mark.parametrize("capture", ["none", "replay"])
def test_the_file_and_jaeger_give_the_report_of_the_apps_own_file(stack, jaeger, service, capture):
    collector = stack.collector(jaeger.otlp, "file.yaml")
    ids = desk.play(collector, *desk.SCENES, capture=capture, monitors={"loop": {}})
    mawl("export", "--endpoint", collector.url, foreign_run(service))
    Path("own.jsonl").write_text(Path("own.jsonl").read_text() + Path("foreign.jsonl").read_text())
    collector.stop()
    arrive(jaeger)

    own = report("own.jsonl")
    assert len(own["runs"]) == len(ids) + 1
    assert len(own["summary"]["findings"]) >= 4
    assert report("--from-otlp", collector.file) == own
    assert report("--from-jaeger", jaeger.url, *(run["id"] for run in own["runs"])) == own
    assert report("--from-jaeger", jaeger.url, "--service", service) == own


def foreign_run(service):
    """Another instrumentor's run, with a model call and a status message."""
    trace = Trace(start=time.time_ns() - 10**10)
    with trace.agent("boss", TASK, ANSWER):
        trace.model(TASK)
        trace.tool("lookup", {"id": 7}, RESULT, error="it is gone")
    request = trace.request()
    request["resourceSpans"][0]["resource"]["attributes"] = pairs({"service.name": service})
    Path("foreign.jsonl").write_text(json.dumps(request) + "\n")
    return "foreign.jsonl"


@pytest.mark.parametrize("page_size", [2, 7])
def test_a_search_pages_past_jaegers_limit(stack, jaeger, service, page_size):
    ids = desk.play(stack.collector(jaeger.otlp), *["fine", "denial"] * 12)
    arrive(jaeger)
    found = report("--from-jaeger", jaeger.url, "--service", service, "--page-size", page_size)
    assert found == report("own.jsonl")
    assert [run["id"] for run in found["runs"]] == sorted(ids)


def test_a_conversation_is_found_in_jaeger(stack, jaeger, service):
    app = script("""
        import mawl
        for conversation in "aba":
            with mawl.scope(conversation=conversation):
                mawl.agent(name="clerk")(lambda: "hello")()
    """)
    mawl("run", "--out", "own.jsonl", "--endpoint", stack.collector(jaeger.otlp).url, app)
    arrive(jaeger)
    found = report("--from-jaeger", jaeger.url, "--service", service, "conversation:a")

    assert (len(found["runs"]), found) == (2, report("own.jsonl#conversation:a"))


def test_a_search_keeps_to_its_window_and_a_missing_trace_is_named(stack, jaeger, service):
    collector, now, ids = stack.collector(jaeger.otlp), time.time_ns(), {}
    for minutes in (200, 100, 5):
        trace = Trace(start=now - minutes * 60 * 10**9)
        with trace.agent("boss"):
            trace.tool("lookup")
        request, ids[minutes] = trace.request(), trace.id
        request["resourceSpans"][0]["resource"]["attributes"] = pairs({"service.name": service})
        collector.send(request)
    eventually(lambda: all(map(jaeger.spans, ids.values())))

    def found(*window):
        return [
            run["id"] for run in report("--from-jaeger", jaeger.url, "--service", service, *window)["runs"]
        ]

    assert found() == [ids[5]]
    assert found("--since", "4h") == sorted(ids.values())
    assert found("--since", "3h", "--until", "1h") == [ids[100]]
    assert "f" * 32 in mawl("evaluate", "--from-jaeger", jaeger.url, "f" * 32, exits=2).stderr
    assert "nobody" in mawl("evaluate", "--from-jaeger", jaeger.url, "--service", "nobody", exits=2).stderr


def test_spans_sent_over_grpc_reach_both_viewers(stack, jaeger, sink, monkeypatch):
    """A receiver of the tests' own stands in for Tempo."""
    collector = stack.collector(jaeger.otlp, "tempo.yaml", TEMPO_OTLP=sink.at)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    desk.play(f"http://{collector.grpc}", "denial")
    arrive(jaeger)
    eventually(lambda: len(sink.spans) == 3)
    assert set(sink.paths) == {"/v1/traces"}


def decided(collector):
    name = "otelcol_processor_tail_sampling_global_count_traces_sampled_total"
    return sum(value for _, value in samples(collector.telemetry, name))


def test_sampling_keeps_whole_the_runs_with_a_refusal_and_drops_the_rest(stack, sink):
    collector = stack.collector(
        sink.at, "sample.yaml", "file.yaml", SAMPLE_PERCENT="0", SAMPLE_AFTER_ROOT="1s"
    )
    # One run is slow: the rest of it comes after all the others have been decided.
    slow = Trace()
    with slow.agent("boss") as root:
        early = slow.tool("lookup")
        late = slow.tool("pay", extra={"mawl.policy.decision": "deny"})
    collector.send(slow.request([early]))
    dropped = desk.play(collector, "fine", "failure", "fine")
    kept = desk.play(collector, "denial", "refused", "budget")
    kept += desk.play(collector, "denial", mode="audit")
    kept += desk.play(collector, "fine", monitors={"tool_abuse": {"threshold": 0}})

    eventually(lambda: decided(collector) == len(kept) + len(dropped))
    collector.send(slow.request([late]))
    eventually(lambda: any(span.span_id.hex() == late.id for span in sink.spans))  # before its run ends
    collector.send(slow.request([root]))
    collector.stop()

    wanted = [span.span_id for span in spans_of("own.jsonl") if span.trace_id in kept]
    assert sorted(span.span_id.hex() for span in sink.spans) == sorted([*wanted, root.id, early.id, late.id])
    assert {run.id for run in read(collector.file)} == {*kept, *dropped, slow.id}


def test_a_denial_after_the_wait_is_kept_without_what_came_before(stack, sink):
    collector = stack.collector(sink.at, "sample.yaml", SAMPLE_PERCENT="0", SAMPLE_LONGEST_RUN="1s")
    trace = Trace()
    collector.send(trace.request([trace.tool("lookup")]))
    eventually(lambda: decided(collector) == 1)
    collector.send(trace.request([trace.tool("pay", extra={"mawl.policy.decision": "deny"})]))
    collector.stop()
    assert sink.names == ["execute_tool pay"]


def test_sampling_keeps_a_share_of_the_rest(stack, sink):
    collector = stack.collector(sink.at, "sample.yaml")
    traces = [
        Trace(id=f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}") for number in range(1, 1001)
    ]
    collector.send(traces[0].request([trace.agent("boss") for trace in traces]))
    collector.stop()
    assert 60 < len(sink.spans) < 140


def test_stripping_leaves_what_capture_off_would(stack, sink):
    collector = stack.collector(sink.at, "strip.yaml", "file.yaml")
    desk.play(collector, *desk.SCENES, capture="replay", monitors={"loop": {}})
    assert desk.CARD in Path("own.jsonl").read_text()
    Path("own.jsonl").write_text("")
    desk.play(sink.url, *desk.SCENES, capture="none", monitors={"loop": {}})
    collector.comes_to({("loop",): 1}, "monitor", metric="mawl_alarms_total")
    collector.stop()

    def shapes(path):
        return [(s.name, s.failed, sorted(s.attributes), list(s.events)) for s in spans_of(path)]

    def scores(path):
        return [(r["status"], r["score"], [f["rule"] for f in r["findings"]]) for r in in_order(report(path))]

    def in_order(found):
        return sorted(found["runs"], key=lambda run: run["start_unix_nano"])

    assert desk.CARD not in collector.file.read_text() + str(sink.requests)
    assert shapes(collector.file) == shapes("own.jsonl")
    assert scores(collector.file) == scores("own.jsonl")


def test_stripping_other_instrumentors_spans_agrees_with_the_sdk(stack, sink):
    collector = stack.collector(sink.at, "strip.yaml", "file.yaml")
    traces = {name: build() for name, build in SAMPLES.items()}
    for trace in traces.values():
        collector.send(trace.request())
    collector.stop()

    assert not re.search("|".join([TASK, ANSWER, RESULT]), collector.file.read_text())
    stripped = {span.span_id: span.attributes for span in spans_of(collector.file)}
    for span in (span for trace in traces.values() for span in trace.spans):
        kept = {key: value for key, value in span.attributes.items() if allowlist.allows(key, value)}
        kept |= {key: value for key, value in span.attributes.items() if re.match(ALSO_KEPT, key)}
        place = allowlist.kept_of("metadata", span.attributes.get("metadata"))
        assert json.loads(stripped[span.id].pop("metadata", "null")) == json.loads(place or "null")
        assert json.dumps(stripped[span.id], sort_keys=True) == json.dumps(kept, sort_keys=True)
    runs = {run.id: run for run in read(collector.file)}
    # These name their agents or models, or mark their events, only in attributes that may hold content.
    for name in traces.keys() - {"openinference_crewai", "openinference_llamaindex", "beeai", "haystack"}:
        assert outline(runs[traces[name].id]) == outline(traces[name].run()), name


def test_a_stripped_claude_code_run_is_still_read(stack, sink):
    collector, trace = stack.collector(sink.at, "strip.yaml", "file.yaml"), Trace()
    usage = {"model": "small", "input_tokens": 9, "output_tokens": 2}
    with trace.span("claude_code.interaction", {"span.type": "interaction", "user_prompt": TASK}):
        trace.span("claude_code.llm_request", {"span.type": "llm_request", **usage})
        trace.span("claude_code.tool", {"span.type": "tool", "tool_name": "Bash", "full_command": TASK})
        trace.span("vote", {"decision": TASK})
    collector.send(trace.request())
    collector.stop()

    assert TASK not in collector.file.read_text()
    assert outline(*read(collector.file)) == ["agent claude-code", "  model small", "  tool Bash"]


def test_stripping_reaches_every_part_of_a_span(stack, sink):
    collector = stack.collector(sink.at, "strip.yaml", "file.yaml")
    secret, trace = "Okonkwo", Trace()
    unknown = (
        "a.new.attribute",
        "gen_ai.request.user",
        "gen_ai.usage.note",
        "gen_ai.agent.description",
        "metadata",
        "url.full",
    )
    content = dict.fromkeys([*semconv.CONTENT, *unknown], secret)
    events = [(f"a log line about {secret}", {}), ("gen_ai.user.message", content), ("exception", content)]
    trace.tool(
        "lookup", extra={**content, "gen_ai.input.messages": [{"a": secret}]}, error=secret, events=events
    )
    for key in (semconv.MCP_RESOURCE_URI, "url.full", "http.url", "db.query.text", "db.statement"):
        trace.span(f"read (/{secret}", {key: f"(/{secret}", "metadata": json.dumps([secret])})
    request = trace.request()
    [origin] = request["resourceSpans"]
    origin["resource"]["attributes"] += pairs({"process.command_args": ["app.py", secret]})
    origin["scopeSpans"][0]["scope"]["attributes"] = pairs(content)
    link = {"traceId": trace.id, "spanId": "1" * 16, "attributes": pairs(content)}
    origin["scopeSpans"][0]["spans"][0]["links"] = [link]
    collector.send(request)
    collector.stop()

    assert secret not in collector.file.read_text() + str(sink.requests)
    assert sink.names == ["execute_tool lookup", *["read"] * 5]
    assert [event.name for event in sink.spans[0].events] == ["gen_ai.user.message", "exception"]
    assert sink.spans[0].status.code == 2


def runs_scored(server, **options):
    return sum(value for _, value in samples(server.url, "mawl_runs_total", **options))


def test_serve_scores_what_it_is_fed_and_the_dashboard_shows_it(stack, sink):
    server = stack.serve(MAWL_SERVE_TOKEN=TOKEN)
    collector = stack.collector(
        sink.at, "serve.yaml", exported_policy(), SERVE=server.at, MAWL_SERVE_TOKEN=TOKEN
    )
    prometheus, webhook = stack.alerting(collector, server, token=TOKEN)
    desk.play(collector, "fine", "denial", "loop", monitors={"tool_abuse": {"threshold": 0}})
    foreign = Trace()
    foreign.tool("send_refund", extra={"gen_ai.agent.name": "billing"})
    collector.send(foreign.request())

    eventually(lambda: ("MawlLoopFound", "delegation-loop") in webhook.firing("alertname", "rule"))
    eventually(lambda: runs_scored(server, headers={"Authorization": f"Bearer {TOKEN}"}) == 4)
    assert http.get(f"{server.url}/metrics").status_code == 401
    dashboard = json.loads((CONFIG / "grafana/dashboards/mawl.json").read_text())
    queries = [
        t["expr"] for p in dashboard["panels"] for t in p["targets"] if p["datasource"]["uid"] == "prometheus"
    ]
    assert len(queries) == 8
    for query in queries:
        asked = query.replace("$service", dashboard["templating"]["list"][0]["allValue"])
        eventually(lambda: any(float(series["value"][1]) > 0 for series in prometheus.query(asked)))  # noqa: B023
    # The falling score needs hours, so its rule is tested on made-up series. These are the real ones.
    for name in set(re.findall(r"\bmawl_\w+", (CONFIG / "prometheus/rules.yaml").read_text())):
        assert prometheus.query(name), name


def exported_policy():
    Path("policy.yaml").write_text("version: 1" + desk.POLICY)
    mawl("policy", "export", "--collector", "policy.yaml", "-o", "flags.yaml")
    return Path("flags.yaml").resolve()


def test_each_run_goes_whole_to_one_of_several_servers(stack, sink):
    servers = [stack.serve(), stack.serve()]
    shards = {f"SERVE_{number}": servers[number % 2].at for number in range(4)}
    collectors = [stack.collector(sink.at, "shards.yaml", **shards) for _ in range(2)]
    traces = [Trace(id=f"{'ab' * 15}{number:02x}") for number in range(32)]
    for trace in traces:
        with trace.agent("boss"):
            trace.model()
            trace.tool("lookup")
        for collector, spans in zip(collectors, (trace.spans[1:], trace.spans[:1]), strict=True):
            collector.send(trace.request(spans))

    eventually(lambda: [runs_scored(server) for server in servers] == [16, 16])
    for collector in collectors:
        collector.stop()
    stores = [read(folder) for folder in stack.folder.glob("store-*/traces")]
    assert sorted(run.id for runs in stores for run in runs) == [trace.id for trace in traces]
    assert {len(run.steps) for runs in stores for run in runs} == {3}


def test_all_the_files_work_together(stack, sink):
    tempo, server = HttpReceiver(), HttpReceiver()
    stack.callback(tempo.close)
    stack.callback(server.close)
    addresses = {"TEMPO_OTLP": tempo.url.removeprefix("http://"), "SERVE": server.url.removeprefix("http://")}
    files = "strip.yaml", exported_policy(), "sample.yaml", "tempo.yaml", "file.yaml", "serve.yaml"
    collector = stack.collector(sink.at, *files, SAMPLE_PERCENT="0", **addresses)
    for amount in (20, 500):
        trace = Trace()
        trace.tool(
            "send_refund", {"amount": amount, "note": desk.CARD}, extra={"gen_ai.agent.name": "billing"}
        )
        collector.send(trace.request())

    # The flag was worked out from the arguments before they were stripped, and it kept its run.
    collector.comes_to({("would_deny", "refund-cap"): 1}, "outcome", "rule")
    collector.stop()
    assert [span.trace_id.hex() for span in (*sink.spans, *tempo.spans)] == [trace.id] * 2
    assert len(server.spans) == len(spans_of(collector.file)) == 2
    assert desk.CARD not in str([sink.requests, tempo.requests, server.requests])
    assert not re.search(r"\t(warn|error)\t", collector.log), collector.log
