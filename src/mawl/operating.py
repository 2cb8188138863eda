"""What keeps a running process in touch with its operators: the approval queue, stops and policy reloads."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from mawl._internal.poller import Poller
from mawl.state import Address

if TYPE_CHECKING:
    from mawl.approvals.queue import ApprovalQueue
    from mawl.policy.enforcer import Enforcer
    from mawl.policy.stops import Stops
    from mawl.policy.watch import Watcher


class Operating:
    """Each part is made when it is first wanted, and outlasts a change of settings."""

    def __init__(self) -> None:
        self._queues: dict[Address, ApprovalQueue] = {}
        self._stops: dict[Address, tuple[Stops, Poller]] = {}
        self._watching: Poller | None = None

    def queue(self, address: Address) -> ApprovalQueue:
        from mawl.approvals.queue import ApprovalQueue
        from mawl.approvals.webhook import Webhook

        if address not in self._queues:
            self._queues[address] = ApprovalQueue(address.open(), Webhook.from_environment())
        return self._queues[address]

    def follow_stops(self, enforcer: Enforcer, address: Address) -> Poller:
        from mawl.policy import stops

        if address not in self._stops:
            known = stops.Stops(address.reopen)
            self._stops[address] = known, Poller("stops", stops.POLL_SECONDS, known.poll)
            self._stops[address][1].catch_up()
        enforcer.stops, poller = self._stops[address]
        return poller

    def watch(self, reload: Callable[[Watcher], None]) -> Poller:
        from mawl.policy import watch

        if self._watching is None:
            self._watching = Poller("policies", watch.POLL_SECONDS, partial(reload, watch.Watcher()))
            self._watching.catch_up()
        return self._watching

    def close_queues(self) -> None:
        while self._queues:
            self._queues.popitem()[1].close()

    def close(self) -> None:
        self.close_queues()
        for stops, poller in self._stops.values():
            poller.close()
            stops.close()
        if self._watching:
            self._watching.close()
        self._stops, self._watching = {}, None
