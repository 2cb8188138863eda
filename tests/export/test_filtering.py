import json
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import mawl
from mawl import semconv, traces
from mawl.export import filtered
from support.exported import spans

CANARY = "canary-7f3a"
TOKEN = "ghp_" + "a1B2" * 9

IDENTITY = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "send_refund",
    "gen_ai.tool.call.id": "call_1",
    "gen_ai.usage.cache_read.input_tokens": 7,
    "openinference.span.kind": "LLM",
    "llm.model_name": "small",
    "llm.token_count.prompt": 100,
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "send_refund",
    "traceloop.span.kind": "tool",
    "traceloop.entity.name": "send_refund",
    "mcp.method.name": "resources/read",
    "error.type": "ValueError",
    semconv.POLICY_DECISION: "deny",
}
CONTENT = [
    *sorted(semconv.CONTENT),
    *("gen_ai.system_instructions", "gen_ai.prompt.0.content", "gen_ai.request.stop_sequences"),
    *("gen_ai.agent.description", "gen_ai.tool.description", "gen_ai.usage.note", "gen_ai.tool.definitions"),
    *("input.value", "llm.invocation_parameters", "llm.input_messages.0.message.content", "metadata"),
    *("llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments", "traceloop.entity.input"),
    *("logfire.msg", "url.full", "a.key.nobody.has.heard.of"),
]


def native_span(secret):
    """A framework's span, with the secret in every place that can hold one."""
    link = trace.Link(trace.SpanContext(1, 2, True), {"note": secret})
    attributes = IDENTITY | {key: f"about {secret}" for key in CONTENT if not key.startswith("mawl.")}
    attributes |= {"list": ["a", secret], "bytes": secret.encode(), "amount": 424242}
    span = trace.get_tracer("framework").start_span(
        f"read about {secret}", attributes=attributes, links=[link]
    )
    span.add_event(f"user said {secret}")
    span.add_event("gen_ai.user.message", {"content": secret})
    span.record_exception(ValueError(secret))
    span.set_status(trace.StatusCode.ERROR, secret)
    span.end()


def attributes_after(telemetry, capture, attributes):
    telemetry.start(out="t.jsonl", capture=capture)
    trace.get_tracer("framework").start_span("a", attributes=attributes).end()
    return spans("t.jsonl")[-1]["attributes"]


def test_with_capture_off_only_kinds_names_ids_and_usage_are_left(telemetry):
    telemetry.start(out="t.jsonl")
    native_span(CANARY)
    (span,) = spans("t.jsonl")
    assert CANARY not in Path("t.jsonl").read_text()
    assert span["attributes"] == {key: str(value) for key, value in IDENTITY.items()}
    assert (span["name"], span["status"]) == ("read", {"code": 2})
    assert [event["name"] for event in span["events"]] == ["gen_ai.user.message", "exception"]
    assert {"key": "exception.type", "value": {"stringValue": "ValueError"}} in span["events"][1][
        "attributes"
    ]
    assert span["links"][0]["spanId"] == "2".zfill(16)


@pytest.mark.parametrize(
    ("kind", "agent", "model", "name", "usage"),
    [
        ("langfuse.observation.type", "agent", "generation", "model.name", "usage_details"),
        ("mlflow.spanType", '"AGENT"', '"LLM"', "llm.model", "chat.tokenUsage"),
    ],
)
def test_with_capture_off_a_platforms_spans_can_still_be_read(telemetry, kind, agent, model, name, usage):
    telemetry.start(out="t.jsonl")
    tracer, prefix = trace.get_tracer("platform"), kind.rpartition(".")[0]
    counts = json.dumps({"input_tokens": 70, "output_tokens": 7, "note": CANARY})
    with tracer.start_as_current_span("clerk", attributes={kind: agent}):
        attributes = {kind: model, f"{prefix}.{name}": "gpt-4o", f"{prefix}.{usage}": counts}
        tracer.start_span("ask", attributes=attributes).end()

    assert CANARY not in json.dumps(spans("t.jsonl"))
    (run,) = traces.Reader("t.jsonl")
    steps = [(step.kind, step.name, step.usage and step.usage.input_tokens) for step in run.steps]
    assert steps == [("agent", "clerk", None), ("model", "gpt-4o", 70)]


def test_a_label_is_redacted_anew_once_it_is_registered_as_a_secret(telemetry):
    label = {"workflow.name": "label-51c9"}
    assert attributes_after(telemetry, "none", label) == label
    mawl.register_secret("label-51c9")
    assert attributes_after(telemetry, "none", label) == {"workflow.name": "[REDACTED]"}


