"""`mawl.instrument()`: its settings, its two failure rules, and what it leaves alone."""

import json
import logging
import threading
from importlib import metadata
from pathlib import Path

import pytest
import structlog
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import Span, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import mawl
from mawl import gate
from mawl.policy.engine import Engine
from support.command import python, script
from support.traced import deny, read_spans

NO_PAYING = mawl.Policy(version=1, name="desk", default="allow", rules=[deny("closed", tool="pay")])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @mawl.tool
    def pay(amount=1):
        paid.append(amount)

    return pay


def test_with_no_policy_every_decision_is_allow_and_none_is_enforced(traced, pay):
    traced()
    pay()
    (span,) = traced.spans
    assert (span["mawl.policy.decision"], span["mawl.policy.enforced"]) == ("allow", False)


def test_a_later_call_changes_what_it_gives_and_keeps_the_rest(traced, pay, paid):
    traced(capture="content")
    mawl.instrument(policy=NO_PAYING)
    with pytest.raises(mawl.PolicyDenied):
        pay()
    mawl.instrument(capture="none")
    with pytest.raises(mawl.PolicyDenied):
        pay()

    assert paid == []
    assert [span.get("mawl.capture") for span in traced.spans] == ["content", None]
    assert traced.spans[0]["mawl.policy.name"] == "desk"


def test_a_reload_binds_running_agents_and_keeps_what_they_have_spent(traced, pay, paid):
    @mawl.agent
    def clerk():
        pay(1)
        traced(agents={"clerk": {"budget": {"tool_calls": 2}}})
        pay(2)
        pay(3)

    traced(agents={"clerk": {"budget": {"tool_calls": 10}}})
    with pytest.raises(mawl.PolicyDenied):
        clerk()
    assert paid == [1, 2]


def test_a_policy_that_does_not_load_leaves_the_last_one_in_force(pay):
    mawl.instrument(NO_PAYING)
    Path("broken.yaml").write_text("version: 1\nmode: audit\nrulez: []\n")
    with pytest.raises(mawl.PolicyError, match=r"broken\.yaml.*3.*rules"):
        mawl.instrument("broken.yaml")
    with pytest.raises(mawl.PolicyDenied):
        pay()


def test_as_a_context_manager_it_puts_back_what_it_found(pay, paid):
    start = threading.Thread.__dict__["start"]
    with mawl.instrument():
        with mawl.instrument(NO_PAYING), pytest.raises(mawl.PolicyDenied):
            pay(1)
        pay(2)
    pay(3)

    assert paid == [2, 3]
    assert threading.Thread.__dict__["start"] is start
    assert [run.tool_calls for run in mawl.evaluate("last").runs] == [{"pay": 1}]


def test_the_environment_gives_the_defaults(monkeypatch, pay):
    Path("policy.json").write_text(json.dumps({"version": 1}))
    for name, value in {
        "MAWL_POLICY": "policy.json",
        "MAWL_OUT": "out.json",
        "MAWL_CAPTURE": "content",
    }.items():
        monkeypatch.setenv(name, value)
    with mawl.instrument(), pytest.raises(mawl.PolicyDenied):
        pay()
    assert read_spans(Path("out.json"))[0]["gen_ai.tool.call.arguments"] == '{"amount":1}'


def test_an_unsampled_call_is_still_refused_and_logged_with_its_ids(pay, paid, caplog):
    mawl.instrument(NO_PAYING, tracer_provider=TracerProvider(sampler=ALWAYS_OFF))
    with pytest.raises(mawl.PolicyDenied):
        pay()

    assert paid == []
    (record,) = caplog.records
    fields = dict(pair.split("=") for pair in record.getMessage().split())
    assert (record.name, record.levelno, fields["decision"], fields["rule"]) == (
        "mawl",
        logging.WARNING,
        "deny",
        "refused",
    )
    assert int(fields["trace_id"], 16)
    assert int(fields["span_id"], 16)
    assert not structlog.is_configured()


