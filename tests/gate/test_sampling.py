"""A denial or an approval is on record in mawl's own file, whatever the sampler says."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import mawl
from mawl import gate
from support.traced import deny

TRACE = "0af7651916cd43dd8448eb211c80319c"
UNSAMPLED = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-00"}
LARGE = {"tool": "send_refund", "when": {"args.amount": {"gt": 100}}}


@mawl.tool
def send_refund(amount):
    return "sent"


@mawl.agent
def billing(amount):
    send_refund(1)
    try:
        return send_refund(amount)
    except mawl.PolicyDenied:
        return "denied"


@mawl.agent
def supervisor(amount):
    return billing(amount)


def serve(amount, headers=UNSAMPLED):
    with mawl.scope(user="ann", headers=headers):
        return supervisor(amount)


def test_a_client_cannot_hide_a_denial_with_its_traceparent(traced, caplog):
    traced(rules=[deny(**LARGE)], capture="content")
    assert (serve(5), traced.spans) == ("sent", [])
    assert serve(500) == "denied"

    denial = traced.one("execute_tool send_refund")
    chain = list(traced.ancestors(denial))
    assert [span.name for span in chain] == ["invoke_agent billing", "invoke_agent supervisor", "mawl.scope"]
    assert {span.trace_id for span in traced.spans} == {TRACE}
    assert (denial.failed, denial["mawl.policy.rule"]) == (True, "refused")
    assert denial["gen_ai.tool.call.arguments"] == '{"amount":500}'
    assert (chain[0]["mawl.delegation.chain"], chain[0]["user.id"]) == (["supervisor", "billing"], "ann")
    assert f"span_id={denial.id}" in caplog.text


def test_such_a_run_has_its_finding_and_no_score(traced):
    traced(rules=[deny(**LARGE)])
    serve(500)

    (run,) = traced.runs()
    assert (run.status, run.score) == ("incomplete", None)
    assert "tool-policy" in {finding.rule for finding in run.findings}


@pytest.mark.parametrize("answer", [True, False])
def test_an_approval_is_on_record_with_its_answer(traced, answer):
    traced(
        rules=[{"id": "ask", "effect": "approve", **LARGE}], approver=lambda _: mawl.Approval(answer, "bo")
    )
    serve(500)

    span = traced.one("execute_tool send_refund")
    assert (span["mawl.approval.outcome"], span["mawl.approval.approver"]) == (
        "approved" if answer else "refused",
        "bo",
    )
    assert (span.get("mawl.output.digest") is not None) == answer


def test_a_result_that_is_refused_is_on_record(traced):
    traced(tools={"send_refund": {"max_output_bytes": 2}})
    with pytest.raises(mawl.PolicyDenied):
        serve(5)
    assert traced.one("execute_tool send_refund")["mawl.policy.stage"] == "result"


class OnlyTools(sampling.StaticSampler):
    def should_sample(self, parent, trace_id, name, *args, **kwargs):
        sampler = sampling.ALWAYS_ON if name.startswith("execute_tool") else sampling.ALWAYS_OFF
        return sampler.should_sample(parent, trace_id, name, *args, **kwargs)


@pytest.mark.parametrize(
    ("sampler", "exported"),
    [
        (sampling.ALWAYS_OFF, 0),
        (sampling.ParentBasedTraceIdRatio(0), 0),
        (OnlyTools(sampling.Decision.DROP), 2),
    ],
)
def test_the_apps_exporters_get_only_what_its_sampler_chose(traced, sampler, exported):
    provider, exporter = TracerProvider(sampler), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    mawl.instrument(tracer_provider=provider)
    traced(rules=[deny(**LARGE)])
    serve(500, headers={})

    assert len(exporter.get_finished_spans()) == exported
    assert traced.denials == ["refused"]


def test_an_unsampled_call_is_not_translated_and_is_still_charged(traced, monkeypatch):
    class Reply(gate.ModelCall):
        def given(self):
            raise AssertionError("nobody will read it")

    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", None)  # metrics count unsampled calls too
    traced(agents={"app": {"budget": {"model_calls": 2}}})
    with mawl.scope(headers=UNSAMPLED):
        gate.run(Reply("m"), str), gate.run(Reply("m"), str)
        with pytest.raises(mawl.PolicyDenied, match="2 model calls"):
            gate.run(gate.ModelCall("m"), str)


def test_denials_side_by_side_share_one_chain(traced):
    @mawl.agent
    def lead():
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(billing, [500] * 8))

    traced(rules=[deny(**LARGE)], capture="content")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(10):
            with mawl.scope(headers=UNSAMPLED):
                lead()
    finally:
        sys.setswitchinterval(interval)

    spans = traced.spans
    ids = {None, *(span.id for span in spans)}
    assert (len(spans), {span.parent_id in ids for span in spans}) == (10 * (2 + 8 * 2), {True})


def test_an_unsampled_denial_is_held_to_the_limits_on_attributes(traced, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "70")
    traced(rules=[deny(**LARGE)], capture="content")
    serve("9" * 1000)

    denial = traced.one("execute_tool send_refund")
    assert len(denial["gen_ai.tool.call.arguments"]) <= 70
    assert denial["mawl.capture"] == "content"
