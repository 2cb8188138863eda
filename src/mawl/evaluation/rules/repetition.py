"""Rules about work that is done more than once."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from mawl.evaluation.evidence import Evidence, Fault, caller_of
from mawl.evaluation.words import times

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Step


def repeated_side_effect(evidence: Evidence) -> Iterator[Fault]:
    if not evidence.declares_effects:
        return
    groups: dict[tuple[str, str, int], list[Step]] = {}
    writes = 0
    for tool in evidence.tools:
        if not evidence.succeeded(tool) or not evidence.has_side_effects(tool):
            continue
        effects = evidence.effects(tool)
        changes = "write" in effects or "external" in effects
        if tool.input_key is not None:
            # Running the same command again after a change, as with tests, is no repeat.
            groups.setdefault((tool.name, tool.input_key, 0 if changes else writes), []).append(tool)
        writes += changes
    for calls in groups.values():
        if len(calls) > 1:
            tool = calls[-1]
            message = (
                f"{tool.name} has side effects ({', '.join(evidence.effects(tool))}) "
                f"and succeeded {times(len(calls))} with the same arguments."
            )
            yield Fault(message, calls, caller_of(tool), len(calls), wasted=calls[1:])


def repeated_tool_call(evidence: Evidence) -> Iterator[Fault]:
    threshold = evidence.thresholds.repeats
    if not evidence.has_equal_calls:
        return
    for agent in evidence.calls:
        tools = evidence.own_tools(agent)
        groups: dict[tuple[str, str], list[Step]] = {}
        for tool in tools:
            if tool.input_key is not None and tool.output_key is not None:
                groups.setdefault((tool.name, tool.input_key), []).append(tool)
        if all(len(calls) < threshold for calls in groups.values()):
            continue
        polls = [calls for calls in groups.values() if len({call.output_key for call in calls}) > 1]
        # Looking again makes sense once something may have changed, and so does waiting between polls.
        changes = sorted(
            [tool.start for tool in tools if evidence.has_side_effects(tool)]
            + [call.start for calls in polls for call in calls]
        )
        for calls in groups.values():
            if len(calls) < threshold or evidence.has_side_effects(calls[0]):
                continue
            if len({call.output_key for call in calls}) == 1:
                yield from _repeats(calls, changes, threshold)


def _repeats(calls: list[Step], changes: list[int], threshold: int) -> Iterator[Fault]:
    stretches: dict[int, list[Step]] = {}
    for call in calls:
        stretches.setdefault(bisect_left(changes, call.start), []).append(call)
    for equal in stretches.values():
        if len(equal) >= threshold:
            agent = caller_of(equal[0])
            message = (
                f"{agent} called {equal[0].name} {times(len(equal))} with the same arguments "
                "and got the same result each time."
            )
            yield Fault(message, equal, agent, len(equal), wasted=equal[1:])


def task_key(link: Delegation) -> str | None:
    """Equal keys mean equal tasks. A hand-off tool's arguments are not the task: the conversation is."""
    if link.via is not None and link.via.input_key is not None and link.mode == "return_to_caller":
        return link.via.input_key
    return link.child.input_key if link.child is not None else None


def duplicate_task(evidence: Evidence) -> Iterator[Fault]:
    links = evidence.run.delegations
    if len({link.target for link in links}) == len(links):
        return
    groups: dict[tuple[str, str], list[Delegation]] = {}
    news = [
        tool.start for tool in evidence.tools if evidence.succeeded(tool) and evidence.has_side_effects(tool)
    ]
    started = Counter(link.via for link in links)
    for link in links:
        if link.refused or not (steps := _steps(link)) or not all(map(evidence.succeeded, steps)):
            continue
        if link.in_protocol:
            key = None
        elif link.child is not None and started[link.via] > 1:  # the tool's arguments are no one agent's task
            key = link.child.input_key
        else:
            key = task_key(link)
        if key is None or (link.target, key) not in groups:
            news.append(steps[0].start)
        if key is not None:
            groups.setdefault((link.target, key), []).append(link)
    news.sort()
    for group in groups.values():
        again = [new for old, new in pairwise(group) if _adds_nothing(old, new, news, evidence)]
        if again:
            steps = [link.child or _steps(link)[0] for link in (group[0], *again)]
            message = f"{again[0].source} gave {again[0].target} a task that it had already done"
            message += f", {times(len(again))} over." if len(again) > 1 else "."
            wasted = [step for link in again for step in _steps(link)]
            yield Fault(message, steps, again[0].source, len(again), wasted)


def _steps(link: Delegation) -> list[Step]:
    return [step for step in (link.via, link.child) if step is not None]


def _adds_nothing(old: Delegation, new: Delegation, news: list[int], evidence: Evidence) -> bool:
    before, after = _steps(old)[-1], _steps(new)[-1]
    if after.start < before.end:
        return False  # at the same time: several samples, taken on purpose
    if _same_answer(old, new):
        return True
    first, second = evidence.distinct_calls(old.child), evidence.distinct_calls(new.child)
    if second and all(result is not None for _, _, result in second):
        if second <= first:
            return True
        if {call[:2] for call in second} <= {call[:2] for call in first}:
            return False  # the same questions had new answers: polling
    # "Review the draft" is a new task once other work has come between.
    nothing_between = bisect_left(news, before.end) >= bisect_right(news, after.start)
    return nothing_between and new.mode == "return_to_caller"


def _same_answer(old: Delegation, new: Delegation) -> bool:
    # A hand-off tool's result only acknowledges it.
    by_tool = new.mode == "return_to_caller" and old.via is not new.via
    pairs = [(old.child, new.child), *([(old.via, new.via)] if by_tool else [])]
    return any(a and b and a.output_key is not None and a.output_key == b.output_key for a, b in pairs)
