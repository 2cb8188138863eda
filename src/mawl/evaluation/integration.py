"""Did a delegate's result reach a later model input, or the answer?"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl.evaluation.words import text_of, words_in

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Run, Step

# Searching content for a result is the one costly check, so it gives up, undecided, after this many inputs.
_MOST_READERS = 50
_START = attrgetter("start")


def fates_of(run: Run, calls: Mapping[Step | None, list[Step]]) -> dict[Delegation, bool]:
    """True for each result that was used and False for each that was not. The undecided are left out."""
    fates = {}
    given: set[str] | None = None
    for link in run.delegations:
        child, caller = link.child, link.caller
        if link.mode != "return_to_caller" or child is None or caller is None or child.outcome != "ok":
            continue
        if child.attributes.get(semconv.RESULT_TRACKED) is True:
            given = _results_given(run) if given is None else given
            used: bool | None = str(child.attributes.get(semconv.TASK_ID)) in given
        else:
            used = _found_in_content(run, link, child, caller)
        if used or (used is False and _had_its_chance(run, link, child, caller, calls)):
            fates[link] = used
    return fates


def _results_given(run: Run) -> set[str]:
    given: set[str] = set()
    for step in run.steps:
        for attribute in (semconv.INPUT_RESULTS, semconv.OUTPUT_RESULTS):
            if isinstance(ids := step.attributes.get(attribute), list | tuple):
                given.update(map(str, ids))
    return given


def _had_its_chance(
    run: Run, link: Delegation, child: Step, caller: Step, calls: Mapping[Step | None, list[Step]]
) -> bool:
    """A result counts as unused only if the trace is whole and its caller carried on to the end."""
    if run.missing_parents or caller.outcome != "ok":
        return False
    own = calls.get(caller, [])
    asked_by_model = link.via is not None and any(c.kind == "model" and c.end <= child.start for c in own)
    # A model that asks is always answered. If no later call shows, that span is lost or the run stopped here.
    return not asked_by_model or any(c.kind == "model" and c.start >= child.end for c in reversed(own))


def _found_in_content(run: Run, link: Delegation, child: Step, caller: Step) -> bool | None:
    result = link.via.output if link.via is not None and link.via.output is not None else child.output
    if result is None:
        return None
    text = text_of(result).strip()
    words = None
    complete = True
    for content in _later_content(run, child, caller):
        if content is None:
            complete = False
            continue
        read = text_of(content)
        if text and text in read:
            return True
        # Frameworks quote, escape and wrap a result, and code picks parts out of it.
        words = words_in(text) if words is None else words
        if words and 2 * len(words & words_in(read)) >= len(words):
            return True
    return False if complete and words else None


def _later_content(run: Run, child: Step, caller: Step) -> Iterator[Any]:
    """What each later call was given, then the caller's answer. None stands for what is not recorded."""
    steps = run.steps
    first = bisect_left(steps, child.end, key=_START)
    for step in steps[first : first + _MOST_READERS]:
        if step.input is not None:
            yield step.input
        if step.input_key is None and step.kind == "model":
            yield None
    if len(steps) - first > _MOST_READERS:
        yield None
    yield caller.output