@pytest.mark.parametrize("step", ["start", "end"])
def test_broken_telemetry_neither_reaches_the_app_nor_lifts_the_policy(
    step, pay, paid, internal_errors, caplog, monkeypatch
):
    monkeypatch.setattr(Span, step, lambda *_, **__: 1 / 0)
    policy = mawl.Policy(
        version=1, default="allow", rules=[deny(tool="pay", when={"args.amount": {"gt": 9}})]
    )
    mawl.instrument(policy)

    pay(1)
    pay(2)
    with pytest.raises(mawl.PolicyDenied):
        pay(10)
    assert paid == [1, 2]
    assert caplog.text.count("mawl failed while") == 1
    assert len(internal_errors) == 3
    internal_errors.clear()


@pytest.mark.parametrize(("mode", "runs"), [("enforce", False), ("audit", True)])
def test_an_engine_error_refuses_the_call_unless_auditing(mode, runs, traced, pay, paid, monkeypatch):
    traced(mode=mode)
    monkeypatch.setattr(Engine, "decide", lambda *_: 1 / 0)
    try:
        pay()
    except mawl.PolicyDenied:
        assert not runs
    assert (bool(paid), traced.denials) == (runs, ["engine-error"])


def test_an_interceptor_stands_in_for_allowed_calls_only(traced, pay, paid):
    class Canned(gate.Interceptor):
        def before(self, action):
            return gate.Substitute(f"canned {action.call.arguments['amount']}")

        def after(self, action, result):
            return result.upper()

    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 9}})])
    with gate.intercepting(Canned()):
        assert pay(1) == "CANNED 1"
        with pytest.raises(mawl.PolicyDenied):
            pay(10)
    pay(2)
    assert paid == [2]


def test_metrics_go_to_the_apps_meter_provider(traced, pay, monkeypatch):
    class Reply(gate.ModelCall):
        def read(self, result):
            return gate.Outcome([], usage=gate.Usage(100, 20, input_audio_tokens=30))

    @mawl.agent
    def clerk():
        gate.run(Reply("small"), lambda: None)
        with pytest.raises(mawl.PolicyDenied):
            pay()

    reader = InMemoryMetricReader()
    provider = MeterProvider([reader])
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)  # the real one can be set only once
    mawl.instrument(NO_PAYING, traced.path)
    clerk()

    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    for operation in ("invoke_agent", "execute_tool", "client.inference"):
        assert points[f"gen_ai.{operation}.duration"][0].count == 1
    sent = points["gen_ai.client.inference.usage.input_tokens"]
    assert {p.attributes["gen_ai.token.modality"]: p.value for p in sent} == {"audio": 30, "unknown": 70}
    decisions = sorted(point.attributes["mawl.policy.decision"] for point in points["mawl.policy.decisions"])
    assert decisions == ["allow", "allow", "deny"]


def test_instrumenting_imports_no_evaluator_command_line_or_framework():
    app = script("import sys, mawl; mawl.instrument(); mawl.tool(lambda: 1)(); print(*sys.modules)")
    heavy = {
        "mawl.evaluation",
        "mawl.traces",
        "mawl.cli",
        "pydantic",
        "yaml",
        "typer",
        "rich",
        "grpc",
        "structlog",
    }
    assert {*python(app).stdout.split()} & (heavy | {"agents", "langgraph", "mcp", "openai"}) == set()


def test_the_first_denial_and_the_first_price_import_no_package():
    app = script("""
        import contextlib, sys, mawl
        from mawl.policy.prices import cost_usd
        from mawl.usage import Usage

        mawl.instrument(mawl.Policy(version=1, agents={"app": {"budget": {"cost_usd": 1}}}))
        before = set(sys.modules)
        with contextlib.suppress(mawl.PolicyDenied):
            mawl.tool(lambda: 1)()
        assert cost_usd("gpt-4o-mini", "openai", Usage(100, 20, 0), {})
        print(*sys.modules.keys() - before)
    """)
    done = python(app)
    assert "policy_decision" in done.stderr
    assert not [name for name in done.stdout.split() if name.startswith(("structlog", "genai_prices"))]


def test_every_public_name_resolves():
    assert all(getattr(mawl, name) for name in dir(mawl))
    assert mawl.__version__ == metadata.version("mawl")
