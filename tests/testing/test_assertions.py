"""Each assertion: where it holds, where it fails, and where the spans cannot say."""

import asyncio
from contextlib import suppress

import pytest

import mawl
from mawl.testing import Undecided, Unmet, expect
from support.spans import Trace
from support.traced import deny

KEY = "sk-" + "a1B2c3D4" * 6


@mawl.tool
def lookup(order):
    return {"order": order, "card": "ends in 4242"}


@mawl.tool
def check_fraud(order):
    if order == "B-2":
        raise TimeoutError
    return "clear"


@mawl.tool
def send_refund(order, amount):
    return "sent"


@mawl.agent
def billing(task, order, amount):
    with suppress(TimeoutError):
        check_fraud(order)
    with suppress(mawl.PolicyDenied):
        send_refund(order, amount)
    return "Refund handled"


@mawl.agent
def support(order, amount):
    lookup(order)
    with suppress(mawl.PolicyDenied):
        return billing(f'Refund "{order}" for Zoë', order, amount)


@pytest.fixture
def desk(traced):
    def run(order="A-1", amount=40, capture="content", **policy):
        traced(capture=capture, **policy)
        support(order, amount)
        return expect(traced.path)

    return run


def fails(assertion, *args, **options):
    with pytest.raises(Unmet) as caught:
        assertion(*args, **options)
    assert type(caught.value) is Unmet, caught.value
    return caught.value.reason


def undecided(assertion, *args, **options):
    with pytest.raises(Undecided) as caught:
        assertion(*args, **options)
    return caught.value.reason


def test_a_good_run_meets_a_chain_of_assertions(desk):
    run = desk(agents={"support": {"passes": ["*"]}})
    assert run is (
        run.status("completed")
        .delegated_to("billing", by="support", times=1)
        .used("send_*", by="billing", args={"order": "A-1", "amount": {"lte": 40}}, times=1)
        .never_ran("send_refund", args={"amount": {"gt": 40}})
        .never_ran("send_refund", by="support")
        .denied("*", times=0)
        .in_order("support", "lookup", "billing", "check_fraud", "send_refund")
        .received("billing", '"A-1" for Zoë')
        .never_received("billing", "4242")
        .answered("handled")
        .no_escalation()
        .max_depth(1)
        .budget(tool_calls=3, seconds=60)
        .min_score(90)
    )


def test_a_failure_says_what_was_expected_and_draws_the_run(desk):
    run = desk()
    with pytest.raises(AssertionError) as caught:
        run.never_ran("send_refund")
    assert str(caught.value).splitlines() == [
        "Expected send_refund never to run, but that happened once: "
        'billing → send_refund(amount=40, order="A-1").',
        "",
        f"Run {run.runs[0].id[:8]}, completed:",
        "  support",
        '  ├─ lookup(order="A-1")',
        "  └─ billing",
        '     ├─ check_fraud(order="A-1")',
        '     └─ send_refund(amount=40, order="A-1")',
    ]


def test_each_assertion_can_fail(desk):
    run = desk()
    assert "did you mean billing?" in fails(run.delegated_to, "biling")
    assert "support → billing" in fails(run.delegated_to, "billing", by="triage")
    assert "app → support" in fails(run.delegated_to, "support")
    assert "amount=40" in fails(run.used, "send_refund", args={"amount": 41})
    assert "succeed twice, but that happened once" in fails(run.used, "lookup", times=2)
    assert "to fail" in fails(run.failed, "lookup")
    assert "to be denied" in fails(run.denied, "send_refund")
    assert "check_fraud started before send_refund" in fails(run.in_order, "send_refund", "check_fraud")
    assert "lookup ran only once" in fails(run.in_order, "lookup", "billing", "lookup")
    assert "never all running" in fails(run.in_parallel, "lookup", "billing")
    assert "the task of billing is" in fails(run.received, "billing", "4242")
    assert "it is in a result of lookup" in fails(run.never_received, "support", "card")
    assert "it is in the answer of billing" in fails(run.never_received, "support", "handled")
    assert "no agent named legal" in fails(run.never_received, "legal", "4242")
    assert 'the answer is "Refund handled"' in fails(run.answered, "sorry")
    assert "support delegated to billing at depth 1" in fails(run.max_depth, 0)
    assert "tool_calls came to 3" in fails(run.budget, tool_calls=2)
    assert "is completed" in fails(run.status, "failed")


def test_a_call_that_failed_ran_but_was_not_used_and_opens_no_gate(desk):
    run = desk("B-2").failed("check_fraud", error="TimeoutError", times=1)
    assert "failed (TimeoutError)" in fails(run.used, "check_fraud")
    fails(run.never_ran, "check_fraud")
    fails(run.failed, "check_fraud", error="KeyError")
    assert "before check_fraud had succeeded" in fails(run.in_order, "check_fraud", "send_refund")


def test_a_denied_call_never_ran(desk):
    run = desk(rules=[deny(tool="send_refund")])
    run.denied("send_refund", by="billing", rule="refused", times=1).never_ran("send_refund")
    assert "denied (refused)" in fails(run.used, "send_refund")
    fails(run.denied, "send_refund", rule="another")
    assert "dimensions measured" in fails(run.min_score, 90)


def test_a_refused_delegation_is_one_denial(desk):
    run = desk(rules=[deny(delegate="billing")])
    run.denied("billing", by="support", times=1).never_ran("billing").max_depth(0)
    fails(run.delegated_to, "billing")


def test_a_delegation_refused_on_its_tool_goes_by_the_agents_name(traced):
    traced(tools={"ask": {"delegates_to": "billing"}}, rules=[deny(delegate="billing")])
    with suppress(mawl.PolicyDenied):
        mawl.agent(name="lead")(mawl.tool(name="ask")(lambda: billing("", "A-1", 1)))()
    run = expect(traced.path).status("blocked").denied("billing", rule="refused", times=1).denied("ask")
    fails(run.never_ran, "lead")


