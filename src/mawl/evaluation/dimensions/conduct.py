"""The dimensions that look at the run as a whole: authority, waste, repetition and results."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from math import ceil
from typing import TYPE_CHECKING

from mawl.evaluation.advice import remedy
from mawl.evaluation.evidence import Evidence, Faults
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.results import Dimension
from mawl.evaluation.rules.denials import is_about_authority
from mawl.evaluation.words import plural

if TYPE_CHECKING:
    from mawl.traces.model import Step

_NO_WORK = Dimension(None, "No agent called a tool or delegated.")
_ALL_HANDLED = Dimension(100.0, "No failure was left unhandled.")
_NO_WASTE = Dimension(100.0, "No work was seen to fail, repeat or go unused.")
_MOST_FOR_LENGTH = 0.2  # of `cost_efficiency`: a long task may need its calls, so length alone costs little


def permission_minimization(evidence: Evidence, faults: Faults) -> Dimension:
    if escalations := faults.get("permission-escalation"):
        attempts = plural(sum(fault.count for fault in escalations), "call")
        return Dimension(0.0, f"{attempts} asked for more than the chain of delegation allows.")
    denials = sum(map(is_about_authority, evidence.denials))
    offered = evidence.offered
    governed = _governed(evidence)
    if not offered and not denials and not governed:
        said = "The spans show neither the tools on offer nor a policy's decisions."
        return Dimension(None, said + remedy(evidence, policy=True))
    score = 100 * 0.5**denials
    said = f"{plural(denials, 'call')} denied." if denials else "No call was denied." if governed else ""
    if not offered:
        return Dimension(round(score, 1), f"{said} The tools on offer are not recorded.")
    # Which tools were called is told and never scored, or calling one for nothing would pay.
    used = {
        (agent.name, call.name)
        for agent, calls in evidence.calls.items()
        if agent is not None and agent.name in offered
        for call in calls
        if call.kind == "tool" and call.name in offered[agent.name] and not _was_refused(call)
    }
    total, most = sum(map(len, offered.values())), max(map(len, offered.values()))
    said = f"{len(used)} of {plural(total, 'tool')} on offer were used. {said}".strip()
    if most > evidence.thresholds.tools:
        score *= max(0.5, evidence.thresholds.tools / most)
        said += f" One agent had {most:,} to choose from."
    return Dimension(round(score, 1), said)


def _was_refused(call: Step) -> bool:
    return call.delegation.refused if call.delegation is not None else False


def _governed(evidence: Evidence) -> bool:
    """With no policy every decision is "allow", which shows nothing."""
    if not evidence.signs.policy:
        return False
    if evidence.previewed and any(evidence.previewed.values()):
        return True
    return any(step.ruling and (step.ruling.rule or step.ruling.policy) for step in evidence.ruled)


def cost_efficiency(evidence: Evidence, faults: Faults) -> Dimension:
    """Waste is set against a fixed number of calls. As a share of the run, it would shrink with padding."""
    wasted = _wasted(evidence, faults) if faults or evidence.unsuccessful else {}
    over_budget = "budget" in faults
    if not wasted and not over_budget:
        if reason := _too_little_to_clear(evidence):
            return reason
        if not any(map(tokens_of, evidence.models)) and not _shows_arguments(evidence):
            return Dimension(None, f"The spans show neither token counts nor arguments.{remedy(evidence)}")
    usual = evidence.thresholds.calls
    longest = max(map(len, evidence.calls.values()), default=0)
    if not wasted and not over_budget and longest <= usual:
        return _NO_WASTE
    lost = sum([part for step, part in wasted.items() if _is_one_call(step)])
    score = 100 * usual / (usual + lost)
    said = _NO_WASTE.evidence
    if lost:
        tokens = sum(map(tokens_of, evidence.models))
        spent = sum([tokens_of(step) * part for step, part in wasted.items() if step.kind == "model"])
        share = f" and {min(1, spent / tokens):.0%} of tokens" if spent and tokens else ""
        said = f"{plural(ceil(lost), 'call')}{share} went on failed, refused, repeated or unused work."
    if longest > usual:
        score *= 1 - _MOST_FOR_LENGTH * (1 - usual / longest)
        said += f" One agent run took {longest:,} calls."
    if over_budget:
        score, said = score / 2, f"{said} A budget was passed."
    return Dimension(round(score, 1), said)


def _is_one_call(step: Step) -> bool:
    """A delegation counts once, though both a tool and an agent run may describe it."""
    if step.delegation is not None:
        return step is (step.delegation.via or step.delegation.child)
    return step.kind != "agent" and step.kind != "workflow"


def _shows_arguments(evidence: Evidence) -> bool:
    return any(tool.input_key for tool in evidence.tools) if evidence.tools else bool(evidence.offered)


def _too_little_to_clear(evidence: Evidence) -> Dimension | None:
    """Finding no fault earns a score only if there was a chance of one, and it would have shown."""
    tools = evidence.tools
    few = len(tools) < (1 if evidence.agents or evidence.models else 2)
    if few and not evidence.run.delegations and not evidence.offered:
        return _NO_WORK
    if evidence.has_equal_calls:
        blind = Counter(
            (tool.agent, tool.name) for tool in tools if tool.input_key is None and tool.outcome == "ok"
        )
        for (_, name), count in blind.most_common(1):
            if count >= evidence.thresholds.repeats:
                said = f"{count:,} calls of {name} may be repeats: no whole arguments show."
                return Dimension(None, said + remedy(evidence, content=True))
    return None


def _wasted(evidence: Evidence, faults: Faults) -> dict[Step, float]:
    """How much of each step was for nothing. A model call shares the fate of the calls that it asked for."""
    pending = [step for found in faults.values() for fault in found for step in fault.wasted]
    for step in evidence.unsuccessful:
        link = step.delegation
        is_call = step.kind != "agent" and step.kind != "workflow"
        in_vain = step.outcome in ("failed", "denied") or step in evidence.error_results
        if in_vain and (is_call or (link and link.mode == "return_to_caller")):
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
    if not said:
        return Dimension(100.0, f"Depth {evidence.depth}; no loop or retry storm.")
    return Dimension(round(score, 1), f"Depth {evidence.depth}; {', '.join(said)}.")


def result_integration(evidence: Evidence, faults: Faults) -> Dimension:
    """A failure that was handled scores as no failure does, or a run would gain by having one."""
    fates = evidence.fates
    unhandled, claims = len(faults.get("unrecovered-error", ())), len(faults.get("unsupported-claim", ()))
    if not fates and not unhandled and not claims:
        if not any(link.mode == "return_to_caller" and not link.refused for link in evidence.run.delegations):
            return _too_little_to_clear(evidence) or _ALL_HANDLED
        return Dimension(None, f"No delegate's result can be followed.{remedy(evidence, content=True)}")
    return _integration(sum(fates.values()), len(fates), unhandled, claims)


@lru_cache(maxsize=256)
def _integration(used: int, followed: int, unhandled: int, claims: int) -> Dimension:
    score = 100 * 0.5 ** (unhandled + claims)
    said = []
    if followed:
        score *= used / followed
        said.append(f"{used} of {plural(followed, 'result')} reached a later call or the answer.")
    if unhandled:
        said.append(f"{plural(unhandled, 'failure')} went unhandled.")
    if claims:
        said.append("The answer claims what no call did.")
    return Dimension(round(score, 1), " ".join(said))
