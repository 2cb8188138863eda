"""Calls that wait in the approval queue with no app behind them, and an approver's requests."""

import json
from contextlib import ExitStack

from mawl.approvals import queue
from mawl.server.approvers import Approvers
from mawl.state import Address, HeldCall
from support.serving import eventually

ANN, BOB, SHARED = "a-token-that-is-anns", "a-token-that-is-bobs", "a-token-that-is-shared"
TOKENS = f"Ann Lee {ANN}\nbob {BOB}\n{SHARED}\n"
APPROVERS = Approvers.parse(TOKENS, "tokens", None)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Holder(ExitStack):
    def __init__(self, address=None):
        super().__init__()
        self.store = (address or Address.default()).open()
        self._queue = queue.ApprovalQueue(self.store, None)
        self.callback(self._queue.close)

    def hold(self, *arguments, waited=0, **fields):
        """A call with each of these arguments. Returns their answers to come, once all are listed."""
        before, now = queue.summary(self.store).waiting, self.store.now()
        call = HeldCall(
            "",
            "billing",
            ("billing",),
            "tool",
            "send_refund",
            "",
            "large",
            None,
            "{}",
            None,
            None,
            0,
            now + 300,
        )._replace(**fields)
        calls = [
            call._replace(arguments=json.dumps(one), since=now - waited + place / 10**5)
            for place, one in enumerate(arguments)
        ]
        answers = [self.enter_context(self._queue.hold(call)) for call in calls]
        eventually(lambda: queue.summary(self.store).waiting == before + len(answers))
        return answers

    @property
    def ids(self):
        return [call.id for call in queue.waiting(self.store)]