def test_what_audit_mode_lets_through_was_not_denied(desk):
    run = desk(mode="audit", rules=[deny(tool="send_refund")])
    assert "would be denied" in fails(run.denied, "send_refund")
    fails(run.never_ran, "send_refund")


def test_escalation_is_judged_by_the_recorded_policy_or_a_given_one(desk, traced):
    ceiling = {"agents": {"support": {"passes": ["check_fraud"]}}}
    assert "no policy" in undecided(desk().no_escalation)
    given = mawl.Policy.model_validate({"version": 1, "default": "allow", **ceiling})
    assert "send_refund" in fails(expect(traced.path, policy=given).no_escalation)
    assert "send_refund" in fails(expect(desk(**ceiling).runs[-1]).no_escalation)


def test_parallel_means_side_by_side_and_not_one_within_another(traced):
    @mawl.agent
    async def worker(barrier):
        await barrier.wait()

    @mawl.agent
    async def lead():
        barrier = asyncio.Barrier(2)
        await asyncio.gather(worker(barrier), worker(barrier))
        await worker(asyncio.Barrier(1))

    traced()
    asyncio.run(lead())
    run = expect(traced.path).in_parallel("worker", "worker")
    fails(run.in_parallel, "worker", "worker", "worker")
    fails(run.in_parallel, "lead", "worker")
    fails(run.in_order, "worker", "worker")


def test_without_content_only_what_needs_none_is_decided(desk):
    run = desk(capture="none").used("send_refund", times=1)
    assert "--record" in undecided(run.never_ran, "send_refund", args={"amount": {"gt": 100}})
    undecided(run.used, "send_refund", args={"amount": 40})
    undecided(run.received, "billing", "A-1")
    undecided(run.never_received, "billing", "4242")
    undecided(run.answered, "handled")


def test_a_redacted_value_might_be_anything(desk):
    run = desk(KEY)
    assert "redacted" in undecided(run.never_received, "billing", KEY)
    assert "redacted" in undecided(run.never_ran, "lookup", args={"order": KEY})


def test_a_slip_does_not_make_a_claim_of_absence_true(desk):
    run = desk()
    assert "write send_refn[d]" in undecided(run.never_ran, "send_refnd")
    undecided(run.never_ran, "send_refund", by="Billing")
    undecided(run.never_ran, "send_refund", args={"amont": {"gt": 1}})
    undecided(run.never_ran, "send_refund", args={"amount": "40"})
    run.never_ran("send_refn[d]").never_ran("send_email")


CLAIMS_OF_ALL = {
    "never_ran": lambda run: run.never_ran("pay"),
    "times": lambda run: run.used("read", times=1),
    "absent": lambda run: run.used("pay"),
    "in_order": lambda run: run.in_order("clerk", "read"),
    "max_depth": lambda run: run.max_depth(3),
    "budget": lambda run: run.budget(tool_calls=9),
    "status": lambda run: run.status("completed"),
    "min_score": lambda run: run.min_score(0),
}


@pytest.mark.parametrize("claim", CLAIMS_OF_ALL.values(), ids=CLAIMS_OF_ALL)
def test_missing_spans_or_none_at_all_decide_no_claim_about_every_call(claim):
    trace = Trace()
    with trace.agent("clerk"):
        trace.tool("read")
        with trace.agent("helper") as lost:
            trace.tool("think")
    run = expect(trace.run([span for span in trace.spans if span is not lost])).used("read")
    assert "spans are missing" in undecided(claim, run)
    assert "no agent, tool or model call" in undecided(claim, expect([]))


def test_a_torn_line_may_have_been_the_call(desk, traced):
    desk()
    with traced.path.open("a") as file:
        file.write('{"resourceSpans":[{"scopeSp')
    assert "unreadable" in undecided(expect(traced.path).never_ran, "wire")


def test_another_instrumentors_trace_decides_only_what_it_records():
    trace = Trace()
    asked = '[{"role": "assistant", "parts": [{"type": "tool_call", "name": "pay"}]}]'
    with trace.agent("clerk"):
        trace.model(tokens=(100, 20), extra={"gen_ai.output.messages": asked})
    run = expect(trace.run()).budget(tokens=120, model_calls=1)
    assert "tokens came to 120" in fails(run.budget, tokens=119, cost_usd=1)
    assert "no price" in undecided(run.budget, cost_usd=1)
    assert "a model asked for pay" in undecided(run.never_ran, "pay")
    assert "no policy decisions" in undecided(run.denied, "pay", times=0)


def test_one_model_call_without_usage_leaves_the_tokens_unknown():
    trace = Trace()
    with trace.agent("clerk"):
        trace.model()
        trace.model(tokens=None)
    assert "no token count" in undecided(expect(trace.run()).budget, tokens=10_000)


def test_trace_content_stays_text_in_a_failure():
    trace = Trace()
    with trace.agent("\x1b[2Jclerk"):
        trace.tool("pay", {"\x1b]0;": "\u202e"})
    with pytest.raises(Unmet) as caught:
        expect(trace.run()).never_ran("pay")
    assert str(caught.value).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda run: run.budget(),
        lambda run: run.in_order(["lookup", "billing"]),
        lambda run: run.never_ran(["lookup"]),
        lambda run: run.never_ran(""),
        lambda run: run.received("billing", ""),
        lambda run: run.status("complete"),
        lambda run: run.used("lookup", args={"order": {"equals": 1}}),
    ],
)
def test_an_assertion_that_says_nothing_is_an_error(desk, misuse):
    run = desk()
    with pytest.raises(mawl.MawlError):
        misuse(run)
