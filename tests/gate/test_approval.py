"""Only a clear yes, in time, to the very arguments shown, lets a call through."""

import asyncio
import os
import pty
import select
import subprocess
import sys
import threading

import pytest

import mawl
from support.command import script

LARGE = {"id": "large", "effect": "approve", "tool": "pay", "when": {"args.order.amount": {"gt": 100}}}


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["sync", "async"])
def pay(request, paid):
    def pay(order):
        paid.append(order["amount"])

    async def pay_async(order):
        pay(order)

    def attempt(order):
        try:
            mawl.tool(pay)(order) if request.param == "sync" else asyncio.run(
                mawl.tool(name="pay")(pay_async)(order)
            )
        except mawl.PolicyDenied as denied:
            return str(denied)

    return attempt


async def async_yes(request):
    return mawl.Approval(True, by="u-9")


async def async_never(request):
    await asyncio.sleep(2)
    return True


@pytest.mark.parametrize(
    ("approver", "outcome"),
    [
        (lambda request: True, "approved"),
        (async_yes, "approved"),
        (lambda request: False, "refused"),
        (lambda request: "no", "refused"),
        (lambda request: mawl.Approval(False), "refused"),
        (lambda request: 1 / 0, "error"),
        (None, "no_approver"),
        (lambda request: not threading.Event().wait(2), "timeout"),
        (async_never, "timeout"),
    ],
)
def test_each_outcome(approver, outcome, traced, pay, paid):
    traced(rules=[LARGE], approver=approver, approval_timeout=0.05 if outcome == "timeout" else 60.0)
    pay({"amount": 5})
    pay({"amount": 500})

    assert paid == ([5, 500] if outcome == "approved" else [5])
    small, large = traced.spans
    assert small.get("mawl.approval.outcome") is None
    assert (large["mawl.policy.decision"], large["mawl.approval.outcome"]) == ("approve", outcome)
    assert large.get("error.type") == (None if outcome == "approved" else "policy_denied")


def test_the_approver_is_named(traced, pay):
    traced(rules=[LARGE], approver=async_yes)
    pay({"amount": 500})
    assert traced.spans[0]["mawl.approval.approver"] == "u-9"


def test_arguments_that_change_during_the_wait_are_not_covered(traced, pay, paid):
    order = {"amount": 500}
    traced(rules=[LARGE], approver=lambda request: order.update(amount=9999) or True)
    assert "approval" in pay(order)
    assert paid == []


def test_an_argument_that_is_only_a_handle_is_no_change(traced, pay, paid):
    traced(rules=[LARGE], approver=lambda request: True)
    pay({"amount": 500, "connection": object()})
    assert paid == [500]


def test_an_approver_cannot_change_the_arguments(traced, pay, paid):
    traced(rules=[LARGE], approver=lambda request: request.arguments["order"].update(amount=9999) or True)
    pay({"amount": 500})
    assert paid == [500]


def test_approval_never_grants(traced, pay, paid):
    traced(default="deny", rules=[LARGE], approver=lambda request: True)
    pay({"amount": 500})
    assert (paid, traced.denials) == ([], ["no-grant"])


def test_a_budget_spent_during_the_wait_still_refuses(traced, pay, paid):
    traced(
        rules=[LARGE],
        agents={"app": {"budget": {"tool_calls": 1}}},
        approver=lambda _: not pay({"amount": 5}),
    )
    with mawl.scope():
        assert "budget" in pay({"amount": 500})
    assert paid == [5]


def test_audit_mode_asks_nobody(traced, pay, paid):
    asked = []
    traced(mode="audit", rules=[LARGE], approver=asked.append)
    pay({"amount": 500})
    assert (asked, paid, traced.spans[0]["mawl.policy.decision"]) == ([], [500], "approve")


def test_the_terminal_prompt_shows_the_call_as_text_and_leaves_stdout_alone(tmp_path):
    (tmp_path / "policy.yaml").write_text(
        "version: 1\ndefault: allow\nrules: [{id: all, effect: approve, tool: pay}]"
    )
    app = script("""
        import fcntl, termios, mawl
        fcntl.ioctl(0, termios.TIOCSCTTY)

        for amount in (1, 2):
            try:
                mawl.tool(name="pay")(lambda amount, note: print(amount))(amount, "\\x1b[2J")
            except mawl.PolicyDenied:
                print("refused")
    """)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "mawl", "run", "--policy", "policy.yaml", "--ask", app]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, start_new_session=True) as process:
        shown = b""
        for number, answer in enumerate([b"y\n", b"\n"], 1):
            while shown.count(b"[y/N]") < number:
                assert select.select([ours], [], [], 60)[0], shown
                shown += os.read(ours, 1024)
            os.write(ours, answer)
        assert process.stdout.read() == b"1\nrefused\n"
    os.close(ours)
    os.close(theirs)

    assert b'"amount": 2' in shown
    assert b"\x1b" not in shown
