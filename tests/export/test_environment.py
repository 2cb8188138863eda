from pathlib import Path

import pytest
from opentelemetry import trace

from mawl import semconv
from mawl.errors import MawlError
from mawl.export.address import Address
from support.exported import names, spans, stored_names


@pytest.fixture
def otel(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_variables


@pytest.mark.parametrize(
    ("endpoint", "variables", "url", "protocol"),
    [
        ("http://host:4318", {}, "http://host:4318/v1/traces", "http/protobuf"),
        (" https://host/otlp/ ", {}, "https://host/otlp/v1/traces", "http/protobuf"),
        ("http://host/v1/traces", {}, "http://host/v1/traces", "http/protobuf"),
        ("http://host:4317", {}, "http://host:4317", "grpc"),
        ("http://host:4317", {"PROTOCOL": "http/json"}, "http://host:4317/v1/traces", "http/json"),
        ("host:4317", {}, "https://host:4317", "grpc"),
        ("host:4317", {"INSECURE": "true"}, "http://host:4317", "grpc"),
        ("http://host", {"PROTOCOL": "http/json", "TRACES_PROTOCOL": "grpc"}, "http://host", "grpc"),
        (None, {"ENDPOINT": "http://all"}, "http://all/v1/traces", "http/protobuf"),
        (
            None,
            {"ENDPOINT": "http://all", "TRACES_ENDPOINT": "http://own/x"},
            "http://own/x",
            "http/protobuf",
        ),
    ],
)
def test_the_address_of_an_endpoint(otel, endpoint, variables, url, protocol):
    otel(**{f"EXPORTER_OTLP_{name}": value for name, value in variables.items()})
    assert (Address.parse(endpoint) if endpoint else Address.from_environment()) == Address(url, protocol)


def test_the_default_address_is_used_only_when_otlp_is_asked_for(otel):
    assert Address.from_environment() is None
    otel(TRACES_EXPORTER="otlp")
    assert Address.from_environment() == Address("http://localhost:4318/v1/traces", "http/protobuf")


@pytest.mark.parametrize("endpoint", ["host:4318", "ftp://host", "http://", "http://host:port", "http://a b"])
def test_what_is_not_an_address_is_refused(endpoint):
    with pytest.raises(MawlError, match="OTLP endpoint"):
        Address.parse(endpoint)


def test_an_address_is_shown_without_its_credentials():
    assert str(Address.parse("https://me:secret@host:1/key?token=secret")) == "https://host:1"


def test_endpoint_headers_compression_and_resource(telemetry, receiver, otel):
    otel(
        EXPORTER_OTLP_ENDPOINT=receiver.url,
        EXPORTER_OTLP_HEADERS="Authorization=Bearer%20abc,team=pay",
        EXPORTER_OTLP_COMPRESSION="gzip",
        SERVICE_NAME="desk",
        RESOURCE_ATTRIBUTES="deployment.environment.name=test",
    )
    telemetry.start()
    telemetry.emit("a")
    assert telemetry.flush()
    resource = {
        a.key: a.value.string_value for a in receiver.requests[0].resource_spans[0].resource.attributes
    }
    assert resource.items() >= {"service.name": "desk", "deployment.environment.name": "test"}.items()
    assert receiver.headers[0].items() >= {"authorization": "Bearer abc", "team": "pay"}.items()
    assert not Path(".mawl").exists()


@pytest.mark.parametrize("when", ["before", "after"])
def test_the_endpoint_variable_is_left_to_an_app_with_its_own_provider(telemetry, app, http, otel, when):
    otel(EXPORTER_OTLP_ENDPOINT=http.url)
    if when == "before":
        trace.set_tracer_provider(app)
    telemetry.start(out="t.jsonl")
    if when == "after":
        trace.set_tracer_provider(app)
    telemetry.emit("a")
    assert telemetry.flush()
    assert (app.names, names("t.jsonl"), http.names) == (["a"], ["a"], [])


@pytest.mark.parametrize(
    "variables",
    [
        {"EXPORTER_OTLP_ENDPOINT": "nonsense"},
        {"TRACES_EXPORTER": "console"},
        {"SPAN_EVENT_COUNT_LIMIT": "many"},
    ],
)
def test_a_variable_that_cannot_be_followed_warns_and_spans_are_kept(
    telemetry, otel, variables, caplog, capfd
):
    otel(**variables)
    telemetry.start()
    telemetry.emit("a")
    assert stored_names() == ["a"]
    assert len(caplog.records) == 1
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("variables", [{"SDK_DISABLED": "TRUE"}, {"TRACES_SAMPLER": "always_off"}])
def test_tracing_can_be_turned_off(telemetry, otel, variables):
    otel(**variables)
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    trace.get_tracer("library").start_span("b").end()
    assert telemetry.flush()
    assert list(Path().iterdir()) == []


def test_exporter_none_leaves_only_what_the_code_asks_for(telemetry, http, otel):
    otel(TRACES_EXPORTER="none", EXPORTER_OTLP_ENDPOINT=http.url)
    telemetry.start()
    telemetry.emit("a")
    telemetry.start(out="t.jsonl")
    telemetry.emit("b")
    telemetry.close()
    assert (names("t.jsonl"), http.names, stored_names()) == (["b"], [], [])


IDENTITY = {semconv.OPERATION: "execute_tool", semconv.TOOL_NAME: "send_refund"}
OUTCOME = {semconv.POLICY_DECISION: "allow", semconv.INPUT_TOKENS: "100"}


def long_conversation(telemetry):
    telemetry.start(out="t.jsonl", capture="content")
    with trace.get_tracer("framework").start_as_current_span("a", attributes=IDENTITY) as span:
        span.set_attributes({f"llm.input_messages.{n}.message.content": "hello there" for n in range(200)})
        span.set_attributes(OUTCOME)
    return spans("t.jsonl")[0]


def test_a_long_conversation_loses_nothing_by_default(telemetry):
    assert len(long_conversation(telemetry)["attributes"]) == 204


def test_limits_cut_content_and_spare_what_the_span_is(telemetry, otel):
    otel(ATTRIBUTE_COUNT_LIMIT="5", SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT="4")
    span = long_conversation(telemetry)
    assert span["attributes"] == IDENTITY | OUTCOME | {"llm.input_messages.0.message.content": "hell"}
    assert span["droppedAttributesCount"] == 199
