"""Rules about how work moves between agents."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from mawl.evaluation.completeness import lost_from
from mawl.evaluation.evidence import Evidence, Fault, caller_of
from mawl.evaluation.rules.denials import denied
from mawl.evaluation.rules.repetition import task_key
from mawl.evaluation.thresholds import BARE_REPLY
from mawl.evaluation.words import listed, times

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Step

_LONGEST_LAP = 100  # delegations; keeps the search linear in a very deep chain
_NO_MODEL_CALL = 100_000_000  # nanoseconds


def delegation_loop(evidence: Evidence) -> Iterator[Fault]:
    yield from denied(evidence, "delegation-loop")
    loops: dict[frozenset[str], list[tuple[list[Delegation], Step]]] = {}
    progress: list[int] | None = None
    idle: dict[Step, str] = {}  # agent runs that a fruitless lap led to, and who handed back
    for lap, earlier, again in _laps(evidence):
        progress = _progress(evidence) if progress is None else progress
        waiting = any(link.mode == "return_to_caller" for link in lap)
        # An agent that hands off has done its part of the lap by then. One that waits has more to do.
        began = (lap[0].via or lap[0].child or again) if waiting else earlier
        if bisect_left(progress, began.start) < bisect_right(progress, again.start):
            continue
        if waiting:
            looping = _same_task(earlier, again)
        else:  # one hand-back may be a wrong guess put right; the same one again is a loop
            looping = idle.get(earlier) == lap[-1].source
            idle[again] = lap[-1].source
        if looping:
            loops.setdefault(frozenset(link.target for link in lap), []).append((lap, again))
    for found in loops.values():
        lap, again = found[0]
        route = " → ".join([lap[0].source, *(link.target for link in lap)][-8:])
        often = f", {times(len(found))}" if len(found) > 1 else ""
        steps = [step for _, step in found]
        # Whoever was handed control last may have gone on to finish the job.
        wasted = [link.child for lap, _ in found for link in lap[:-1] if link.child is not None]
        message = f"The same task came back to {again.name} with no progress made{often}: {route}."
        yield Fault(message, steps, lap[-1].source, len(found), wasted + [s for s in steps if _waited_for(s)])


def _waited_for(agent: Step) -> bool:
    return agent.delegation is not None and agent.delegation.mode == "return_to_caller"


def _laps(evidence: Evidence) -> Iterator[tuple[list[Delegation], Step, Step]]:
    """Each return to an agent in the chain: the delegations on the way, its earlier run and its new one."""
    sources = set()
    for link in evidence.run.delegations:
        sources.add(link.source)
        if link.target not in sources or link.child is None or link.refused:
            continue
        lap = [link]
        above = link.caller
        while above is not None and above.name != link.target and above.delegation is not None:
            if len(lap) > _LONGEST_LAP:
                break
            lap.append(above.delegation)
            above = above.delegation.caller
        if above is not None and above.name == link.target:
            yield lap[::-1], above, link.child


def _same_task(earlier: Step, again: Step) -> bool:
    if earlier.input_key is not None and earlier.input_key == again.input_key:
        return True
    key = task_key(earlier.delegation) if earlier.delegation is not None else None
    return key is not None and again.delegation is not None and key == task_key(again.delegation)


def _progress(evidence: Evidence) -> list[int]:
    """The moments at which the run learned or said something new, or may have."""
    moments = []
    seen = set()
    for step in evidence.run.steps:
        if step.outcome != "ok" or step.plumbing:
            continue
        link = step.delegation
        if step.kind == "model":
            if step.usage is not None and (step.usage.output_tokens or 0) > BARE_REPLY:
                moments.append(step.start)
        elif step.kind == "tool" and link is None:
            call = step.name, step.input_key, step.output_key
            if step.input_key is None or call not in seen:
                moments.append(step.start)
            seen.add(call)
        elif step.kind == "tool" and link is not None and link.mode == "pass_control":
            note = step.name, step.input_key, None  # a hand-off tool may carry a note
            if note not in seen and (step.name, None, None) in seen and step.input_key is not None:
                moments.append(step.start)
            seen.update([note, (step.name, None, None)])
    return moments


def ignored_result(evidence: Evidence) -> Iterator[Fault]:
    for link, used in evidence.fates.items():
        if not used and link.child is not None:
            message = f"{link.target}'s result reached no later call, nor {link.source}'s answer."
            yield Fault(message, [link.child], link.source, wasted=[link.via or link.child])


def serial_work(evidence: Evidence) -> Iterator[Fault]:
    """Reads and delegations that a model asked for in one turn, so that none needed another's result."""
    for calls in evidence.calls.values():
        turn: list[Step] | None = None
        for call in calls:
            if call.is_turn:
                if turn is not None and len(turn) > 1:
                    yield from _in_turn(turn, evidence)
                turn = []
            elif (
                turn is not None
                and call.kind == "tool"
                and (call.delegation is not None or evidence.declares_effects)
            ):
                turn.append(call)


def _in_turn(turn: list[Step], evidence: Evidence) -> Iterator[Fault]:
    if not all(call.outcome == "ok" and call.call_id for call in turn):
        return
    # Were the model span between two turns lost, they would look like one. Its neighbours' gap gives it away.
    if not all(0 <= after.start - before.end < _NO_MODEL_CALL for before, after in pairwise(turn)):
        return
    lengths = [(call.end - call.start) / 1e9 for call in turn]
    saving = sum(lengths) - max(lengths)
    if saving >= evidence.thresholds.serial_seconds and all(_only_reads(call, evidence) for call in turn):
        agent = caller_of(turn[0])
        message = (
            f"{agent} asked for {listed({call.name for call in turn})} in one turn, and the "
            f"{len(turn)} calls ran one after another. Together they would take {saving:.1f} s less."
        )
        yield Fault(message, turn, agent, len(turn))


def _only_reads(call: Step, evidence: Evidence) -> bool:
    """Whether a call, and all that it led to, is declared to change nothing."""
    link = call.delegation
    if link is not None and (link.mode != "return_to_caller" or link.child is None):
        return False
    pending = [call]
    for step in pending:
        pending += step.children
        is_tool = step.kind == "tool" and step.delegation is None and not step.plumbing
        if is_tool and (not evidence.effects(step) or evidence.has_side_effects(step)):
            return False
    return link is None or link.child in pending


def incomplete_trace(evidence: Evidence) -> list[Fault]:
    run = evidence.run
    if not run.missing_parents and not run.missing_children:
        return []
    beside = {*run.missing_parents, *run.missing_children}
    steps = [step for step in run.steps if step.span_id in beside]
    steps = steps or [step for step in run.steps if step.parent is None]
    count = len(run.missing_parents) + sum(run.missing_children.values())
    return [Fault(f"The trace lacks {lost_from(run)}, so some work may be unseen.", steps, count=count)]
