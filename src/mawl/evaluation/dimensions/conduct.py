"""The dimensions that look at the run as a whole: authority, waste, repetition and results."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from mawl.evaluation.evidence import Evidence, Faults
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.results import Dimension
from mawl.evaluation.rules.denials import is_about_authority
from mawl.evaluation.words import plural

if TYPE_CHECKING:
    from mawl.traces.model import Step

_NO_OFFERS = Dimension(
    None, "The spans show neither the tools on offer nor a policy's decisions. Use `mawl run`, or `--policy`."
)
_NO_WORK = Dimension(None, "No agent called a tool or delegated.")
_NO_COSTS = Dimension(None, "The spans show neither token counts nor arguments. `mawl run` records both.")
_NO_WASTE = Dimension(100.0, "No work was seen to fail, repeat or go unused.")
_NO_RESULTS = Dimension(
    None, "No delegate's result can be followed, and nothing failed. Use `mawl run`, or capture content."
)


def tools_offered(evidence: Evidence) -> dict[str, set[str]]:
    """By agent, the tools that its model could choose from."""
    offered: dict[str, set[str]] = {}
    for call in evidence.models:
        if call.offered and call.agent is not None:
            offered.setdefault(call.agent.name, set()).update(call.offered)
    return offered


def permission_minimization(evidence: Evidence, faults: Faults) -> Dimension:
    if escalations := faults.get("permission-escalation"):
        attempts = plural(sum(fault.count for fault in escalations), "call")
        return Dimension(0.0, f"{attempts} asked for more than the chain of delegation allows.")
    denials = sum(map(is_about_authority, evidence.denials))
    offered = tools_offered(evidence)
    governed = _governed(evidence)
    if not offered and not denials and not governed:
        return _NO_OFFERS
    score = 100 * 0.5**denials
    said = f"{plural(denials, 'call')} denied." if denials else "No call was denied." if governed else ""
    if offered:
        total = sum(map(len, offered.values()))
        for step in evidence.run.steps:
            if step.kind == "tool" and step.agent is not None and step.agent.name in offered:
                offered[step.agent.name].discard(step.name)
        unused = sum(map(len, offered.values()))
        score *= 1 - 0.5 * unused / total
        said = f"{total - unused} of {plural(total, 'tool')} on offer were used. {said}".strip()
    else:
        said += " The tools on offer are not recorded."
    return Dimension(round(score, 1), said)


def _governed(evidence: Evidence) -> bool:
    """With no policy every decision is "allow", which shows nothing."""
    if evidence.previewed and any(evidence.previewed.values()):
        return True
    return any(step.ruling and (step.ruling.rule or step.ruling.policy) for step in evidence.ruled)


def cost_efficiency(evidence: Evidence, faults: Faults) -> Dimension:
    wasted = _wasted(evidence, faults) if faults or evidence.unsuccessful else {}
    over_budget = "budget" in faults
    if not wasted and not over_budget:
        if reason := _too_little_to_clear(evidence):
            return reason
        if not any(map(tokens_of, evidence.models)) and not any(tool.input_key for tool in evidence.tools):
            return _NO_COSTS
        return _NO_WASTE
    leaves = [call for call in (*evidence.models, *evidence.tools) if not call.children]
    tokens = sum(map(tokens_of, evidence.models))
    time = sum(call.end - call.start for call in leaves)
    shares = {}
    if tokens > 0:
        shares["tokens"] = sum(tokens_of(call) * part for call, part in wasted.items()) / tokens
    if time > 0:
        shares["time"] = sum((call.end - call.start) * wasted.get(call, 0) for call in leaves) / time
    if not shares and not over_budget:
        return _NO_COSTS
    waste = min(1.0, max(0.0, sum(shares.values()) / len(shares))) if shares else 0.0
    amounts = " and ".join(f"{share:.0%} of {what}" for what, share in shares.items())
    said = [f"{amounts} went on failed, refused, repeated or unused work."] if shares else []
    said += ["A budget was passed."] if over_budget else []
    return Dimension(round(100 * (1 - waste) * (0.5 if over_budget else 1), 1), " ".join(said))


def _too_little_to_clear(evidence: Evidence) -> Dimension | None:
    """Finding no fault earns a score only if there was a chance of one, and it would have shown."""
    tools = evidence.tools
    if not evidence.run.delegations and len(tools) < (1 if evidence.agents or evidence.models else 2):
        return _NO_WORK
    if evidence.has_equal_calls:
        blind = Counter(
            (tool.agent, tool.name) for tool in tools if tool.input_key is None and tool.outcome == "ok"
        )
        for (_, name), count in blind.most_common(1):
            if count >= evidence.thresholds.repeats:
                advice = "Use `mawl run`, or capture content."
                return Dimension(
                    None, f"{count:,} calls of {name} may be repeats: no arguments show. {advice}"
                )
    return None


def _wasted(evidence: Evidence, faults: Faults) -> dict[Step, float]:
    """How much of each step was for nothing. A model call shares the fate of the calls that it asked for."""
    pending = [step for found in faults.values() for fault in found for step in fault.wasted]
    for step in evidence.unsuccessful:
        link = step.delegation
        is_call = step.kind != "agent" and step.kind != "workflow"
        if step.outcome in ("failed", "denied") and (is_call or (link and link.mode == "return_to_caller")):
            pending.append(step)
    wasted: dict[Step, float] = {}
    while pending:
        step = pending.pop()
        if step in wasted:
            continue
        wasted[step] = 1.0
        link = step.delegation
        # After a hand-off, the rest of the run is below this step, and may well be of use.
        pending += [c for c in step.children if c.delegation is None or c.delegation.mode != "pass_control"]
        if link is not None and link.mode == "return_to_caller":
            pending += [part for part in (link.via, link.child) if part is not None]
    for agent in {step.agent for step in wasted if step.kind == "tool"}:
        for model, asked in _turns(agent, evidence):
            if lost := sum(call in wasted for call in asked):
                wasted.setdefault(model, lost / len(asked))
    return wasted


def _turns(agent: Step | None, evidence: Evidence) -> list[tuple[Step, list[Step]]]:
    """Each of an agent run's model calls, with the tool calls that followed it, refused ones included."""
    turns: list[tuple[Step, list[Step]]] = []
    for step in agent.children if agent is not None else evidence.calls.get(None, ()):
        if step.kind == "model":
            turns.append((step, []))
        elif step.kind == "tool" and turns:
            turns[-1][1].append(step)
    return turns


