"""Detects whether a delegate's result reached a later model input, or the answer."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from operator import attrgetter
from string import punctuation
from typing import TYPE_CHECKING

from mawl import semconv
from mawl.evaluation.words import recorded_input, text_of

if TYPE_CHECKING:
    from mawl.traces.model import Delegation, Run, Step

_MOST_READERS = 50  # searching content is costly, so it gives up, undecided, after this many steps
_OPENING = 300  # characters of a result whose words are sought
_LONGEST_TURN = 500  # calls
_FRAMING = frozenset({"content", "parts", "role", "text", "type", "user"})  # in any message as JSON
_START = attrgetter("start")


def fates_of(run: Run, calls: Mapping[Step | None, list[Step]]) -> dict[Delegation, bool]:
    """True for each result that was used and False for each that was not. The undecided are left out."""
    fates = {}
    record: _Record | None = None
    inputs: dict[Step, str] = {}  # as text, since the same calls follow several delegates
    for link in run.delegations:
        child, caller = link.child, link.caller
        if link.mode != "return_to_caller" or child is None or caller is None or child.outcome != "ok":
            continue
        if link.in_protocol:
            continue
        if semconv.RESULT_TRACKED in child.attributes:
            record = record or _Record(run)
            used = record.used(child)
        else:
            used = _found_in_content(run, link, child, caller, inputs)
        if used or (used is False and _had_its_chance(run, link, child, caller, calls.get(caller, []))):
            fates[link] = used
    return fates


class _Record:
    """What mawl's own spans say of where results went."""

    def __init__(self, run: Run) -> None:
        self._given: set[str] = set()
        for step in run.steps:
            for attribute in (semconv.INPUT_RESULTS, semconv.OUTPUT_RESULTS):
                if isinstance(ids := step.attributes.get(attribute), list | tuple):
                    self._given.update(map(str, ids))
        self._returns = sorted(step.end for step in run.steps if semconv.RESULT_TRACKED in step.attributes)

    def used(self, child: Step) -> bool | None:
        if str(child.attributes.get(semconv.TASK_ID)) in self._given:
            return True
        later = len(self._returns) - bisect_right(self._returns, child.end)
        followed = child.attributes[semconv.RESULT_TRACKED] is True and later < semconv.RESULTS_FOLLOWED
        return False if followed else None


def _had_its_chance(run: Run, link: Delegation, child: Step, caller: Step, own: list[Step]) -> bool:
    """A result counts as unused only if the trace is whole and its caller carried on to the end."""
    if run.missing_parents or run.lost_spans or caller.outcome != "ok":
        return False
    asking = latest_model_call(own, child.start)
    # Only mawl's spans are sure to show how a delegation was asked for; a code-writing agent leaves no sign.
    by_code = link.via is None and semconv.RESULT_TRACKED in child.attributes
    if asking is None or (by_code and not asking.offered):
        return True
    # A model that asks is answered next. If that call is not there, it was lost or the run stopped here.
    after = bisect_left(own, child.end, key=_START)
    return after < len(own) and own[after].is_turn


def latest_model_call(calls: list[Step], moment: int) -> Step | None:
    """Among one agent run's calls, the model call of the turn that `moment` is in."""
    end = bisect_right(calls, moment, key=_START)
    recent = calls[max(0, end - _LONGEST_TURN) : end]
    return next((call for call in reversed(recent) if call.is_turn), None)


def _found_in_content(
    run: Run, link: Delegation, child: Step, caller: Step, inputs: dict[Step, str]
) -> bool | None:
    result = None if link.via is None else link.via.output
    result = child.output if result is None else result
    text = "" if result is None else text_of(result).strip()
    if not text:
        return None
    words = _telling_words(text)
    first = bisect_left(run.steps, child.end, key=_START)
    # The very next call has nearly every result, and its history need not be parsed to see that.
    following = recorded_input(run.steps[first]) if first < len(run.steps) else None
    if type(following) is str and words and _FRAMING.isdisjoint(words) and _has_most(words, following):
        return True
    # Code takes a structured result apart in ways that cannot be followed.
    absent = not isinstance(result, dict)
    for read in _later_content(run, first, caller, inputs):
        if read is None:
            absent = False
            continue
        if text in read or (words and _has_most(words, read)):
            return True
        absent = absent and 4 * sum(map(read.__contains__, words)) < len(words)
    return False if absent else None


def _has_most(words: set[str], read: str) -> bool:
    """Frameworks quote, escape and wrap a result, which leaves most of its words as they were."""
    spare = len(words) // 4
    for word in words:
        if word not in read:
            if not spare:
                return False
            spare -= 1
    return True


def _telling_words(text: str) -> set[str]:
    return {bare for word in set(text[:_OPENING].split()) if len(bare := word.strip(punctuation)) > 3}


def _later_content(run: Run, first: int, caller: Step, inputs: dict[Step, str]) -> Iterator[str | None]:
    """What each later call was given, then the caller's answer. None stands for what is not recorded."""
    steps = run.steps
    for step in steps[first : first + _MOST_READERS]:
        if (given := step.input) is not None:
            yield inputs.get(step) or inputs.setdefault(step, text_of(given))
        if step.is_turn and (given is None or step.input_key is None):
            yield None
    if len(steps) - first > _MOST_READERS:
        yield None
    yield None if caller.output is None else text_of(caller.output)
