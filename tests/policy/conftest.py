import logging
from contextlib import ExitStack, suppress
from datetime import datetime

import pytest

import mawl
from mawl._internal import clock
from mawl.gate import AgentCall, Conversation, path
from support.enforcing import policy


class Desk:
    """An app whose tools note that they ran, and whose clock moves only when a test moves it."""

    def __init__(self):
        self.ran = []
        self.set_time("2030-01-15T12:00Z")

    def set_time(self, text):
        self.now = datetime.fromisoformat(text).timestamp()

    def enforce(self, text, **settings):
        mawl.instrument(policy(f"default: allow\n{text}"), "spans.jsonl", **settings)

    def call(self, name, *, returns=None, **arguments):
        """Whether the tool ran. It raises `returns` if that is an error."""

        def body(**given):
            self.ran.append((name, given))
            if isinstance(returns, Exception):
                raise returns
            return returns

        before = len(self.ran)
        with suppress(mawl.PolicyDenied, OSError):
            mawl.tool(name=name)(body)(**arguments)
        return len(self.ran) > before

    def pays(self, amount, name="pay", **scope):
        """The same, of a payment that is a run of its own."""
        with mawl.scope(**scope):
            return self.call(name, amount=amount)

    def agent(self, work, name="clerk", thread=None, **scope):
        """Runs an agent; with `thread`, as a turn of a framework's own conversation."""
        turn = AgentCall(name, conversation=thread and Conversation("framework", thread))
        with ExitStack() as stack, suppress(mawl.PolicyDenied):
            if scope:
                stack.enter_context(mawl.scope(**scope))
            return path.run(turn, work)
        return False


@pytest.fixture
def desk(monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "mawl")
    desk = Desk()
    monkeypatch.setattr(clock, "now", lambda: desk.now)
    return desk
