"""What an agent is left with once the ceilings and budgets above it are applied, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import isfinite

from mawl.context.actors import Authority
from mawl.context.tasks import Task
from mawl.policy.engine import Engine
from mawl.policy.globs import matcher
from mawl.policy.request import Request

_WHOLE = ("tool_calls", "model_calls", "tokens")


def narrow(patterns: Iterable[str], ceiling: Sequence[str]) -> list[str]:
    """The patterns of either side that the other covers. Two globs that merely overlap are left out."""
    patterns = list(patterns)
    return list(dict.fromkeys([*filter(matcher(ceiling), patterns), *filter(matcher(patterns), ceiling)]))


def tools(engines: Sequence[Engine], authority: Authority) -> list[str]:
    """The tools that an agent's lists grant it. Rules may grant more, or take some away."""
    granted = ["*"]
    for engine in engines:
        own = engine.directory.agent(authority.chain[-1]).tools
        if own is not None or engine.policy.default == "deny":
            granted = narrow(granted, own or ())
        for _, ceiling in engine.directory.ceilings(authority):
            granted = narrow(granted, ceiling)
    return granted


def tools_withheld(engines: Sequence[Engine], authority: Authority) -> list[str]:
    """The tools in its own or its delegator's lists that it is not left with."""
    listed = [
        t for e in engines for name in authority.chain[-2:] for t in e.directory.agent(name).tools or ()
    ]
    granted = matcher(tools(engines, authority))
    return [tool for tool in dict.fromkeys(listed) if not granted(tool)]


def servers(engines: Sequence[Engine], agent: str) -> tuple[list[str], list[str]]:
    """The named MCP servers that an agent is and is not free to use."""
    names = dict.fromkeys(name for engine in engines for name in engine.policy.mcp_servers)
    lists = [own for engine in engines if (own := engine.directory.agent(agent).mcp_servers) is not None]
    granted = [name for name in names if all(matcher(own)(name) for own in lists)]
    return granted, [name for name in names if name not in granted]


def budget_left(engines: Sequence[Engine], task: Task, now: float) -> dict[str, float]:
    """Of each kind of budget over an agent, what the tightest had left when it was last read."""
    actor = task.actor
    request = Request("delegate", actor.name, actor, {}, None, now, task.scope)
    left = actor.run.allowance_left(request.at)
    for budget in (
        b for engine in engines for owner in actor.authority.owners for b in engine.budgets(owner)
    ):
        places = budget.places(request)
        for key, limit in budget.limits.items():
            rest = float(limit) - float(budget.spent(request, places, key)) if places else 0
            left[key] = min(left.get(key, rest), rest)
    return {key: max(int(n) if key in _WHOLE and isfinite(n) else round(n, 6), 0) for key, n in left.items()}
