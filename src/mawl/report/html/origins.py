"""The way from a tool's result to each call that a rule stopped for using a value from it."""

from __future__ import annotations

from typing import NamedTuple

from mawl import semconv as sc
from mawl.evaluation.recorded import caller_of, names
from mawl.traces.model import Run, Step

_MOST = 20


class Route(NamedTuple):
    source: Step | None  # None if the result is in another run
    tool: str
    agents: list[str]  # from the one that read it to the one that made the call
    argument: str
    call: Step


def routes_of(run: Run) -> tuple[list[Route], int]:
    """Those of the first such calls, and the number of the rest."""
    stopped = [step for step in run.steps if sc.PROVENANCE_TOOLS in step.attributes]
    traced = stopped[:_MOST]
    by_span = (
        {span: step for step in run.steps for span in (step.span_id, *step.other_spans)} if traced else {}
    )
    keys = sc.PROVENANCE_ARGUMENTS, sc.PROVENANCE_TOOLS, sc.PROVENANCE_SPANS
    routes = [
        Route(source := by_span.get(span), tool, _between(source, step), argument, step)
        for step in traced
        for argument, tool, span in zip(*(names(step, key) for key in keys), strict=False)
        if tool
    ]
    return routes, len(stopped) - len(traced)


def _between(source: Step | None, call: Step) -> list[str]:
    """Up from the one to the agent that both are under, and down to the other."""
    up, down = _agents_above(source), _agents_above(call)
    shared = next((agent for agent in up if agent in down), None)
    way = [*up[: up.index(shared)], *down[down.index(shared) :: -1]] if shared else [*up[:1], *down[:1]]
    return [agent.name for agent in way] or [caller_of(call)]


def _agents_above(step: Step | None) -> list[Step]:
    found: list[Step] = []
    agent = step and step.agent
    while agent and agent not in found:
        found.append(agent)
        agent = agent.delegation.caller if agent.delegation else None
    return found
