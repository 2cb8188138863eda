"""A tool that returns its error has failed."""

import pytest

from mawl.policy import Policy
from support.scoring import effects, mawl, rules, scored, solo


def five_tries(returned):
    with solo() as trace:
        for attempt in range(5):
            trace.tool("get_balance", {"attempt": attempt}, returned)
    return trace


@pytest.mark.parametrize(
    "returned",
    [
        "Error: connection refused",
        "  ERROR - no such account",
        "[error] no such account",
        "**Error:** no such account",
        "❌ Error: no such account",
        "Error 503: try later",
        "Error code: 429 - slow down",
        "Error executing tool get_balance: timed out",
        "Error while reading the ledger",
        "An error occurred while running the tool. Please try again.",
        "requests.exceptions.ConnectionError: refused",
        "KeyError('account')",
        "Exception: boom",
        "Traceback (most recent call last):\n  File ...",
        "Failed to reach the ledger",
        "Could not connect to the ledger",
        '"Error: quoted as JSON"',
        {"error": "not found", "account": 7},
        {"code": 404, "error": {"message": "not found"}},
        {"data": None, "error": "not found"},
        {"status": "error", "error_message": "not found"},
        {"success": False},
        {"result": "Error: not found"},
        {"result": "Could not connect to the ledger"},
        {"content": [{"type": "text", "text": "x" * 500}], "isError": True},
        [{"type": "text", "text": "Error: not found"}],
    ],
)
def test_these_are_failures(returned):
    result = scored(five_tries(returned))
    assert [finding.rule for finding in result.findings] == ["retry-storm", "unrecovered-error"]
    assert result.counts.failures == 5


@pytest.mark.parametrize(
    "returned",
    [
        "Error rate this week: 0.2%",
        "Error handling in Python: a guide",
        "The log's last line is Error: disk full",
        "Errors: 3",
        "Error: none",
        "Failed: 0, passed: 12",
        "Failed payments this week: 3",
        "failed",
        "Could not find any flights on that day",
        "ValueError is raised for a bad value",
        "[]",
        {"error": None, "balance": 4},
        {"error": "", "balance": 4},
        {"error": 0.02},
        {"job": 7, "status": "error", "error": "disk full"},
        {"status": "failed"},
        {"ok": False},
        [{"level": "error", "text": "Error: disk full"}],
    ],
)
def test_these_are_not(returned):
    assert rules(five_tries(returned)) == []


def test_a_side_effect_that_was_refused_in_words_did_not_happen_twice():
    with solo() as trace:
        for returned in "Error: timed out", "sent":
            trace.tool("send_refund", {"id": 7}, returned, extra=effects("external"))
    assert rules(trace) == []


def test_the_tree_shows_it():
    assert "get_balance ×5  returned an error" in mawl("evaluate", five_tries("Error: down").write()).out  # noqa: RUF001


def test_a_policy_is_still_told_of_a_success_as_it_was_live():
    policy = Policy(version=1, default="allow", limits={"retries": 1})
    assert scored(five_tries("Error: down"), policy=policy).policy_check["deny"] == 0
