"""What a policy declares about agents, tools and prices. Without a policy, it declares nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mawl.policy.prices import cost_usd

if TYPE_CHECKING:
    from mawl.policy.directory import Directory
    from mawl.policy.schema import Policy
from mawl.traces.model import Step


class Manifests:
    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = policy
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
        return Manifests, (self._policy,)  # for a cluster's workers: the directory's caches do not pickle

    def effects(self, tool: str) -> Sequence[str]:
        return (self._directory.tool(tool).effects or ()) if self._directory else ()

    def needs(self, tool: str) -> Sequence[str]:
        return self._directory.tool(tool).needs if self._directory else ()

    def untrusted(self, tool: str) -> bool:
        return self._directory is not None and self._directory.tool(tool).output == "untrusted"

    def capabilities(self, agent: str) -> Sequence[str]:
        return self._directory.agent(agent).capabilities if self._directory else ()

    def budget(self, agent: str) -> dict[str, float]:
        budget = self._directory.agent(agent).budget if self._directory else None
        return budget.model_dump(exclude_none=True) if budget else {}

    def cost(self, call: Step) -> float | None:
        """A model call's reported cost, or else its price."""
        usage = call.usage
        if usage is None:
            return None
        if usage.cost_usd is not None:
            return usage.cost_usd
        return cost_usd(call.name, call.provider, usage.billed(), self._prices, call.start / 1e9)
