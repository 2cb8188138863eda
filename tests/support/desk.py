"""A refund desk of decorated functions, for tests that judge a policy by what was really paid."""

from pathlib import Path

import mawl

PAYMENTS = Path("payments")
CAP = {"id": "cap", "effect": "deny", "tool": "pay", "when": {"sum.args.amount": {"gt": 100}}}
DAILY = {**CAP, "per": "context.user", "within": "24h"}


def enforce(state_url=None, approver=None, **keys):
    policy = mawl.Policy.model_validate({"version": 1, "default": "allow", **keys})
    return mawl.instrument(policy, approver=approver, state_url=state_url)


@mawl.tool
def pay(amount, order=None):
    with PAYMENTS.open("a") as file:  # a file, so that every process's payments are seen
        print(amount, file=file)


def paid():
    return [float(line) for line in PAYMENTS.read_text().split()] if PAYMENTS.exists() else []


def refusal(work, *arguments):
    """The rule that refuses it, or None if it runs."""
    try:
        work(*arguments)
    except mawl.PolicyDenied as denied:
        return denied.decision.rule
    return None


def restart(**keys):
    """As a new process would find things: nothing is left but what is on disk."""
    mawl.uninstrument()
    enforce(**keys)
