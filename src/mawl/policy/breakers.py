"""Circuit breakers. Unlike all else that is counted, a tool's health outlasts the run and the policy."""

from __future__ import annotations

from collections.abc import Sequence

from mawl.decisions import Check, Decision
from mawl.policy.engine import Engine, severity
from mawl.state import State, StateStore


class Breakers:
    def __init__(self, engines: Sequence[Engine], store: StateStore) -> None:
        self._engines, self._store = engines, store

    def refusal(self, tool: str, now: float) -> Decision | None:
        """A breaker stays open for its `seconds` after the last failure; one more failure opens it again."""
        refusals = []
        for engine in self._engines:
            if breaker := engine.directory.tool(tool).breaker:
                failures, last = self._store.entry(("tool", tool)).read().breaker
                if failures >= breaker.failures and now - last < breaker.seconds:
                    reason = f"{tool} keeps failing, and is resting for a while."
                    refusals.append(engine.answer("deny", Check.BREAKER, reason))
        return max(refusals, key=severity, default=None)

    def count(self, tool: str, succeeded: bool, now: float) -> None:
        def count(state: State) -> None:
            state.breaker = (0, 0.0) if succeeded else (state.breaker[0] + 1, now)

        if any(engine.directory.tool(tool).breaker for engine in self._engines):
            self._store.entry(("tool", tool)).update(count)
