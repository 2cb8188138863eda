"""What every adapter must record, and what it must leave as it was."""

import json
from collections import Counter
from itertools import chain, groupby

import pytest
from opentelemetry import trace

import mawl
from conformance.desk import ANSWER, FINDING, QUESTION, TASK
from mawl.traces import parse_spans, runs_from_spans
from support.model import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Fail
from support.traced import deny

TOOLS = {
    "lookup_order": "researcher",
    "get_terms": "researcher",
    "check_fraud": "billing",
    "send_refund": "billing",
}


def model_calls(traced):
    """Some frameworks name the model on an agent's span too."""
    named = traced.decided("gen_ai.request.model", MODEL)
    return [span for span in named if span["gen_ai.operation.name"] != "invoke_agent"]


def test_the_run_is_one_trace_with_each_call_under_its_agent(desk, traced, mode):
    traced()
    assert desk.run(mode) == ANSWER

    assert len({span.trace_id for span in traced.spans if span.get("mawl.policy.decision")}) == 1
    for tool, agent in TOOLS.items():
        (span,) = traced.decided("gen_ai.tool.name", tool)
        above = [s for s in traced.ancestors(span) if s.get("gen_ai.operation.name") == "invoke_agent"]
        assert span["gen_ai.agent.name"] == above[0]["gen_ai.agent.name"] == agent
        assert (span["mawl.policy.decision"], span["mawl.policy.enforced"]) == ("allow", False)
        assert {"mawl.input.digest", "mawl.output.digest"} <= span.attributes.keys()
    assert [span.name for span in traced.spans if span.failed] == []


def test_the_evaluator_finds_the_team_and_counts_each_call_once(desk, traced, mode):
    traced()
    desk.run(mode)

    (run,) = traced.runs()
    assert run.status == "completed"
    assert run.agents == ["billing", "researcher", "supervisor"]
    assert Counter(
        span["mawl.delegation.mode"] for span in traced.having("mawl.delegation.from", "supervisor")
    ) == {
        "return_to_caller": 1,
        "pass_control": 1,
    }
    assert len(run.delegations) == 2
    assert run.tool_calls == dict.fromkeys(TOOLS, 1)
    calls = len(desk.model.heard)
    assert run.usage.model_calls == calls
    assert (run.usage.input_tokens, run.usage.output_tokens) == (calls * INPUT_TOKENS, calls * OUTPUT_TOKENS)
    assert [finding.rule for finding in run.findings if finding.severity != "info"] == []


def test_the_loss_of_any_calls_span_shows(desk, traced, mode):
    traced()
    desk.run(mode)
    lines = traced.text.splitlines()

    def is_whole(without):
        spans = [span for line in lines for span in parse_spans(line.encode()) if span.span_id != without]
        return not any(run.lost_spans for run in runs_from_spans(spans))

    calls = [span for span in traced.spans if span.get("mawl.policy.decision") or span.get("mawl.task.id")]
    assert is_whole(None)
    assert len(calls) > len(TOOLS)
    assert [span.name for span in calls if is_whole(span.id)] == []


def test_a_model_span_names_its_model_its_tools_and_the_results_it_was_given(desk, traced):
    traced()
    desk.run()

    (researcher,) = traced.having("mawl.delegation.chain", ["supervisor", "researcher"])
    chats = model_calls(traced)
    first, second = [span for span in chats if span["gen_ai.agent.name"] == "supervisor"][:2]
    assert first.get("mawl.input.results") is None
    assert second["mawl.input.results"] == [researcher["mawl.task.id"]]
    assert {"check_fraud", "send_refund"} <= set(chats[-1]["mawl.tools.offered"])


def in_order(body):
    """Some frameworks list the results of tools that ran side by side as they happen to end."""
    stretches = groupby(body.get("messages", ()), lambda message: message["role"] == "tool")
    ordered = (sorted(some, key=lambda m: m.get("tool_call_id", "")) for _, some in stretches)
    return {**body, "messages": list(chain.from_iterable(ordered))}


def test_the_model_is_sent_the_same_with_mawl_on_and_off(desk, traced, mode):
    def conversation():
        desk.model.start_over()
        return desk.run(mode), [(heard.agent, in_order(heard.body)) for heard in desk.model.heard]

    without = conversation()
    traced(default="allow", capture="replay")
    assert conversation() == without


def test_agents_built_before_the_call_are_held_to_the_policy(desk, traced):
    run = desk.build()
    run(QUESTION, desk.driver.modes[0])
    traced(rules=[deny(tool="send_refund")])
    run(QUESTION, desk.driver.modes[0])

    assert desk.refunds == [42.5]
    assert traced.denials == ["refused"]
    assert len(model_calls(traced)) == len(desk.model.heard) / 2