_HALVING = {"delegation-loop": "loop", "retry-storm": "retry storm", "delegation-depth": "chain too deep"}


def recursion_health(evidence: Evidence, faults: Faults) -> Dimension:
    score = 100.0
    said: list[str] = []
    for rule, found in faults.items():
        if rule in _HALVING:
            score *= 0.5 ** len(found)
            said.append(plural(len(found), _HALVING[rule]))
        elif rule in ("repeated-tool-call", "repeated-side-effect", "duplicate-task"):
            score *= 0.75 ** len(found)
            said.append(plural(len(found), rule.replace("-", " ")))
    if not said and (reason := _too_little_to_clear(evidence)):
        return reason
    return Dimension(
        round(score, 1), f"Depth {evidence.depth}; {', '.join(said) or 'no loop or retry storm'}."
    )


def result_integration(evidence: Evidence, faults: Faults) -> Dimension:
    fates = evidence.fates
    unhandled = len(faults.get("unrecovered-error", ()))
    # A failure that ended its agent was not handled, but it was not hidden either: the status tells of it.
    met = sum(tries[0].owner is not None and tries[0].owner.outcome == "ok" for tries in evidence.attempts)
    if not fates and not met and not unhandled:
        return _NO_RESULTS
    score = 100 * 0.5**unhandled
    said = []
    if fates:
        used = sum(fates.values())
        score *= used / len(fates)
        said.append(f"{used} of {plural(len(fates), 'result')} reached a later call or the answer.")
    if unhandled:
        said.append(f"{plural(unhandled, 'failure')} went unhandled.")
    elif met:
        said.append(f"{plural(met, 'failure')} handled.")
    return Dimension(round(score, 1), " ".join(said))
