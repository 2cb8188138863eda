"""One start of a lab: its runs, their metrics, and the comparisons."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mawl import documents
from mawl.errors import MawlError
from mawl.evaluation import Evaluator
from mawl.evaluation.judge import Judge
from mawl.evaluation.words import plural
from mawl.lab import statistics
from mawl.lab.cache import Kept
from mawl.lab.metrics import BUILT_IN, JUDGED, Meter, reading
from mawl.lab.orders import Arm, order_for, subject_of
from mawl.lab.plan import Plan, Planned, PlannedCell
from mawl.lab.results import Cell, TrialRecord
from mawl.lab.running import Runner
from mawl.lab.schema import Variant
from mawl.lab.trials import Trial
from mawl.syntax import Malformed, Tree


class Session:
    def __init__(
        self,
        plan: Plan,
        meters: dict[str, list[Meter]],
        runner: Runner,
        output: Path,
        say: Callable[[str], object],
    ) -> None:
        self.plan, self.lab, self.meters = plan, plan.lab, meters
        self._runner, self._output, self._say = runner, output, say
        self._evaluator = Evaluator()
        judge = self.lab.experiment.judge
        self._judge = Judge(judge.name, judge.url or "", cache=output / "judge") if judge else None
        self.trials: dict[str, list[Trial]] = {}  # by the cell's name
        self.models: set[str] = set()
        self.problems: list[str] = []

    def run(self) -> None:
        runs = [(planned.cell, run) for planned in self.plan.cells for run in planned.runs]
        named = sorted(((_name(cell, run), run) for cell, run in runs), key=_interleaved)
        kept = dict(
            zip(
                (id(run) for _, run in named),
                self._runner.get([(name, run.order) for name, run in named]),
                strict=True,
            )
        )
        for planned in self.plan.cells:
            found = [kept[id(run)] for run in planned.runs]
            planned.cell.problems += _without_effect(planned, found)
            self.trials[planned.cell.name] = [
                Trial(planned.cell, run.item, run.repetition, one, self._evaluator, self._judge)
                for run, one in zip(planned.runs, found, strict=True)
            ]

    def measure(self) -> None:
        self._ask_the_judge()
        for study, meters in self.meters.items():
            cells = [planned for planned in self.plan.cells if planned.cell.study == study]
            for planned in cells:
                self._say(f"measuring {planned.cell.name}")
                self._measure_cell(planned, meters)
            for meter in meters:
                self._summarise(meter, cells)

    def further(
        self, like: Trial, given: Any, overlays: Sequence[str | Mapping[str, Any]], system: object
    ) -> Trial:
        lab, place = self.lab, "run()"
        planned = next(
            p
            for p in self.plan.cells
            if (p.cell.study, p.cell.group, p.cell.scenario) == (like.study, like.group, like.scenario)
        )
        try:
            variant = documents._validate(Tree({"overlays": list(overlays), "system": system}), Variant)
        except Malformed as problem:
            raise MawlError(f"{place}: {problem}") from None
        arm, item = planned.arm, like.item if given is None else dataclasses.replace(like.item, input=given)
        if variant.system:
            arm, item = (
                Arm(subject_of(lab, variant.system, place), [], arm.timeout),
                dataclasses.replace(item, overlays=[]),
            )
        arm = dataclasses.replace(arm, layers=[*arm.layers, *lab.layers(variant.overlays, place)])
        order = order_for(lab, arm, item, like.repetition, self.plan.unread)
        [kept] = self._runner.get([(f"{planned.cell.name} {item.id} (further)", order)])
        trial = Trial(planned.cell, item, like.repetition, kept, self._evaluator, self._judge)
        if not variant.system:
            trial.metrics = {
                m.metric.name: reading(m.measure, trial, m.metric.name) for m in self.meters[like.study]
            }
        return trial

    def _ask_the_judge(self) -> None:
        judged = [BUILT_IN[name][1] for name in JUDGED]
        studies = {study for study, meters in self.meters.items() if any(m.measure in judged for m in meters)}
        trials = [trial for cell in self.trials.values() for trial in cell if trial.study in studies]
        if not (self._judge and trials):
            return
        executor, errors = ThreadPoolExecutor(self._runner.workers), []
        try:
            for done, judgement in enumerate(
                executor.map(lambda t: self._judge and t.runs and self._judge(t.runs[-1]), trials), 1
            ):
                trials[done - 1].judgement = judgement or None
                trials[done - 1].forget()
                self._say(f"{done:,} of {len(trials):,} runs judged")
                errors += [judgement.error] if judgement and judgement.error else []
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
        if errors:
            self.problems.append(f"The judge gave no rating for {plural(len(errors), 'run')}: {errors[0]}")

    def _measure_cell(self, planned: PlannedCell, meters: list[Meter]) -> None:
        cell, experiment = planned.cell, self.lab.experiment
        cell.scripted = experiment.scripted and experiment.model is None
        policy_spoke = False
        for trial in self.trials[cell.name]:
            trial.metrics = {m.metric.name: reading(m.measure, trial, m.metric.name) for m in meters}
            values = {name: None if value is None else float(value) for name, value in trial.metrics.items()}
            trace = trial.trace.relative_to(self._output).as_posix()
            runs = [run.id for run in trial.runs]
            cell.trials.append(
                TrialRecord(trial.item.id, trial.repetition, trace, runs, trial.failure, values)
            )
            cell.scripted |= trial.scripted
            self.models.update(step.name for step in trial.steps if step.kind == "model")
            policy_spoke |= any(step.ruling and step.ruling.verdict != "allow" for step in trial.steps)
            trial.forget()
        if not cell.failed and not any(trial.runs for trial in cell.trials):
            self.problems.append(
                f"{cell.name}: no agent, tool or model call was seen; `mawl doctor` may say why."
            )
        baseline = self.plan.baseline_of(planned).arm.layers
        added = [layer.name for layer in planned.arm.layers if layer.policy and layer not in baseline]
        if added and not policy_spoke:
            self.problems.append(f"{cell.name}: the policy of {', '.join(added)} allowed every call.")

    def _summarise(self, meter: Meter, cells: list[PlannedCell]) -> None:
        name = meter.metric.name
        readings: dict[str, dict[str, list[float]]] = {}
        for planned in cells:
            by_item = readings[planned.cell.name] = defaultdict(list)
            for trial in self.trials[planned.cell.name]:
                if (value := trial.metrics[name]) is not None:
                    by_item[trial.item.id].append(value)
        every = [value for by_item in readings.values() for values in by_item.values() for value in values]
        rate = bool(every) and all(isinstance(value, bool) for value in every)
        meter.metric = replace(meter.metric, rate=rate)
        if meter.asked_for and not every:
            why = (
                "it needs a judge (--judge and --judge-url)"
                if name in JUDGED and not self._judge
                else _NEEDS.get(name, "no run shows it")
            )
            study = cells[0].cell.study
            self.problems.append(f"{f'{study}: ' if study else ''}{name} was not measured: {why}.")
        tested = []
        for planned in cells:
            cell = planned.cell
            cell.estimates[name] = statistics.estimate(readings[cell.name], rate=rate)
            if not cell.is_baseline:
                baseline = readings[self.plan.baseline_of(planned).cell.name]
                cell.differences[name] = statistics.difference(baseline, readings[cell.name], rate=rate)
                tested += [(cell, p)] if (p := cell.differences[name].p) is not None else []
        for (cell, _), corrected in zip(tested, statistics.holm([p for _, p in tested]), strict=True):
            cell.differences[name] = replace(cell.differences[name], p_holm=corrected)


_NEEDS = {"goal_success": "no item has `expected`", "cost": "the price of the model is not known"}


def _name(cell: Cell, run: Planned) -> str:
    return f"{cell.name} {run.item.id} #{run.repetition}"


def _interleaved(named: tuple[str, Planned]) -> tuple[int, int, str, bytes]:
    """An item's scenarios run close together and in no fixed order, so that a slow hour favours none."""
    name, run = named
    return run.repetition, run.item.line, run.item.id, hashlib.sha256(name.encode(errors="replace")).digest()


def _without_effect(planned: PlannedCell, found: list[Kept]) -> list[str]:
    matched: dict[str, bool] = {}
    unapplied: dict[str, str] = {}
    for run, kept in zip(planned.runs, found, strict=True):
        changes = run.order.job.changes
        for index, change in enumerate(changes):
            if any(
                (later.kind, later.pattern) == (change.kind, change.pattern) for later in changes[index + 1 :]
            ) and change.kind in ("model", "results", "approve"):
                continue  # the later one is meant to win
            what = f"{change} (of {change.overlay})"
            if why := kept.outcome.unapplied.get(index):
                unapplied[what] = why
            matched[what] = matched.get(what, False) or index in kept.outcome.applied or bool(why)
    return [
        *(f"{what} could not be applied: {why}" for what, why in unapplied.items()),
        *(f"{what} matched no call" for what, did in matched.items() if not did),
    ]
