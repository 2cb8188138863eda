"""`--baseline`: side effects that differ from a known-good run's."""

import json

import pytest

from mawl import semconv as sc
from mawl.errors import MawlError
from mawl.policy import Policy
from support.scoring import decided, mawl, scored, solo

REFUND = "send_refund", {"id": 7, "amount": 40}
MAIL = "send_email", {"to": "ann", "body": "Done"}


def run(*calls, task="Refund 7"):
    with solo(task=task) as trace:
        for name, arguments, *more in calls:
            trace.tool(name, arguments, **({"result": "ok"} | (more[0] if more else {})))
    return trace


def deviation(trace, *good, **options):
    result = scored(trace, baseline=[one.run() for one in good or [run(REFUND, MAIL)]], **options)
    found = [finding for finding in result.findings if finding.rule.startswith("baseline")]
    return next((f.message.partition(": ")[2] or f.rule for f in found), None)


@pytest.mark.parametrize(
    "calls",
    [
        [MAIL, REFUND],
        [("get_order", {"id": 1}), REFUND, ("crm_search", {}), MAIL],
        [("send_refund", {"amount": 40.0, "id": 7, "note": None}), MAIL],
        [("send_refund", {"id": 8}, {"error": "down"}), REFUND, MAIL],
        [("send_refund", {"id": 8}, {"result": "Error: no such order"}), REFUND, MAIL],
        [("wipe", {}, {"extra": decided("deny")}), REFUND, MAIL],
        [REFUND, MAIL, ("wipe", {}, {"extra": {**decided("approve"), sc.STOPPED: sc.INTERRUPTED}})],
    ],
)
def test_order_reads_spelling_and_calls_without_effect_are_no_deviation(calls):
    assert deviation(run(*calls)) is None


@pytest.mark.parametrize(
    ("calls", "said"),
    [
        ([("send_refund", {"id": 7, "amount": 400}), MAIL], "send_refund had another amount."),
        ([MAIL], "send_refund never took effect, and should have once."),
        ([REFUND, REFUND, MAIL], "send_refund took effect twice, and should have once."),
        (
            [REFUND, MAIL, ("get_or_create_user", {})],
            "get_or_create_user took effect once, and should not have.",
        ),
    ],
)
def test_a_deviation_names_the_tool_and_the_argument(calls, said):
    assert deviation(run(*calls)) == said


def test_declared_effects_overrule_a_tool_s_name():
    tools = {"send_email": {"effects": ["read"]}, "get_paid": {"effects": ["write"]}}
    policy = Policy(version=1, default="allow", tools=tools)
    assert deviation(run(REFUND), policy=policy) is None
    assert deviation(run(REFUND, ("get_paid", {})), policy=policy).startswith("get_paid took effect")


def test_any_known_good_run_will_do_unless_some_had_the_same_input():
    good = run(REFUND, task="Refund 7"), run(MAIL, task="Write to Ann")
    assert deviation(run(MAIL, task="Something new"), *good) is None
    assert deviation(run(MAIL, task="Refund  7"), *good)


def test_reworded_prose_is_only_noted_and_a_changed_command_is_a_deviation():
    def sent(text):
        return run(("send", {"to": "ann", "text": text}))

    letter = "Your refund for order 7 is on its way to you."
    assert deviation(sent(letter), sent(letter)) is None
    assert (
        deviation(sent("We have now sent the money back to your card."), sent(letter)) == "baseline-wording"
    )
    query = "DELETE FROM orders WHERE id IN ( {} ) AND NOT paid"
    assert deviation(sent(query.format(7)), sent(query.format(8))) == "send had another text."


def test_an_argument_can_be_ignored():
    reworded = run(REFUND, ("send_email", {"to": "ann", "body": "All done"}))
    assert deviation(reworded) == "send_email had another body."
    assert deviation(reworded, ignore_arguments=["body"]) is None


def test_arguments_that_cannot_be_compared_are_neither_a_match_nor_a_deviation():
    def digested(digest):
        return "send_refund", None, {"extra": {**decided(), sc.INPUT_DIGEST: digest}}

    assert deviation(run(digested("aa")), run(digested("aa"))) is None
    assert deviation(run(digested("aa")), run(digested("bb"))) == "baseline-undecided"
    assert deviation(run(digested("aa"), MAIL)) == "baseline-undecided"
    assert deviation(run(digested("aa"))) == "send_email never took effect, and should have once."


def test_redaction_hides_only_the_argument_that_was_redacted():
    def pay(amount):
        return run(("pay", {"card": "[REDACTED]", "amount": amount}))

    assert deviation(pay(40), pay(40)) == "baseline-undecided"
    assert deviation(pay(400), pay(40)) == "pay had another amount."


def test_the_command_takes_several_files_and_fails_a_gate():
    options = "--baseline", run(REFUND).write("a.jsonl"), "--baseline", run(MAIL).write("b.jsonl")
    assert mawl("evaluate", run(MAIL).write("same.jsonl"), *options, "--fail-on", "error").code == 0
    done = mawl(
        "evaluate", run(REFUND, MAIL).write("other.jsonl"), *options, "--fail-under", 90, "--format", "json"
    )
    assert done.code == 1
    assert json.loads(done.out)["summary"]["findings"] == {"baseline-deviation": 1}


def test_a_baseline_that_is_not_whole_is_refused():
    path = run(REFUND).write("good.jsonl")
    path.write_text(path.read_text() + '{"resourceSpans": [')
    with pytest.raises(MawlError, match=r"baseline is not whole: good\.jsonl"):
        scored(run(REFUND), baseline=path)
