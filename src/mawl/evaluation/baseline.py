"""Known-good runs, and how another run's side effects differ from theirs."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mawl.content.markers import is_cut, is_redacted
from mawl.evaluation.evidence import Evidence, Fault, Rule, caller_of
from mawl.evaluation.words import listed, plural, text_of, times
from mawl.traces.model import Step

_SEARCHED, _COMPARED = 200, 10  # known-good runs, to describe a difference by one of them
# Sentences, which a model words differently each time. Commands, queries and code do not look like this.
_PROSE = re.compile(r"(?=[A-Z][a-z' ,])(?=(?:\S*\s+){8})[^{}<>|=\\]*[.!?]\s*")
_ANY_PROSE = "(prose)"


class _Effect(NamedTuple):
    tool: str
    arguments: str | None  # as canonical JSON, if they were captured
    key: str | None = None  # if not, their digest: equal ones show equal arguments, and others show nothing

    @property
    def is_known(self) -> bool:
        """Whether an equal effect is surely the same one."""
        if self.arguments is None:
            return self.key is not None
        return not is_redacted(self.arguments) and not is_cut(self.arguments)


_Effects = tuple[_Effect, ...]  # of one run, sorted


class _Known:
    """The distinct side effects of some known-good runs, each with the id of the first run that had them."""

    def __init__(self) -> None:
        self.runs: dict[_Effects, str] = {}
        self.wordings: set[_Effects] = set()  # the same, with their prose
        self.by_tools: dict[tuple[str, ...], list[_Effects]] = {}

    def add(self, effects: _Effects, worded: _Effects, run_id: str) -> None:
        self.wordings.add(worded)
        if effects not in self.runs:
            self.runs[effects] = run_id
            self.by_tools.setdefault(_tools(effects), []).append(effects)

    def most_like(self, effects: _Effects) -> list[_Effects]:
        """A few with the nearest set of tools. They only serve to describe a difference."""
        tools = _tools(effects)
        if tools not in self.by_tools:
            own = set(tools)
            tools = min(
                islice(self.by_tools, _SEARCHED),
                key=lambda other: (len(own.symmetric_difference(other)), abs(len(other) - len(effects))),
            )
        return self.by_tools[tools][:_COMPARED]


class Baseline:
    def __init__(self, runs: Iterable[Evidence], ignored_arguments: frozenset[str]) -> None:
        self._ignored = ignored_arguments
        self._all = _Known()
        self._by_input: dict[str, _Known] = {}
        for evidence in runs:
            effects = _sorted(self._effects(evidence).values())
            worded = _sorted(self._effects(evidence, prose=True).values())
            self._all.add(effects, worded, evidence.run.id)
            if (given := _input_of(evidence)) is not None:
                self._by_input.setdefault(given, _Known()).add(effects, worded, evidence.run.id)

    def rules(self) -> list[Rule]:
        return [
            Rule(
                "baseline-deviation",
                "error",
                self._deviation,
                "Find what led the agent to act otherwise. If this run is right too, add it to the baseline.",
            ),
            Rule(
                "baseline-undecided",
                "warning",
                self._undecided,
                "Both runs must hold whole arguments. Leave out redacted ones with --ignore-argument.",
            ),
            Rule("baseline-wording", "info", self._wording, "Read it, if the words matter."),
        ]

    def _deviation(self, evidence: Evidence) -> Iterator[Fault]:
        calls = self._effects(evidence)
        effects, known = _sorted(calls.values()), self._known(evidence)
        if _matches(effects, known) is not False:
            return
        extra, missing, run_id = min(
            ((*_unmatched(effects, good), known.runs[good]) for good in known.most_like(effects)),
            key=lambda found: len(found[0]) + len(found[1]),
        )
        odd = set(extra)
        steps = [call for call, effect in calls.items() if effect in odd]
        changed = sorted({effect.tool for effect in (*extra, *missing)})
        said = "; ".join(_describe(tool, extra, missing, effects) for tool in changed[:5])
        said += f"; and {plural(len(changed) - 5, 'more tool')}" if changed[5:] else ""
        nearest = "each known-good run, such as" if len(known.runs) > 1 else "the known-good run"
        yield Fault(
            f"The side effects differ from those of {nearest} {run_id[:12]}: {said}.",
            steps or evidence.agents[:1],
            caller_of(steps[0]) if steps else evidence.agents[0].name if evidence.agents else None,
            subject=steps[0].name if steps else changed[0],
        )

    def _undecided(self, evidence: Evidence) -> Iterator[Fault]:
        calls = self._effects(evidence)
        if _matches(_sorted(calls.values()), self._known(evidence)) is None:
            tools = listed({call.name for call in calls})
            message = (
                f"A known-good run made the same calls of {tools}, but the arguments cannot be compared."
            )
            yield Fault(message, list(calls), caller_of(next(iter(calls))))

    def _wording(self, evidence: Evidence) -> Iterator[Fault]:
        calls, known = self._effects(evidence), self._known(evidence)
        with_prose = [call for call, effect in calls.items() if _ANY_PROSE in (effect.arguments or "")]
        if not with_prose or _sorted(calls.values()) not in known.runs:
            return
        if _sorted(self._effects(evidence, prose=True).values()) not in known.wordings:
            tools = listed({call.name for call in with_prose})
            message = f"The side effects match a known-good run's, but for the prose given to {tools}."
            yield Fault(message, with_prose, caller_of(with_prose[0]))

    def _known(self, evidence: Evidence) -> _Known:
        return self._by_input.get(_input_of(evidence) or "", self._all)

    def _effects(self, evidence: Evidence, *, prose: bool = False) -> dict[Step, _Effect]:
        return {
            tool: _Effect(tool.name, self._arguments(tool, prose))
            if tool.input is not None
            else _Effect(tool.name, None, tool.input_key)
            for tool in evidence.tools
            if evidence.may_change_things(tool) and not evidence.had_no_effect(tool)
        }

    def _arguments(self, tool: Step, prose: bool) -> str:
        # Read again from text, so that 40.0 is 40 and ignored names go at any depth.
        plain = json.loads(
            json.dumps(tool.input, default=str),
            parse_float=lambda text: int(number) if (number := float(text)).is_integer() else number,
            object_hook=lambda fields: {
                k: _ANY_PROSE if not prose and type(v) is str and _PROSE.fullmatch(v) else v
                for k, v in fields.items()
                if k not in self._ignored and v is not None
            },
        )
        return json.dumps(plain, sort_keys=True)


def _input_of(evidence: Evidence) -> str | None:
    """What the run was asked, without the ids and instructions around it."""
    for step in (*evidence.agents[:1], *evidence.models[:1]):
        given: Any = step.input
        if type(given) is dict and "messages" in given:
            given = given["messages"]
        if type(given) is list and all(type(message) is dict for message in given):
            given = [
                message.get("parts") or message.get("content") or message
                for message in given
                if message.get("role") not in ("system", "developer")
            ]
        if text := " ".join(text_of(given).split()):
            return text
    return evidence.agents[0].input_key if evidence.agents else None


def _sorted(effects: Iterable[_Effect]) -> _Effects:
    return tuple(sorted(effects, key=lambda effect: (effect.tool, effect.arguments or "", effect.key or "")))


def _tools(effects: _Effects) -> tuple[str, ...]:
    return tuple(effect.tool for effect in effects)


def _matches(effects: _Effects, known: _Known) -> bool | None:
    """Whether a known-good run had these side effects. None if one may have, for all that was recorded."""
    if effects in known.runs:
        return all(effect.is_known for effect in effects) or None
    alike = known.by_tools.get(_tools(effects), ())
    is_whole = all(effect.arguments for effect in effects)
    unsure = (good for good in alike if not is_whole or not all(effect.arguments for effect in good))
    return None if any(not _unmatched(effects, good)[0] for good in unsure) else False


def _unmatched(effects: _Effects, good: _Effects) -> tuple[list[_Effect], list[_Effect]]:
    """The effects that only this run has, and only the good one. Unknown arguments match any others."""
    own, theirs = Counter(effects), Counter(good)
    sides = [own - theirs, theirs - own]
    for side, other in (sides, sides[::-1]):
        unknown = Counter(effect.tool for effect in side.elements() if effect.arguments is None)
        paired = Counter[str]()
        # Those with known arguments go first, since the other side's unknown ones can still match the rest.
        for effect in sorted(other.elements(), key=lambda effect: effect.arguments is None):
            if paired[effect.tool] < unknown[effect.tool]:
                paired[effect.tool] += 1
                other[effect] -= 1
        for effect in list(side.elements()):
            if effect.arguments is None and paired[effect.tool]:
                paired[effect.tool] -= 1
                side[effect] -= 1
    return list(sides[0].elements()), list(sides[1].elements())


def _describe(tool: str, extra: list[_Effect], missing: list[_Effect], effects: _Effects) -> str:
    """Arguments are named and never quoted, since a report is passed around."""
    own, theirs = ([effect for effect in side if effect.tool == tool] for side in (extra, missing))
    if len(own) != len(theirs):
        count = _tools(effects).count(tool)
        expected = count - len(own) + len(theirs)
        ran = f"{tool} took effect {times(count)}" if count else f"{tool} never took effect"
        return f"{ran}, and should {f'have {times(expected)}' if expected else 'not have'}"
    mine, good = (json.loads(side[0].arguments or "null") for side in (own, theirs))
    if type(mine) is not dict or type(good) is not dict:
        return f"{tool} had other arguments"
    return f"{tool} had another {listed(name for name in mine | good if mine.get(name) != good.get(name))}"
