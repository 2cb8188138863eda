"""One execution of a lab: makes its runs, measures them and compares the scenarios."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from mawl._internal import documents
from mawl._internal.syntax import Malformed
from mawl.errors import MawlError
from mawl.evaluation import Evaluator
from mawl.evaluation.judge import Judge
from mawl.evaluation.results import Judgement
from mawl.evaluation.words import plural
from mawl.lab import statistics
from mawl.lab.execution.cache import write
from mawl.lab.execution.runner import Runner
from mawl.lab.execution.working_folder import MOST_KEPT
from mawl.lab.jobs import RunInputs, RunOutcome
from mawl.lab.metrics import BUILT_IN, JUDGED, Meter, reading
from mawl.lab.results import Cell, TrialRecord
from mawl.lab.spec.datasets import Item
from mawl.lab.spec.plan import Plan, Planned, PlannedCell
from mawl.lab.spec.run_requests import Arm, as_text, request_for, resolve_system
from mawl.lab.spec.schema import Variant
from mawl.lab.stored_runs import StoredItem
from mawl.lab.trials import Trial

_NEEDS = {"goal_success": "no item has `expected`", "cost": "no model with a known price was called"}
_NO_JUDGE = "it needs a judge (--judge and --judge-url)"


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
        self._problems: list[str] = []
        self._item_files: dict[int, str] = {}  # by the item's identity
        self._further: list[tuple[RunInputs, RunOutcome]] = []

    @property
    def problems(self) -> list[str]:
        return [*self._problems, *(f"Further runs: {what}." for what in _without_effect(self._further))]

    def run(self) -> None:
        named = [(_name(planned.cell, run), run) for planned in self.plan.cells for run in planned.runs]
        named.sort(key=_interleaved)
        found = self._runner.get([(name, run.request) for name, run in named])
        kept = {id(run): one for (_, run), one in zip(named, found, strict=True)}
        for planned in self.plan.cells:
            cell, runs = planned.cell, [(run, kept[id(run)]) for run in planned.runs]
            cell.problems += _without_effect((run.request.inputs, one.outcome) for run, one in runs)
            if large := sum(one.outcome.wrote_too_much for _, one in runs):
                self._problems.append(
                    f"{cell.name}: {plural(large, 'run')} wrote over {MOST_KEPT >> 20} MiB of files, "
                    "which were not kept."
                )
            self.trials[cell.name] = [
                Trial(cell, run.item, run.repetition, one, self._evaluator, self._judge) for run, one in runs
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
            variant = documents.validate({"overlays": list(overlays), "system": system}, Variant)
        except Malformed as problem:
            raise MawlError(f"{place}: {problem}") from None
        arm, item = planned.arm, like.item if given is None else dataclasses.replace(like.item, input=given)
        if variant.system:
            arm, item = (
                Arm(resolve_system(lab, variant.system, place), [], arm.timeout),
                dataclasses.replace(item, overlays=[]),
            )
        arm = dataclasses.replace(arm, layers=[*arm.layers, *lab.layers(variant.overlays, place)])
        request = request_for(lab, arm, item, like.repetition, self.plan.unread)
        [kept] = self._runner.get([(f"{planned.cell.name} {item.id} (further)", request)])
        self._further.append((request.inputs, kept.outcome))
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
        trials = [trial for trial in trials if not trial.failed]
        if not (self._judge and trials):
            return

        def judge(trial: Trial) -> Judgement | None:
            trial.judgement = self._judge(trial.runs[-1]) if self._judge and trial.runs else None
            trial.forget()
            return trial.judgement

        executor, errors = ThreadPoolExecutor(self._runner.workers), []
        try:
            for done, judgement in enumerate(executor.map(judge, trials), 1):
                self._say(f"{done:,} of {len(trials):,} runs judged")
                errors += [judgement.error] if judgement and judgement.error else []
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
        if errors:
            self._problems.append(f"The judge gave no rating for {plural(len(errors), 'run')}: {errors[0]}")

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
                TrialRecord(
                    trial.item.id,
                    trial.repetition,
                    trace,
                    runs,
                    trial.failure,
                    values,
                    self._keep(trial.item),
                )
            )
            cell.scripted |= trial.scripted
            self.models.update(step.name for step in trial.steps if step.kind == "model")
            policy_spoke |= any(step.ruling and step.ruling.verdict != "allow" for step in trial.steps)
            trial.forget()
        if not cell.failed and not any(trial.runs for trial in cell.trials):
            self._problems.append(
                f"{cell.name}: no agent, tool or model call was seen; `mawl doctor` may say why."
            )
        baseline = self.plan.baseline_of(planned)
        added = [
            layer.name for layer in planned.arm.layers if layer.policy and layer not in baseline.arm.layers
        ]
        if added and not policy_spoke:
            self._problems.append(f"{cell.name}: its policy ({', '.join(added)}) allowed every call.")
        elif not (cell.is_baseline or cell.problems) and self._went_alike(cell, baseline.cell):
            self._problems.append(
                f"{cell.name}: each run had the same calls and answer as its baseline's, "
                "so its overlays may have no effect."
            )

    def _keep(self, item: Item) -> str:
        """Stores an item for the page of a run, apart from the results, which hold no content."""
        if id(item) not in self._item_files:
            given, expected = (None if one is None else as_text(one) for one in (item.input, item.expected))
            fields = {as_text(name): as_text(value) for name, value in item.fields.items()}
            content = msgspec.json.encode(StoredItem(given, expected, fields))
            # With no suffix, so that it is not taken for a trace or an outcome.
            name = self._item_files[id(item)] = f"runs/items/{hashlib.sha256(content).hexdigest()[:32]}"
            if not (self._output / name).exists():
                write(self._output / name, content)
        return self._item_files[id(item)]

    def _went_alike(self, cell: Cell, baseline: Cell) -> bool:
        """The only sign of a variable or an argument that is ignored, or of a patch to an idle agent."""
        theirs = {(trial.item.id, trial.repetition): trial for trial in self.trials[baseline.name]}

        def alike(trial: Trial) -> bool:
            if trial.failed or (other := theirs.get((trial.item.id, trial.repetition))) is None:
                return False
            same = trial.fingerprint == other.fingerprint
            trial.forget()
            other.forget()
            return same

        return all(map(alike, self.trials[cell.name]))

    def _summarise(self, meter: Meter, cells: list[PlannedCell]) -> None:
        name = meter.metric.name
        readings = {planned.cell.name: _by_item(self.trials[planned.cell.name], name) for planned in cells}
        every = [value for by_item in readings.values() for values in by_item.values() for value in values]
        rate = bool(every) and all(isinstance(value, bool) for value in every)
        if meter.asked_for and not every:
            why = _NEEDS.get(name, "no run shows it") if self._judge or name not in JUDGED else _NO_JUDGE
            self._problems.append(
                f"{cells[0].cell.study}: {name} was not measured: {why}.".removeprefix(": ")
            )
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
        largest = max(abs(planned.cell.estimates[name].mean or 0) for planned in cells)
        meter.metric = replace(meter.metric, rate=rate, largest=largest)


def _by_item(trials: list[Trial], metric: str) -> dict[str, list[float]]:
    readings = defaultdict(list)
    for trial in trials:
        if (value := trial.metrics[metric]) is not None:
            readings[trial.item.id].append(value)
    return readings


def _name(cell: Cell, run: Planned) -> str:
    return f"{cell.name} {run.item.id} #{run.repetition}"


def _interleaved(named: tuple[str, Planned]) -> tuple[int, int, str, bytes]:
    """An item's scenarios run close together and in no fixed order, so that a slow hour favours none."""
    name, run = named
    return run.repetition, run.item.line, run.item.id, hashlib.sha256(name.encode(errors="replace")).digest()


def _without_effect(runs: Iterable[tuple[RunInputs, RunOutcome]]) -> list[str]:
    matched: dict[str, bool] = {}
    unapplied: dict[str, str] = {}
    for inputs, outcome in runs:
        for index, change in enumerate(inputs.changes):
            if any(later.replaces(change) for later in inputs.changes[index + 1 :]):
                continue
            if why := outcome.unapplied.get(index):
                unapplied[str(change)] = why
            matched[str(change)] = matched.get(str(change), False) or index in outcome.applied or bool(why)
    return [
        *(f"{what} could not be applied: {why}" for what, why in unapplied.items()),
        *(f"{what} matched no call" for what, did in matched.items() if not did),
    ]
