"""An instrumentor with a provider of its own puts spans between mawl's, and exports them elsewhere."""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import mawl
from mawl import semconv


def run_team(tracer):
    @tracer.start_as_current_span("their tool")
    @mawl.tool
    def send_refund():
        return "sent"

    @tracer.start_as_current_span("their agent")
    @mawl.agent
    def billing():
        return send_refund()

    @tracer.start_as_current_span("their run")
    @mawl.agent
    def supervisor():
        return billing()

    supervisor()


def test_the_tree_is_whole_without_the_other_providers_spans(traced):
    traced()
    run_team(TracerProvider().get_tracer("other"))

    (run,) = traced.runs()
    assert run.status == "completed"
    assert traced.one("execute_tool send_refund")[semconv.ENCLOSING_SPAN] == (
        traced.one("invoke_agent billing").id
    )


def test_spans_that_go_with_mawls_stay_in_the_tree(traced):
    traced()
    run_team(trace.get_tracer("library"))

    assert traced.one("execute_tool send_refund").parent_id == traced.one("their tool").id
    assert [run.status for run in traced.runs()] == ["completed"]
