"""The dimensions that look at each delegation: who got it, what it was, and what came with it."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING

from mawl import semconv
from mawl.decisions import Check
from mawl.evaluation.advice import remedy
from mawl.evaluation.evidence import Evidence, Faults
from mawl.evaluation.integration import latest_model_call
from mawl.evaluation.passed_context import passed_size
from mawl.evaluation.results import Dimension
from mawl.evaluation.rules.repetition import task_key
from mawl.evaluation.thresholds import BARE_REPLY, DEFAULT_FAN_OUT
from mawl.evaluation.words import listed, plural, size, text_of

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Step

_ONLY_PROTOCOL = Dimension(None, "Every delegation was a protocol's question, which no agent chose to ask.")
_ENVELOPE = 120  # bytes; the most that an empty message takes
_FEW_CALLS = 10  # an agent run with more has done something of its own
_NO_GRANT = (Check.NO_GRANT, Check.SERVER, Check.CEILING)


def _no_delegation(evidence: Evidence) -> Dimension:
    hint = "" if evidence.recorded_by_mawl else " If one did, record the app with `mawl run`."
    return Dimension(None, f"No agent delegated.{hint}")


def _no_delegate(evidence: Evidence) -> Dimension:
    return Dimension(None, f"No delegate's own spans are in the trace.{remedy(evidence)}")


def _no_tasks(evidence: Evidence) -> Dimension:
    return Dimension(None, f"The spans do not show what was delegated.{remedy(evidence, content=True)}")


def _share(misses: dict[Delegation, str], judged: int, noun: str, when_none: str) -> Dimension:
    """The share of the judged delegations that had nothing wrong."""
    if not misses:
        return _faultless(judged, noun, when_none)
    reasons = ", ".join(f"{count} {reason}" for reason, count in Counter(misses.values()).most_common())
    return Dimension(round(100 * (1 - len(misses) / judged), 1), f"Of {plural(judged, noun)}, {reasons}.")


@lru_cache(maxsize=256)
def _faultless(judged: int, noun: str, said: str) -> Dimension:
    return Dimension(100.0, f"{plural(judged, noun)}; {said}.")


def _links_in(faults: Faults, rule: str, *, wasted: bool = False) -> list[Delegation]:
    steps = [step for fault in faults.get(rule, ()) for step in (fault.wasted if wasted else fault.steps)]
    return [step.delegation for step in steps if step.delegation is not None]


def agent_selection(evidence: Evidence, faults: Faults) -> Dimension:
    links = evidence.run.delegations
    expected = evidence.expected_agents
    absent = expected.difference(agent.name for agent in evidence.agents) if expected else expected
    judged = len([link for link in links if link.child is not None or link.refused])
    if not judged and not absent:
        return _no_delegate(evidence) if links else _no_delegation(evidence)
    misses = _poor_choices(evidence)
    if faults:
        misses.update(dict.fromkeys(_links_in(faults, "agent-capability"), "lacked a capability"))
        looped = _links_in(faults, "delegation-loop") + _links_in(faults, "delegation-loop", wasted=True)
        misses.update(dict.fromkeys(looped, "went round in a loop"))
    if not absent:
        return _share(misses, judged, "delegation", "none was refused, bounced back or passed along")
    score = round(100 * (judged - len(misses)) / (judged + len(absent)), 1)
    others = f" {_share(misses, judged, 'delegation', '').evidence}" if misses else ""
    return Dimension(score, f"Expected, and never ran: {listed(absent)}.{others}")


def _poor_choices(evidence: Evidence) -> dict[Delegation, str]:
    misses = {}
    expected = evidence.expected_agents
    failed_tasks: dict[str | None, Delegation] = {}
    for link in evidence.run.delegations:
        if link.refused:
            misses[link] = "refused"
        if link.child is None or link.refused:
            continue
        if expected and link.target not in expected:
            misses[link] = "went to an agent that was not expected"
        given = link.caller.delegation if link.caller is not None else None
        if given is not None and (reason := _passed_along(given, link, evidence)):
            misses[given] = reason
        if failed_tasks and (first := failed_tasks.get(task_key(link))) and first.target != link.target:
            misses[first] = "failed and went to another agent"
        if link.child.outcome == "failed" and (key := task_key(link)) is not None:
            failed_tasks[key] = link
    for denial in evidence.denials:
        agent = denial.step.agent
        if denial.rule in _NO_GRANT and denial.step.delegation is None and agent and agent.delegation:
            misses[agent.delegation] = "went to an agent without a tool that it asked for"
    return misses


def _passed_along(given: Delegation, onward: Delegation, evidence: Evidence) -> str | None:
    """Whether the agent that was `given` a task only passed it on."""
    if onward.mode == "return_to_caller":
        key = task_key(given)
        if key is None or key != task_key(onward):
            return None
    elif onward.target != given.source:
        return None
    calls = evidence.calls.get(given.child, [])
    if len(calls) > _FEW_CALLS or any(call.kind == "tool" and call.delegation is None for call in calls):
        return None
    if onward.mode == "return_to_caller":
        return "passed along unchanged"
    # An agent with no tools may have done its work in words, so a bounce needs tools that went unused.
    models = [call for call in calls if call.kind == "model"]
    had_tools = any(call.offered and len(call.offered) > 1 for call in models)
    brief = all(call.usage and (call.usage.output_tokens or 0) <= BARE_REPLY for call in models)
    return "bounced back" if had_tools and brief else None


def task_decomposition(evidence: Evidence, faults: Faults) -> Dimension:
    links = evidence.run.delegations
    if not links:
        return _no_delegation(evidence)
    limit = evidence.thresholds.fan_out or evidence.manifests.fan_out or DEFAULT_FAN_OUT
    misses = {}
    judged = set()
    started: dict[tuple[Step | None, str], int] = {}
    done: dict[Step | None, set[tuple[str, str, str | None]]] = {}
    for link in links:
        if link.refused or link.in_protocol:
            continue
        if task_key(link) is not None or evidence.distinct_calls(link.child):
            judged.add(link)
        if len(links) > limit and link.caller is not None:
            # A layout's next round asks the same team again, and is no wider for that.
            wave = link.caller, str(link.child and link.child.attributes.get(semconv.WORKFLOW_ROUND))
            started[wave] = started.get(wave, 0) + 1
            if started[wave] > limit:
                misses[link] = f"went past a fan-out of {limit}"
        if evidence.has_equal_calls and link.child is not None and link.child.outcome == "ok":
            own, siblings = evidence.distinct_calls(link.child), done.setdefault(link.caller, set())
            if 2 * len(own & siblings) > len(own):
                misses[link] = "redid a sibling's work"
            siblings |= own
    if faults:
        misses.update(dict.fromkeys(_links_in(faults, "delegation-loop"), "already under way"))
        misses.update(dict.fromkeys(_links_in(faults, "duplicate-task", wasted=True), "already done"))
    judged.update(misses)
    if not judged:
        return _ONLY_PROTOCOL if all(link.in_protocol for link in links) else _no_tasks(evidence)
    return _share(misses, len(judged), "task", "none repeated or overlapped another")


def context_quality(evidence: Evidence, faults: Faults) -> Dimension:
    links = evidence.run.delegations
    if not links:
        return _no_delegation(evidence)
    misses = {}
    judged = 0
    held: dict[Step, dict[tuple[str, str | None, str | None], int]] = {}
    for link in links:
        child = link.child
        if child is None or link.refused:
            continue
        empty = _is_empty(link, child)
        judged += empty is not None or bool(evidence.distinct_calls(child))
        if empty:
            misses[link] = "gave the delegate nothing to go on"
        elif evidence.has_equal_calls and link.caller is not None:
            if link.caller not in held:
                held[link.caller] = _first_reads(link.caller, evidence)
            if any(
                held[link.caller].get(call, inf) <= child.start for call in evidence.distinct_calls(child)
            ):
                misses[link] = "left the delegate to fetch what its caller held"
    if not judged:
        return _no_tasks(evidence)
    return _share(misses, judged, "delegation", "none was empty, or left its delegate to fetch again")


def _is_empty(link: Delegation, child: Step) -> bool | None:
    if link.mode == "pass_control":
        return None  # the conversation goes with it
    empty = None
    for step in (child,) if link.via is None else (child, link.via):
        size = step.input_size
        if size is not None and size > _ENVELOPE:
            return False
        if step.input is not None:
            empty = not text_of(step.input).strip()
        elif size is not None:
            empty = size <= len('""')
        if empty is False:
            break
    return empty


def _first_reads(agent: Step, evidence: Evidence) -> dict[tuple[str, str | None, str | None], int]:
    """When an agent run first had the result of each of its reads."""
    reads = [tool for tool in evidence.own_tools(agent) if not evidence.has_side_effects(tool)]
    return {(tool.name, tool.input_key, tool.output_key): tool.end for tool in reversed(reads)}


def context_minimization(evidence: Evidence, faults: Faults) -> Dimension:
    if leaks := faults.get("context-leak"):
        return Dimension(0.0, f"{plural(sum(leak.count for leak in leaks), 'call')} carried protected data.")
    links = evidence.run.delegations
    if not links:
        return _no_delegation(evidence)
    free = evidence.thresholds.context_bytes
    scores = []
    largest = 0
    for link in links:
        passed = passed_size(link)
        if passed is None:
            continue
        if passed <= free:
            scores.append(1.0)
        elif (held := _held_size(link, evidence)) is not None:
            scores.append(max(0.5, min(1.0, max(free, held / 2) / passed)))
        else:
            continue
        largest = max(largest, passed)
    if not scores:
        return Dimension(
            None, f"The spans do not show how much was passed on.{remedy(evidence, content=True)}"
        )
    heavy = len(scores) - scores.count(1.0)
    verdict = f"{heavy} passed on over half of what the caller held" if heavy else "none was excessive"
    return Dimension(
        round(100 * sum(scores) / len(scores), 1),
        f"{plural(len(scores), 'delegation')} of up to {size(largest)}; {verdict}.",
    )


def _held_size(link: Delegation, evidence: Evidence) -> int | None:
    """The input of the caller's latest model call: all that it knew when it delegated."""
    asked = link.via or link.child
    model = asked and latest_model_call(evidence.calls.get(link.caller, []), asked.start)
    return model.input_size if model else None
