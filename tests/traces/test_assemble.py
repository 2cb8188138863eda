"""One step for each real call, the right delegations, and the right ending, whatever spans are missing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.dialects import SAMPLES
from support.spans import CLIENT, SERVER, Trace, edges, outline

ALLOW = {"mawl.policy.decision": "allow", "mawl.policy.enforced": True}
DENY = {
    **ALLOW,
    "mawl.policy.decision": "deny",
    "mawl.policy.rule": "no-refunds",
    "error.type": "policy_denied",
}
CALL = {"mcp.method.name": "tools/call"}


def delegate(source, mode="return_to_caller", depth=1, via=None):
    names = {"from": source, "from_task": source, "mode": mode, "depth": depth, "via": via and via.id}
    return {**ALLOW, **{f"mawl.delegation.{name}": value for name, value in names.items()}}


def transfer(target, mode="return_to_caller"):
    return {**ALLOW, "gen_ai.transfer.target.name": target, "gen_ai.transfer.mode": mode}


def task(name):
    return {**ALLOW, "mawl.task.id": name}


def test_mawl_delegations_are_read_as_recorded():
    trace = Trace("mawl")
    with trace.span("scope", {"mawl.scope": True}):
        with trace.agent("boss", extra=task("boss")):
            with trace.tool("ask", extra=transfer("scout")) as ask:
                trace.agent("scout", extra=delegate("boss", via=ask))
            hand_off = trace.tool("to_billing", extra=transfer("billing", "pass_control"))
        trace.agent("billing", extra={**task("billing"), **delegate("boss", "pass_control", via=hand_off)})
        trace.agent("boss", extra=delegate("billing", "pass_control", depth=0))
        trace.agent("unrelated", extra=ALLOW)
    run = trace.run()
    assert edges(run) == ["boss > scout", "boss >> billing", "billing >> boss"]
    assert [(d.caller.name, d.via and d.via.name, d.child.name, d.depth) for d in run.delegations] == [
        ("boss", "ask", "scout", 1),
        ("boss", "to_billing", "billing", 1),
        ("billing", None, "boss", 0),
    ]
    assert (outline(run)[0], run.status, run.dialects) == ("workflow scope (plumbing)", "completed", ["mawl"])


def test_refusals_early_and_late_and_a_stop_that_is_neither():
    trace = Trace("mawl")
    stopped = {"error.type": "policy_denied"}
    with trace.agent("boss", extra=task("boss")):
        trace.tool("ask", extra={**transfer("early"), **DENY}, error="")
        with trace.tool("run", extra={**ALLOW, **stopped}, error="") as tool:
            trace.agent("late", extra={**delegate("boss", via=tool), **DENY}, error="")
        with trace.agent("spender", extra={**delegate("boss"), **stopped}, error=""):
            trace.model(extra=DENY, error="")
    run = trace.run()
    assert [(d.target, d.refused) for d in run.delegations] == [
        ("early", True),
        ("late", True),
        ("spender", False),
    ]
    assert [step.name for step in run.steps if step.ruling.verdict == "deny"] == ["ask", "late", "small"]
    assert run.status == "completed"


def test_a_late_refusal_that_the_framework_made_its_own_error_is_no_failure():
    trace = Trace("mawl")
    with trace.agent("boss", extra=task("boss")), trace.tool("ask", extra=ALLOW, error="ToolFailed") as tool:
        trace.agent("late", extra={**delegate("boss", via=tool), **DENY}, error="")
    assert [step.outcome for step in trace.run().steps] == ["ok", "denied", "denied"]


def test_audit_mode_denies_nothing():
    trace = Trace("mawl")
    trace.tool("refund", extra={"mawl.policy.decision": "deny", "mawl.policy.enforced": False})
    [step] = trace.run().steps
    assert (step.outcome, step.ruling.verdict, step.ruling.enforced) == ("ok", "deny", False)


def test_digests_and_lists_that_a_backend_made_into_text():
    trace = Trace("mawl")
    extra = {**ALLOW, "mawl.input.digest": "d1", "mawl.input.size": 9, "mawl.tool.effects": '["write"]'}
    trace.tool("refund", {"card": "[REDACTED]"}, extra=extra)
    [step] = trace.run().steps
    assert (step.input_key, step.input_size, step.attributes["mawl.tool.effects"]) == ("d1", 9, ["write"])


def test_an_mcp_call_is_one_step_and_the_servers_denial_shows():
    trace = Trace("mawl")
    with (
        trace.tool("ship_status", extra={**ALLOW, **CALL, "error.type": "tool_error"}, error="") as client,
        trace.span("MCP send tools/call status", CALL, scope="mcp-python-sdk", kind=CLIENT, error=""),
        trace.tool("status", extra=CALL, scope="mcp-python-sdk", kind=SERVER),
    ):
        trace.tool("status", extra={**DENY, **CALL}, kind=SERVER, error="")
    [step] = trace.run().steps
    assert (step.name, step.span_id, len(step.other_spans)) == ("ship_status", client.id, 3)
    assert (step.outcome, step.ruling.rule) == ("denied", "no-refunds")


def test_a_tool_that_uses_another_over_mcp_is_two_calls():
    trace = Trace()
    with trace.tool("plan_trip"):
        trace.span("tools/call weather", CALL, kind=CLIENT)
    assert outline(trace.run()) == ["tool plan_trip", "  tool weather"]


@pytest.mark.parametrize(
    ("tries", "outcome"), [(["bad"], "failed"), (["bad", None], "ok"), ([None, "bad"], "failed")]
)
def test_the_last_mcp_request_tells_how_its_tool_ended(tries, outcome):
    trace = Trace()
    with trace.tool("weather"):
        for error in tries:
            trace.span("tools/call weather", CALL, kind=CLIENT, error=error)
    assert [step.outcome for step in trace.run().steps] == [outcome]


def test_a_handshake_alone_is_no_run():
    trace = Trace()
    trace.span("initialize", {"mcp.method.name": "initialize", **ALLOW})
    assert trace.run() is None
    trace.span("resources/read", {"mcp.method.name": "resources/read", **DENY})
    assert outline(trace.run()) == ["mcp initialize (plumbing)", "mcp resources/read (denied)"]


@pytest.mark.parametrize("ours_outside", [True, False])
def test_native_spans_around_or_inside_ours_count_once(ours_outside):
    trace = Trace("native")
    ours = {"scope": "mawl", "extra": ALLOW}
    outer, inner = (ours, {}) if ours_outside else ({}, ours)
    with trace.agent("support", **outer), trace.agent("support", **inner):
        with trace.model(**outer):
            trace.model(**inner)
        with trace.tool("lookup", **outer):
            trace.tool("lookup", **inner)
    run = trace.run()
    assert outline(run) == ["agent support", "  model small", "  tool lookup"]
    assert {step.span_id for step in run.steps} == {span.id for span in trace.spans if span.scope == "mawl"}
    assert all(step.ruling for step in run.steps)
    assert run.delegations == []


def test_a_second_instrumentors_tree_beside_the_first_counts_once():
    trace = Trace()
    with trace.span("request"):
        began = trace.now
        for scope, delay in ("first", 0), ("second", 1000):
            trace.now = began + delay
            with trace.agent("support", scope=scope):
                trace.model(scope=scope)
                trace.tool("lookup", scope=scope)
                trace.tool("lookup", scope=scope)
    assert outline(trace.run()) == ["agent support", "  model small", "  tool lookup", "  tool lookup"]


def test_parallel_calls_and_recursion_are_not_merged():
    trace = Trace()
    with trace.span("request", scope="web"), trace.agent("solver"), trace.agent("solver"):
        first, second = trace.tool("search"), trace.tool("search")
        second.start, second.end = first.start, first.end
    run = trace.run()
    assert outline(run) == ["agent solver", "  agent solver", "    tool search", "    tool search"]
    assert edges(run) == ["solver > solver"]


def test_tokens_are_counted_where_they_were_spent():
    trace = Trace()
    with trace.agent("support", extra={"gen_ai.usage.input_tokens": 300}):
        with trace.model(tokens=(100, 20)), trace.model(tokens=(100, 20)):
            trace.tool("lookup")
        with trace.model(name="router", tokens=(200, 20)):
            trace.model(name="first choice", tokens=None, error="overloaded")
            trace.model(name="fallback", tokens=(200, 20))
    run = trace.run()
    assert outline(run)[1:] == [
        "  model small",
        "  tool lookup",
        "  model first choice (failed)",
        "  model fallback",
    ]
    assert sum(step.usage.input_tokens for step in run.steps if step.usage) == 300


def test_a_tool_entered_again_after_an_interrupt_is_one_call():
    trace = Trace("mawl")
    call = {**ALLOW, "gen_ai.tool.call.id": "c1"}
    with trace.agent("billing", extra=ALLOW):
        trace.tool("refund", extra={**call, "mawl.stopped": "interrupted"})
        trace.tool("refund", extra=call)
    assert outline(trace.run()) == ["agent billing", "  tool refund"]


def test_a_name_alone_does_not_make_a_hand_off():
    trace = Trace()
    with trace.workflow("bank"):
        with trace.agent("teller"):
            trace.tool("transfer_to_savings", {"amount": 5})
        trace.agent("auditor")
    assert trace.run().delegations == []


def test_a_hand_back_returns_to_the_earlier_depth():
    trace = Trace()
    with trace.workflow("desk"):
        for name, target in ("triage", "Billing Desk"), ("Billing Desk", "legal"), ("legal", "triage"):
            with trace.agent(name):
                trace.tool(f"transfer_to_{target.lower().replace(' ', '_')}", {})
        trace.agent("triage")
    run = trace.run()
    assert [(d.target, d.mode, d.depth) for d in run.delegations] == [
        ("Billing Desk", "pass_control", 1),
        ("legal", "pass_control", 2),
        ("triage", "pass_control", 0),
    ]
    assert [d.child.input_key for d in run.delegations] == [None] * 3


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "completed"),
        ({"error": "boom"}, "failed"),
        ({"error": "", "extra": {"error.type": "policy_denied"}}, "blocked"),
        ({"error": "", "extra": {"error.type": "asyncio.CancelledError"}}, "incomplete"),
        ({"extra": {**ALLOW, "mawl.stopped": "interrupted"}}, "incomplete"),
    ],
)
def test_a_run_ends_as_its_outermost_agent_did(options, status):
    trace = Trace()
    with trace.span("scope", {"mawl.scope": True}), trace.agent("support", **options):
        trace.tool("lookup", error="recovered from")
    assert trace.run().status == status


def test_a_run_started_by_another_service_is_complete_but_one_with_a_hole_is_not():
    trace = Trace()
    with trace.span("POST /ask"), trace.agent("support"), trace.span("turn"):
        trace.tool("lookup", extra={"gen_ai.agent.name": "support"})
    caller, agent, turn, tool = trace.spans
    assert trace.run([agent, turn, tool]).status == "completed"
    holed = trace.run([caller, agent, tool])
    assert (holed.status, holed.missing_parents) == ("incomplete", [tool.id])
    assert outline(holed) == outline(trace.run([tool])) == ["agent support", "  tool lookup"]


def test_clock_skew_and_circular_parents():
    trace = Trace()
    with trace.agent("support") as agent, trace.tool("ask") as tool:
        remote = trace.agent("remote")
    remote.start = agent.start - 1
    assert edges(trace.run()) == ["support > remote"]
    agent.parent = tool.id
    assert (len(trace.run().steps), trace.run().status) == (3, "incomplete")


def test_five_thousand_deep():
    trace = Trace()
    for number in range(5000):
        trace.agent(f"agent {number % 7}").__enter__()
    assert trace.run(trace.spans[::-1]).delegations[-1].depth == 4999


VALUES = st.recursive(
    st.sampled_from(
        [
            "",
            "x",
            "{",
            '{"a": 1}',
            "[[]]",
            "tools/call",
            "TOOL",
            "AGENT",
            "LLM",
            "CHAIN",
            "tool",
            -1,
            1.5,
            True,
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "goto", "update"]), inner)
    ),
    max_leaves=3,
)


@given(st.data())
def test_no_value_of_any_attribute_crashes_a_dialect(data):
    trace = SAMPLES[data.draw(st.sampled_from(sorted(SAMPLES)))]()
    for span in trace.spans:
        for key in data.draw(st.sets(st.sampled_from([*span.attributes, "other"]), max_size=2)):
            span.attributes[key] = data.draw(VALUES)
    run = trace.run()
    for step in run.steps if run else ():
        assert isinstance(step.name, str)
        assert all(key is None or isinstance(key, str) for key in (step.input_key, step.output_key))
