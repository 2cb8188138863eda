"""Selects the calls that an assertion is about, and words the message when it fails or is undecided."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from mawl import semconv
from mawl._internal.documents import Invalid
from mawl._internal.suggestions import nearest
from mawl.content.markers import is_cut, is_redacted
from mawl.evaluation import Evaluator, RunResult
from mawl.evaluation.evidence import caller_of
from mawl.evaluation.words import text_of, times
from mawl.policy import Policy, globs
from mawl.policy.conditions import UNKNOWN, Condition, compile_conditions, dig
from mawl.policy.uncertain import off_this_disk
from mawl.policy.validation import when
from mawl.report.outline import outline, remark
from mawl.report.phrases import clean
from mawl.traces import Run, Step
from mawl.traces.dialects.values import items, mapping

__tracebackhide__ = True

_ROWS = 30
NEEDS_CONTENT = "record the run with its content (`mawl run --record`)"


class Unmet(AssertionError):
    """An expectation did not hold. `reason` is one line, and the message adds what the run did."""

    def __init__(self, reason: str, context: str = "") -> None:
        super().__init__(f"{reason}\n\n{context}".rstrip())
        self.reason, self.context = reason, context


class Undecided(Unmet):
    """The spans do not show whether an expectation held, which is a failure too.

    - Every assertion, if no agent, tool or model call was traced.
    - A claim about all calls or none, if a span is missing, part of the file is unreadable, or the command
      was stopped early.
    - `args` and texts, if the content is not recorded, is redacted or is cut, or if an argument is absent or
      of another type.
    - `never_ran` and `times`, if a model asked for the tool and no span shows what came of it, or if the name
      is nowhere in the run and looks like a slip for one that is.
    - `denied`, if the trace has no decisions, and `no_escalation`, if it has none or there is no policy.
    - `budget` and `min_score`, if a model call has no token count or price, or nothing could be scored.
    """


Failure = TypeVar("Failure", bound=Unmet)


def ran(step: Step) -> bool:
    """Whether a call got past the gate, whatever came of it."""
    if step.children or step.attributes.get(semconv.POLICY_STAGE) == "result":
        return True
    ruling = step.ruling
    waiting = ruling and ruling.enforced and ruling.verdict == "approve" and ruling.approval != "approved"
    return step.outcome != "denied" and not waiting


def is_hidden(text: str) -> bool:
    return is_redacted(text) or is_cut(text)


def conditions_on(args: Mapping[str, Any]) -> tuple[Condition, ...]:
    """Each argument has a value to equal, or a mapping of a policy's operators. Raises `Invalid`."""
    written = {f"args.{key}": want if isinstance(want, dict) else {"eq": want} for key, want in args.items()}
    try:
        return compile_conditions(when(written))
    except Invalid as problem:
        key, *rest = str(problem.at[0]).removeprefix("args."), *problem.at[1:]
        raise Invalid(str(problem), key, *rest) from None


@dataclass(frozen=True)
class Wanted:
    """Which calls an expectation is about."""

    name: str
    by: str | None = None
    conditions: tuple[Condition, ...] = ()

    def names(self, step: Step) -> bool:
        """A delegation that was refused on its tool has no agent step, and goes by both names."""
        link = step.delegation
        names = [step.name, *([link.target] if link and link.child is None else [])]
        return any(map(globs.matcher(self.name), names))

    def fits(self, step: Step) -> bool | None:
        if self.by is not None and not globs.matcher(self.by)(caller_of(step)):
            return False
        with off_this_disk():
            answers = {condition.test(_argument(step, condition)) for condition in self.conditions}
        return False if False in answers else None if None in answers else True

    def __str__(self) -> str:
        tests = [f"{'.'.join(c.keys)} {c.operator} {shown(c.operand)}" for c in self.conditions]
        about = [*([f"by {self.by}"] if self.by else []), *tests]
        return f"{self.name} ({', '.join(about)})" if about else self.name


def _argument(step: Step, condition: Condition) -> object:
    if not isinstance(step.input, dict):
        return UNKNOWN
    value = dig(step.input, condition.keys)
    return UNKNOWN if is_hidden(text_of(value)) else value


