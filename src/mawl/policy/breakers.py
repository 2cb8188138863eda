"""Circuit breakers. A tool's health is the same for every run and tenant, and outlasts the policy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from mawl.context.charges import DAY
from mawl.decisions import Check, Decision
from mawl.policy.engine import Engine
from mawl.policy.schema import Breaker
from mawl.state import StateError, StateStore, Subject, Transaction


class Breakers:
    """Those of one tool."""

    def __init__(self, tool: str, engines: Sequence[Engine]) -> None:
        self._tool, self._subject = tool, Subject.of(None, "tool", tool)
        self.specs: list[tuple[Engine, Breaker]] = [
            (engine, breaker) for engine in engines if (breaker := engine.directory.tool(tool).breaker)
        ]

    def refusals(self, store: StateStore, now: float) -> Iterator[Decision]:
        """A breaker stays open for its `seconds` after the last failure; one more failure opens it again."""
        try:
            failures, last = store.transact(lambda transaction: transaction.read(self._subject).breaker)
        except StateError as error:
            yield from (engine.unavailable(error) for engine, _ in self.specs)
            return
        for engine, breaker in self.specs:
            if failures >= breaker.failures and now - last < breaker.seconds:
                reason = f"{self._tool} keeps failing, and is resting for a while."
                yield engine.answer("deny", Check.BREAKER, reason)

    def count(self, store: StateStore, succeeded: bool, now: float) -> Future[None]:
        def count(transaction: Transaction) -> None:
            failures, _ = transaction.read(self._subject).breaker
            if failures or not succeeded:
                state = transaction.edit(self._subject, DAY + max(spec.seconds for _, spec in self.specs))
                state.breaker = (0, 0.0) if succeeded else (failures + 1, now)

        return store.write(count, restricts=False)
