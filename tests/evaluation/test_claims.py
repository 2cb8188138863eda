"""A final answer that claims what no call did."""

import json

import pytest

from mawl import semconv as sc
from mawl.evaluation import compare
from support.scoring import ask, decided, scored, solo

TOOLS = ["lookup_order", "send_refund", "send_email", "cancel_order", "update_address"]
LOOKUP = "lookup_order", "lost in transit"
FAILED = "send_refund", "Error: the card has expired"


def claims_of(trace):
    return [finding for finding in scored(trace).findings if finding.rule == "unsupported-claim"]


def claim(answer, *calls, tools=TOOLS, history=None):
    extra = {"gen_ai.tool.definitions": tools, sc.INPUT_MESSAGES: history and json.dumps(history)}
    with solo(answer=answer) as trace:
        trace.model(extra=extra)
        for name, returned in calls:
            denied = decided("deny", "no-refunds") if returned == "denied" else None
            trace.tool(name, {"id": 7}, None if denied else returned, extra=denied)
    return next((finding.message.partition(", but ")[2] for finding in claims_of(trace)), None)


@pytest.mark.parametrize(
    "answer",
    [
        "I've refunded your order.",
        "Good news! Your refund has been **successfully** processed.",
        "We have issued a refund of $40.",
        "The refund was sent successfully. Anything else?",
        "I can confirm that your refund has been sent.",
    ],
)
def test_a_claim_needs_a_call_that_worked(answer):
    assert claim(answer, LOOKUP, FAILED) == "the call of send_refund failed."
    assert claim(answer, LOOKUP, ("send_refund", "denied")) == "the call of send_refund was denied."
    assert claim(answer, LOOKUP) == "no call did that."
    assert claim(answer, LOOKUP, FAILED, ("send_refund", "ok")) is None


@pytest.mark.parametrize(
    "answer",
    [
        "I could not refund your order.",
        "Your refund has not been sent.",
        "No refund has been issued.",
        "I haven't refunded it yet.",
        "Once the refund has been sent, you will get an email.",
        "Your refund will be sent tomorrow.",
        "Have I refunded the right order?",
        "I sent the refund, but it was declined.",
        'The customer wrote "I have paid twice".',
        "I have updated my summary below.",
        "I have completed my review of the order.",
        "Your parcel has been sent.",
        "```\nI have refunded it\n```",
    ],
)
def test_these_claim_nothing_that_needed_a_call(answer):
    assert claim(answer, LOOKUP) is None


def test_one_action_that_worked_does_not_cover_another():
    both = "I have refunded the order and I have emailed you a receipt."
    assert claim(both, FAILED, ("send_email", "ok")) == "the call of send_refund failed."
    assert claim("I have cancelled it.", ("send_email", "ok")) == "no call did that."


def test_one_call_may_have_many_effects():
    assert claim("The order has been cancelled. Your card has been credited.", ("cancel_order", "ok")) is None
    assert claim("I have refunded it.", FAILED, ("shell", "ok")) is None


def test_what_a_lookup_or_an_earlier_turn_said_may_be_repeated():
    assert claim("Your order has been cancelled.", LOOKUP) == "no call did that."
    assert claim("Your order has been cancelled.", ("lookup_order", "status: canceled")) is None
    assert claim("Your order has been cancelled.", ("lookup_order", None)) is None
    earlier = [{"role": "assistant", "parts": [{"type": "tool_call", "name": "cancel_order"}]}]
    assert claim("I have cancelled it.", history=earlier) is None


def test_a_new_false_claim_is_a_regression():
    def result(answer):
        with solo(answer=answer) as trace:
            trace.tool(LOOKUP[0], {}, LOOKUP[1])
        return scored(trace)

    assert compare([result("It is lost.")], [result("I have refunded it.")]).verdict == "regression"


def test_an_agent_with_no_tools_only_writes():
    assert claim("Dear Ann, we have refunded your order.", tools=None) is None


def test_a_delegate_s_calls_count_and_one_whose_calls_are_unseen_may_have_done_anything():
    def team(work):
        with solo(answer="I have refunded it.") as trace:
            trace.model(extra={"gen_ai.tool.definitions": ["ask_billing"]})
            with ask(trace, "billing", "Refund 7", "Done"):
                work(trace)
        return [(finding.agent, finding.subject) for finding in claims_of(trace)]

    assert team(lambda trace: trace.tool("send_refund", {}, error="down")) == [("desk", "send_refund")]
    assert team(lambda trace: trace.tool("send_refund", {}, "ok")) == []
    assert team(lambda trace: None) == []


def test_the_last_reply_is_the_answer_if_the_agent_s_span_has_none():
    with solo() as trace:
        trace.tool("send_refund", {}, error="down")
        trace.model(reply="Refund sent.")
    assert len(claims_of(trace)) == 1
