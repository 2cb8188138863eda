"""What `mawl.instrument()` has set up."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mawl._internal.poller import Poller
from mawl.approvals import Approver
from mawl.approvals.queue import ApprovalQueue
from mawl.content import Capture
from mawl.content.deltas import Recent
from mawl.export import Telemetry
from mawl.state import StateStore

if TYPE_CHECKING:  # an app with no policy never pays for pydantic
    from mawl.policy.enforcer import Enforcer
    from mawl.policy.engine import Engine


@dataclass(frozen=True, slots=True)
class Setup:
    """Replaced whole, never changed, so that each call sees one consistent set."""

    telemetry: Telemetry
    capture: Capture
    enforcer: Enforcer | None
    approver: Approver | ApprovalQueue | None
    secrets: Callable[[str], str | None]
    store: StateStore
    pollers: Sequence[Poller] = ()  # those that look for stops, and for changes to the policy
    plans: dict[object, Any] = field(default_factory=dict)  # what has been worked out under these settings
    recent_values: Recent[Any] = field(default_factory=Recent)  # see `abridging.py`

    @property
    def engines(self) -> list[Engine]:
        return self.enforcer.engines if self.enforcer else []

    def is_behind(self) -> bool:
        """Whether a stop or a new policy may have been missed, as after a fork or in a frozen handler."""
        for poller in self.pollers:  # noqa: SIM110 - every call asks, and `any` would cost twice as much
            if poller.fresh_until < time.time():
                return True
        return False

    def catch_up(self) -> Setup | None:
        """Returns the settings that are then in force."""
        for poller in self.pollers:
            if poller.fresh_until < time.time():
                poller.catch_up()
        return setup

    def withholds(self, agent: str, item: str) -> bool:
        """Whether a protected item is kept from an agent that does not own it."""
        return self.enforcer is None or self.enforcer.withholds(agent, item)


setup: Setup | None = None  # None while mawl is off
reimporting: ContextVar[bool] = ContextVar("mawl.reimporting", default=False)  # see `durable.reimporting`


def enforcing() -> bool:
    """Whether a policy is in force that refuses calls."""
    return bool(setup and setup.enforcer and setup.enforcer.enforcing)
