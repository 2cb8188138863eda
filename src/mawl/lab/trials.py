"""`Trial`: one finished run, as metrics and analysis steps see it."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from mawl import semconv
from mawl.evaluation import Evaluator
from mawl.evaluation.judge import Judge
from mawl.evaluation.results import Judgement, RunResult
from mawl.lab.execution.cache import CachedRun
from mawl.lab.results import Cell
from mawl.lab.spec.datasets import Item
from mawl.testing.child import read_back
from mawl.traces import Run, Span, Step, TraceError, parse_spans


class Trial:
    """One item, run once under one scenario. Its spans are read when they are first asked for."""

    def __init__(
        self,
        cell: Cell,
        item: Item,
        repetition: int,
        kept: CachedRun,
        evaluator: Evaluator,
        judge: Judge | None,
    ) -> None:
        outcome = kept.outcome
        self.study: str = cell.study
        self.factors: dict[str, str] = cell.factors
        self.group: str = cell.group
        self.scenario: str = cell.scenario
        self.item: Item = item
        self.repetition: int = repetition
        self.trace: Path = kept.trace  # an OTLP file
        self.files: Path = kept.trace.with_suffix("")  # a folder of those that it wrote, if it wrote any
        self.answer: str = outcome.stdout.strip()  # what it printed
        self.stderr: str = outcome.stderr
        self.exit_code: int = outcome.exit_code
        self.failure: str | None = outcome.failure
        self.failed: bool = outcome.failure is not None
        self.timed_out: bool = outcome.exceeded == "time"
        self.is_judged: bool = judge is not None
        self.metrics: dict[str, float | None] = {}  # by name, for analysis steps
        self._outcome, self._evaluator, self._judge = outcome, evaluator, judge

    def __repr__(self) -> str:
        return f"<Trial {self.scenario} {self.item.id} #{self.repetition}>"

    @cached_property
    def spans(self) -> list[Span]:
        found = []
        for line in self.trace.read_bytes().splitlines():
            with suppress(TraceError):  # the last line of a run that was killed
                found += parse_spans(line)
        return sorted(found, key=lambda span: span.start)

    @cached_property
    def runs(self) -> list[Run]:
        """In order of starting."""
        return read_back(self.trace)[0]

    @property
    def steps(self) -> list[Step]:
        return [step for run in self.runs for step in run.steps]

    @property
    def seconds(self) -> float | None:
        """From the first span's start to the last one's end. For a run that hung, its timeout."""
        if self.timed_out:
            return self._outcome.timeout
        return (max(run.end for run in self.runs) - self.runs[0].start) / 1e9 if self.runs else None

    @property
    def scripted(self) -> bool:
        """Whether the spans say that a script answered a model call."""
        return any(
            step.attributes.get(semconv.MODEL_SCRIPTED)
            or semconv.SCRIPTED_MODEL in (step.name, step.attributes.get(semconv.RESPONSE_MODEL))
            for step in self.steps
            if step.kind == "model"
        )

    @cached_property
    def evaluations(self) -> list[RunResult]:
        """The evaluator's result for each of `runs`."""
        return [self._evaluator(run) for run in self.runs]

    @cached_property
    def judgement(self) -> Judgement | None:
        """The judge's, of the last of `runs`."""
        return self._judge(self.runs[-1]) if self._judge and self.runs else None

    @cached_property
    def fingerprint(self) -> str:
        """Equal for trials with the same answer, exit code and tree of calls, inputs, outputs and
        decisions."""
        roots = [step for step in self.steps if step.parent is None]
        return _digest([self._outcome.stdout, self.exit_code, _trees(roots)])

    def forget(self) -> None:
        """Let go of the spans, which are read again if they are needed."""
        for name in ("spans", "runs"):
            vars(self).pop(name, None)


def _trees(siblings: list[Step]) -> list[str]:
    """Sorted, since calls that are made in parallel start in any order."""
    trees = []
    for step in siblings:
        ruling = step.ruling and (step.ruling.verdict, step.ruling.rule, step.ruling.approval)
        what = [step.kind, step.name, step.input, step.output, step.outcome, step.error, ruling]
        trees.append(_digest([*what, _trees(step.children)]))
    return sorted(trees)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()