def test_what_other_code_writes_on_mawls_own_span_is_held_too(telemetry):
    telemetry.start(out="t.jsonl")
    kept = {semconv.AGENT_DESCRIPTION: "Sends refunds.", semconv.POLICY_DECISION: "allow"}
    for write in (
        lambda span: span.set_attribute("prompt", CANARY),
        lambda span: span.set_attribute(semconv.REPLAY_RESULT, CANARY),
        lambda span: span.record_exception(ValueError(CANARY)),
        lambda span: span.set_status(trace.StatusCode.ERROR, CANARY),
        lambda span: span.add_link(span.get_span_context(), {"note": CANARY}),
    ):
        with telemetry.tracer.start_as_current_span("a", attributes=kept):
            write(trace.get_current_span())
    assert CANARY not in Path("t.jsonl").read_text()
    assert [span["attributes"] for span in spans("t.jsonl")] == [kept] * 5


def test_names_are_taken_out_of_json_that_also_holds_content(telemetry):
    tool = {"name": "send_refund", "description": CANARY}
    kept = attributes_after(
        telemetry,
        "none",
        {
            "metadata": json.dumps({"langgraph_node": "tools", "customer": CANARY}),
            "gen_ai.tool.definitions": json.dumps([tool]),
            "llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": tool}),
        },
    )
    named = {"type": "function", "name": "send_refund"}
    assert [json.loads(value) for value in kept.values()] == [{"langgraph_node": "tools"}, [named], named]


def test_a_credential_in_an_allowed_attribute_is_redacted(telemetry):
    kept = attributes_after(telemetry, "none", {"server.address": "https://me:hunter22@example.com/v1"})
    assert "hunter22" not in kept["server.address"]


@pytest.mark.parametrize("capture", ["content", "replay"])
def test_with_capture_on_content_stays_and_credentials_go(telemetry, capture):
    telemetry.start(out="t.jsonl", capture=capture)
    native_span(CANARY)
    native_span(TOKEN)
    plain, secret = spans("t.jsonl")
    assert (plain["attributes"]["input.value"], plain["status"]["message"]) == (f"about {CANARY}", CANARY)
    assert len(plain["events"]) == 3
    assert TOKEN not in json.dumps(secret)
    assert secret["attributes"]["bytes"] == "[REDACTED]"


def test_credentials_are_known_by_name_and_json_still_parses(telemetry):
    kept = attributes_after(
        telemetry,
        "content",
        {
            "http.request.header.authorization": ["opaque"],
            "llm.invocation_parameters": '{"api_key": "opaque", "temperature": 0}',
            "input.value": '{"b": 1,  "a": "as written"}',
        },
    )
    assert kept["http.request.header.authorization"] == "[REDACTED]"
    assert json.loads(kept["llm.invocation_parameters"]) == {"api_key": "[REDACTED]", "temperature": 0}
    assert kept["input.value"] == '{"b": 1,  "a": "as written"}'


def test_content_is_capped_and_replay_is_whole(telemetry):
    large = {"text": "word " * 40_000, "json": json.dumps({"text": "word " * 40_000})}
    assert attributes_after(telemetry, "replay", large) == large
    capped = attributes_after(telemetry, "content", large)
    assert all(len(value) <= 65536 for value in capped.values())
    assert "[CUT" in json.loads(capped["json"])["text"]


def test_the_apps_own_exporter_still_gets_its_spans_whole(telemetry, app):
    telemetry.start(out="t.jsonl")
    trace.set_tracer_provider(app)
    native_span(CANARY)
    assert app.exporter.get_finished_spans()[0].attributes["input.value"] == f"about {CANARY}"
    assert CANARY not in Path("t.jsonl").read_text()


def test_a_wrapped_exporter_follows_the_level_in_force(telemetry, make_app):
    app = make_app(wrap=filtered)
    trace.set_tracer_provider(app)
    for change in (
        lambda: None,
        telemetry.start,
        lambda: telemetry.start(capture="content"),
        telemetry.close,
    ):
        change()
        native_span(CANARY)
    exported = app.exporter.get_finished_spans()
    assert [CANARY in str(encode_spans([span])) for span in exported] == [False, False, True, False]
    assert dict(exported[0].attributes) == IDENTITY
    app.shutdown()
    assert app.exporter._stopped


def test_a_judges_explanation_is_content(telemetry):
    verdict = {semconv.EVALUATION_NAME: "faithfulness", semconv.EVALUATION_EXPLANATION: CANARY}

    assert attributes_after(telemetry, "none", verdict) == {semconv.EVALUATION_NAME: "faithfulness"}