def test_uninstrument_leaves_nothing_behind_and_a_second_call_doubles_nothing(desk, traced):
    traced(rules=[deny(tool="send_refund")])
    run = desk.build()
    built = len(traced.spans)  # a framework may trace the making of an agent
    mawl.uninstrument()
    run(QUESTION, desk.driver.modes[0])
    assert (desk.refunds, traced.spans[built:]) == ([42.5], [])

    traced()
    traced()
    run(QUESTION, desk.driver.modes[0])
    assert len(traced.decided("gen_ai.tool.name", "send_refund")) == 1


def test_no_content_is_recorded_unless_asked_for(desk, traced, mode, caplog):
    desk.script(billing=[[desk.driver.use("check_fraud", customer="nobody")], [desk.refund(42.5)], ANSWER])
    traced(rules=[deny(tool="send_refund")])
    desk.run(mode)

    assert "ORD-4417" not in traced.text
    assert "ORD-4417" not in "".join(
        record.getMessage() for record in caplog.records if record.name == "mawl"
    )


def test_content_is_recorded_in_the_conventions_form(desk, traced, mode):
    traced(capture="content")
    desk.run(mode)

    (lookup,) = traced.decided("gen_ai.tool.name", "lookup_order")
    assert json.loads(lookup["gen_ai.tool.call.arguments"]) == {"order_id": "ORD-4417"}
    # On its own span a framework has the last word, and may write text as it is.
    unquote = json.loads if lookup.scope == "mawl" else lambda text: text.strip('"')
    assert unquote(lookup["gen_ai.tool.call.result"]).startswith("ORD-4417 cost 42.50")
    (researcher,) = traced.having("mawl.delegation.chain", ["supervisor", "researcher"])
    assert TASK in researcher["gen_ai.input.messages"]
    assert json.loads(researcher["gen_ai.output.messages"])[0]["parts"][0]["content"] == FINDING
    chat = [s for s in model_calls(traced) if s["gen_ai.agent.name"] == "researcher"][-1]
    kinds = {
        part["type"] for message in json.loads(chat["gen_ai.input.messages"]) for part in message["parts"]
    }
    assert {"text", "tool_call", "tool_call_response"} <= kinds
    assert FINDING in chat["gen_ai.output.messages"]


def test_a_failing_tool_is_recorded_as_failed_and_the_run_goes_on(desk, traced, mode):
    desk.script(billing=[[desk.driver.use("check_fraud", customer="nobody")], [desk.refund(42.5)], ANSWER])
    traced()
    assert desk.run(mode) == ANSWER

    (check,) = traced.decided("gen_ai.tool.name", "check_fraud")
    assert check.failed
    assert check["error.type"] != "policy_denied"
    assert "unrecovered-error" in [finding.rule for finding in traced.runs()[0].findings]


def test_a_failing_model_raises_as_it_would_have_and_fails_the_run(desk, traced, mode):
    desk.script(billing=[Fail()])
    with pytest.raises(Exception, match="scripted failure") as without:
        desk.run(mode, desk.billing)
    traced()
    with pytest.raises(without.type):
        desk.run(mode, desk.billing)

    assert [run.status for run in traced.runs()] == ["failed"]


def test_repeats_and_duplicates_show_with_no_content(desk, traced):
    ask, check = desk.driver.ask("researcher", TASK), desk.driver.use("check_fraud", customer="C-7")
    desk.script(
        supervisor=[[ask], [ask], [desk.driver.transfer("billing")], ANSWER], billing=[*[[check]] * 3, ANSWER]
    )
    traced()
    desk.run()

    assert {"duplicate-task", "repeated-tool-call"} <= {finding.rule for finding in traced.runs()[0].findings}


def test_a_decorated_tool_inside_a_framework_is_still_one_call(desk, traced):
    desk.billing.tools = [mawl.tool(tool, effects=["external"]) for tool in desk.billing.tools]
    traced(agents={"billing": {"budget": {"tool_calls": 2}}})
    desk.run()

    (refund,) = traced.decided("gen_ai.tool.name", "send_refund")
    assert refund["mawl.tool.effects"] == ["external"]
    assert desk.refunds == [42.5]


def test_other_spans_nest_around_and_inside(desk, traced, mode):
    def check_fraud(customer: str) -> str:
        """Run a fraud check on a customer."""
        with trace.get_tracer("app").start_as_current_span("query"):
            return "clear"

    desk.billing.tools[0] = check_fraud
    traced()
    with trace.get_tracer("app").start_as_current_span("request"):
        desk.run(mode)
        assert trace.get_current_span().name == "request"

    above = list(traced.ancestors(traced.one("query")))
    assert above[0]["gen_ai.tool.name"] == "check_fraud"
    assert above[-1].name == "request"
