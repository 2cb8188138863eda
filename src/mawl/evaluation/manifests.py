"""What a policy declares about agents, tools and prices. Without a policy, it declares nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mawl import semconv
from mawl.evaluation import price_cache
from mawl.policy.prices import cost_usd

if TYPE_CHECKING:
    from mawl.policy.directory import Directory
    from mawl.policy.schema import Policy
from mawl.traces.model import Step

_DIFFERS_BY_CALL = re.compile(r"args\.|context\.(agent|depth|tainted|injection|risk|mcp)\b")


class Manifests:
    def __init__(self, policy: Policy | None = None) -> None:
        self.policy = policy
        self._directory: Directory | None = None
        if policy is not None:
            from mawl.policy import directory

            self._directory = directory.Directory(policy)
        self._prices = policy.prices if policy else {}
        self.depth = policy.limits.depth if policy else None
        self.fan_out = policy.limits.fan_out if policy else None
        self.has_budgets = policy is not None and any(agent.budget for agent in policy.agents.values())
        self.has_effects = policy is not None and any(tool.effects for tool in policy.tools.values())
        self.has_untrusted = policy is not None and any(
            t.output == "untrusted" for t in policy.tools.values()
        )

    def __reduce__(self) -> tuple[type[Manifests], tuple[Policy | None]]:
        return Manifests, (self.policy,)  # for a cluster's workers: the directory's caches do not pickle

    def effects(self, tool: str) -> Sequence[str]:
        return (self._directory.tool(tool).effects or ()) if self._directory else ()

    def needs(self, tool: str) -> Sequence[str]:
        return self._directory.tool(tool).needs if self._directory else ()

    def untrusted(self, tool: str) -> bool:
        return self._directory is not None and self._directory.tool(tool).output == "untrusted"

    def capabilities(self, agent: str) -> Sequence[str]:
        return self._directory.agent(agent).capabilities if self._directory else ()

    def budget(self, agent: Step) -> dict[str, float]:
        """The tightest of the budgets to which all that this agent run spent was charged as one total."""
        if self.policy is None or self._directory is None:
            return {}
        from mawl.policy.windows import window

        least: dict[str, float] = {}
        for budget in self._directory.agent(agent.name).budgets:
            span = window(budget.within, budget.resets, self.policy.timezone)
            outlasted = span is not None and span.releases(agent.start / 1e9) <= agent.end / 1e9
            if not outlasted and not any(map(_DIFFERS_BY_CALL.match, budget.per_paths)):
                least |= {kind: min(most, least.get(kind, most)) for kind, most in budget.amounts.items()}
        return least

    def cost(self, call: Step) -> float | None:
        """A model call's reported cost, or else its price."""
        usage = call.usage
        if usage is None:
            return None
        if usage.cost_usd is not None:
            return usage.cost_usd
        answered_by = call.attributes.get(semconv.RESPONSE_MODEL)
        billed, when = usage.billed(), call.start / 1e9
        return cost_usd(
            call.name, call.provider, billed, self._prices, when, answered_by, price_cache.tiers_of
        )