class Observed:
    def __init__(self, runs: Sequence[Run], policy: Policy | None = None, damage: str | None = None) -> None:
        """`damage` says what is known to be missing from the trace."""
        self.runs, self.policy = runs, policy
        self.steps = sorted((step for run in runs for step in run.steps), key=lambda step: step.start)
        holed = (run for run in runs if run.unsampled or run.lost_spans)
        self.gap = damage or next((f"spans are missing from run {run.id[:8]}" for run in holed), None)

    @cached_property
    def results(self) -> list[RunResult]:
        return list(map(Evaluator(policy=self.policy), self.runs))

    def named(self, wanted: Wanted) -> list[Step]:
        return [step for step in self.steps if step.kind != "workflow" and wanted.names(step)]

    def unmet(self, claim: str, but: str) -> Unmet:
        return self._failure(Unmet, f"Expected {claim}, but {but.rstrip('.')}.")

    def undecided(self, claim: str, why: str) -> Undecided:
        return self._failure(Undecided, f"Expected {claim}, but the spans cannot decide it: {why}.")

    def require_whole(self, claim: str) -> None:
        """Refuses to decide an assertion about every call, or none, on an incomplete trace."""
        if self.gap:
            raise self.undecided(claim, self.gap)

    def count(self, claim: str, wanted: Wanted, counts: Callable[[Step], bool], exactly: int | None) -> None:
        """Require one or more calls that count, or an exact number of them."""
        named = self.named(wanted)
        fits = {step: wanted.fits(step) for step in named if counts(step)}
        found = [step for step, fit in fits.items() if fit]
        if exactly is None and found:
            return
        if exactly is None or len(found) <= exactly:
            if doubtful := [step for step, fit in fits.items() if fit is None]:
                raise self.undecided(claim, _doubt_about(doubtful[0]))
            self.require_whole(claim)
            if doubt := self._untraced(wanted) or (exactly == 0 and self._misspelt(wanted)):
                raise self.undecided(claim, doubt)
            if len(found) == exactly:
                return
        if found:
            raise self.unmet(claim, f"that happened {times(len(found))}: {_some(found)}")
        raise self.unmet(
            claim, f"all there is of it is: {_some(named)}" if named else self.absent(wanted.name)
        )

    def absent(self, name: str) -> str:
        near = nearest(name, {step.name for step in self.steps}, 0.75)
        return f"nothing named {name} ran" + (f" (did you mean {near}?)" if near and near != name else "")

    def _untraced(self, wanted: Wanted) -> str | None:
        """A tool that the app runs by hand has no span, though the model's request for it does."""
        tools = {step.name for step in self.steps if step.kind in ("tool", "agent")}
        for model in (step for step in self.steps if step.kind == "model"):
            for name in filter(globs.matcher(wanted.name), _asked_for(model)):
                if name not in tools:
                    return f"a model asked for {name}, and no span shows what came of it"
            asked = model.output is None and "tool" in str(model.attributes.get(semconv.FINISH_REASONS))
            if asked and not any(step.kind == "tool" for step in self.steps):
                return "a model asked for tools, and no tool has a span"
        return None

    def _misspelt(self, wanted: Wanted) -> str | None:
        """A slip in a name would make a claim of absence true for ever."""
        known = {name for step in self.steps for name in (step.name, *(step.offered or ()))}
        for name in filter(None, [wanted.name, wanted.by]):
            near = name not in known and not globs.is_glob(name) and nearest(name, known, 0.94)
            if near:
                meant = f"{name[:-1]}[{name[-1]}]"
                return f"{name} is nowhere in them, and {near} is (if you do mean {name}, write {meant})"
        return None

    def _failure(self, kind: type[Failure], reason: str) -> Failure:
        rows = list(islice(self._rows(), _ROWS + 1))
        return kind(clean(reason), "\n".join([*rows[:_ROWS], *(["  ..."] if rows[_ROWS:] else [])]))

    def _rows(self) -> Iterator[str]:
        for run in self.runs:
            yield f"Run {clean(run.id[:8])}, {run.status}:"
            for row in outline(run, keep=_worth_a_row):
                yield clean(f"  {row.branch}{_told(row.step)}", 200)


def _worth_a_row(step: Step) -> bool:
    return step.outcome != "ok" or not (step.plumbing or step.kind == "model")


def _asked_for(model: Step) -> Iterator[str]:
    for message in items(model.output):
        parts = map(mapping, items(mapping(message).get("parts")))
        yield from (str(part.get("name")) for part in parts if part.get("type") == "tool_call")


def _doubt_about(step: Step) -> str:
    if step.input is None:
        return f"the arguments of {step.name} are not recorded; {NEEDS_CONTENT}"
    return f"in {_told(step)}, an argument to compare is absent, redacted, cut or of another type"


def _some(steps: Sequence[Step]) -> str:
    told = [f"{caller_of(step)} → {_told(step)}" for step in steps[:3]]
    return "; ".join([*told, *([f"and {len(steps) - 3:,} more"] if steps[3:] else [])])


def _told(step: Step) -> str:
    said = step.name
    if step.kind == "tool":
        given = step.input.items() if isinstance(step.input, dict) else ()
        said += f"({clean(', '.join(f'{key}={shown(value)}' for key, value in given), 100)})"
    note = remark(step)
    return f"{said} {note[0]}" if note else said


def shown(value: object) -> str:
    return clean(json.dumps(value, ensure_ascii=False, default=str), 80)
