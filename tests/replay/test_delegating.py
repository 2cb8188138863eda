"""A tool that delegates runs again only if its code does nothing else."""

import functools
import json
import logging

import pytest

import mawl
from mawl.replay import replaying
from support.replays import RUN, recording

LOG = logging.getLogger(__name__)
ACTS, TOTALS = [], {"sent": 0}


@mawl.agent
def writer(order):
    return f"Dear {order}"


@mawl.tool
def look_up(order):
    ACTS.append("look_up")
    return order


AGENTS = {"writer": writer}


def counted(function):
    @functools.wraps(function)
    def wrapper(order):
        ACTS.append(order)
        return function(order)

    return wrapper


def asks(order):
    LOG.debug("asking")
    return json.dumps({"letter": writer(order.strip())})


def asks_through_a_helper(order):
    agent = AGENTS["writer"]
    return asks(look_up(order)) + agent(order)


def appends(order):
    ACTS.append(order)
    return writer(order)


def acts_afterwards(order):
    letter = writer(order)
    ACTS.append(order)
    return letter


def acts_in_a_helper(order):
    return appends(order)


def assigns(order):
    TOTALS["sent"] = TOTALS["sent"] + 1
    return writer(order)


def acts_in_a_callback(order):
    return writer(*map(appends, [order]))


def rebinds(order):
    agent = writer
    if order:
        agent = appends
    return agent(order)


def replayed(tool, **options):
    with recording():
        answer = tool("A-1")
    ACTS.clear()
    sent = TOTALS["sent"]
    with replaying(RUN, **options) as replay:
        assert tool("A-1") == answer
    return [call.name for call in replay.ran], ACTS or TOTALS["sent"] - sent


@pytest.mark.parametrize("body", [asks, asks_through_a_helper])
def test_one_that_only_delegates_runs_so_that_its_delegate_is_checked(body):
    assert replayed(mawl.tool(body)) == ([body.__name__], 0)


@pytest.mark.parametrize(
    "body", [appends, acts_afterwards, acts_in_a_helper, assigns, acts_in_a_callback, rebinds, counted(asks)]
)
def test_one_that_may_do_more_is_served(body):
    assert replayed(mawl.tool(body)) == ([], 0)


@pytest.mark.parametrize(
    ("tool", "allowed", "outcome"),
    [
        (mawl.tool(effects=["external"])(asks), [], ([], 0)),
        (mawl.tool(effects=["read"])(appends), [], (["appends"], ["A-1"])),
        (mawl.tool(appends), ["appends"], (["appends"], ["A-1"])),
    ],
)
def test_what_the_user_says_outranks_the_code(tool, allowed, outcome):
    assert replayed(tool, allow_side_effects=allowed) == outcome


def test_it_is_todays_code_that_counts():
    with recording():
        answer = mawl.tool(name="settle")(asks)("A-1")
    ACTS.clear()

    with replaying(RUN):
        assert mawl.tool(name="settle")(appends)("A-1") == answer

    assert ACTS == []
