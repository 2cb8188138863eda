"""Expands an experiment into its cells and runs."""

from __future__ import annotations

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mawl._internal.suggestions import suggest
from mawl._internal.syntax import Location
from mawl.errors import MawlError
from mawl.lab.jobs import RunRequest
from mawl.lab.results import Cell
from mawl.lab.spec.datasets import Item
from mawl.lab.spec.folder import Lab, Layer
from mawl.lab.spec.run_requests import Arm, ResolvedSystem, request_for, resolve_system
from mawl.lab.spec.schema import Model, Study, Variant
from mawl.policy.globs import matcher

MAX_RUNS = 100_000

Placed = tuple[Variant, Location]


@dataclass(frozen=True)
class Slice:
    """The part of an experiment to run."""

    max_runs: int | None = None
    limit: int | None = None
    only: Sequence[str] = ()


@dataclass(frozen=True)
class Planned:
    item: Item
    repetition: int  # from 1
    request: RunRequest


@dataclass
class PlannedCell:
    cell: Cell  # its results are filled in later
    arm: Arm
    items: list[Item]
    n_runs: int
    runs: list[Planned] = field(default_factory=list)
    workflow: Any = None  # as its patches leave it


class Settings:
    """A study's keys, each from the study if it is written there, and else from the top."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.name, top = name, lab.experiment
        own = top.studies.get(name, Study())
        self._written = own.model_fields_set
        inherited = {"description": ""} | ({"baseline": None} if "scenarios" in self._written else {})
        self.study: Study = top.model_copy(
            update=inherited | {key: getattr(own, key) for key in self._written}
        )

    def at(self, key: str) -> Location:
        return ("studies", self.name, key) if key in self._written else (key,)


class Plan:
    def __init__(self, lab: Lab, part: Slice) -> None:
        self.lab = lab
        self._systems: dict[Location, ResolvedSystem] = {}
        studies = [Settings(lab, name) for name in lab.experiment.studies or [""]]
        self.cells = _chosen([cell for study in studies for cell in self._cells(study, part)], part.only)
        self._baselines = {_group(planned): planned for planned in self.cells if planned.cell.is_baseline}
        self.unread: list[str] = []
        self.studies = [study for study in studies if any(c.cell.study == study.name for c in self.cells)]
        if (count := sum(len(cell.items) * cell.n_runs for cell in self.cells)) > MAX_RUNS:
            raise MawlError(f"{lab.file}: that makes {count:,} runs, which is over the limit of {MAX_RUNS:,}")

    def build_requests(self, output: Path) -> None:
        """Builds each cell's run requests. Call it last, when all of the lab's own files are known."""
        for item in (item for cell in self.cells for item in cell.items):
            self.lab.layers(item.overlays, item.place, item.source)
        self.unread = sorted(map(str, {*self.lab.own_files, output}))
        loaded: dict[tuple[Path | None, str], Any] = {}
        for cell in self.cells:
            cell.runs = [
                Planned(item, repetition, request_for(self.lab, cell.arm, item, repetition, self.unread))
                for item in cell.items
                for repetition in range(1, cell.n_runs + 1)
            ]
            key = (
                cell.arm.system.workflow,
                json.dumps([layer.overlay.patch for layer in _patching(cell.arm)]),
            )
            if key not in loaded:
                loaded[key] = _patched(cell.arm, self.lab.experiment.model)
            cell.workflow = loaded[key]
        for cell in self.cells:
            if not cell.cell.is_baseline and _are_alike(cell, self.baseline_of(cell)):
                cell.cell.problems.append("its overlays change nothing, so it is the baseline over again")
        if self.lab.experiment.model:
            self._note_replaced_models()

    def _note_replaced_models(self) -> None:
        first: dict[object, PlannedCell] = {}
        for cell in self.cells:
            if (path := cell.arm.system.workflow) and _choose_other_models(
                cell, first.setdefault((cell.cell.study, path), cell)
            ):
                cell.cell.problems.append("the lab's model (--model) replaces the one that its patch chooses")

    def baseline_of(self, planned: PlannedCell) -> PlannedCell:
        return self._baselines[_group(planned)]

    def _cells(self, settings: Settings, part: Slice) -> Iterator[PlannedCell]:
        lab, study = self.lab, settings.study
        baseline = study.baseline or next(iter(study.scenarios))
        if baseline not in study.scenarios:
            advice = suggest(baseline, study.scenarios)
            raise MawlError(
                f"{lab.place(*settings.at('baseline'))}: there is no scenario {baseline!r}; {advice}"
            )
        if math.prod(map(len, [study.scenarios, *study.factors.values()])) > MAX_RUNS // 100:
            raise MawlError(
                f"{lab.place(*settings.at('factors'))}: that is over the limit of {MAX_RUNS // 100:,} cells"
            )
        for levels in itertools.product(*study.factors.values()):
            factors = dict(zip(study.factors, levels, strict=True))
            group = [
                (study.factors[f][level], (*settings.at("factors"), f, level)) for f, level in factors.items()
            ]
            for name in sorted(study.scenarios, key=lambda name: name != baseline):
                scenario = study.scenarios[name]
                cell = Cell(
                    study=settings.name,
                    factors=factors,
                    scenario=name,
                    is_baseline=name == baseline,
                    description=scenario.description,
                )
                yield self._cell(
                    cell, settings, [*group, (scenario, (*settings.at("scenarios"), name))], part
                )

    def _cell(self, cell: Cell, settings: Settings, variants: list[Placed], part: Slice) -> PlannedCell:
        lab, study = self.lab, settings.study

        def last(key: str) -> tuple[Any, Location]:
            written = [
                (getattr(study, key), settings.at(key)),
                *((getattr(v, key), (*at, key)) for v, at in variants),
            ]
            for value, at in reversed(written):
                if value is not None:
                    return value, at
            raise MawlError(f"{lab.place(*variants[-1][1])}: {cell.name} has no `{key}`")

        system, at = last("system")
        if at not in self._systems:
            self._systems[at] = resolve_system(lab, system, lab.place(*at))
        layers = [
            layer for variant, where in variants for layer in lab.layers(variant.overlays, lab.place(*where))
        ]
        items = lab.items(*last("dataset"))[: part.limit]
        n_runs = min(study.n_runs, part.max_runs or study.n_runs)
        return PlannedCell(cell, Arm(self._systems[at], layers, study.timeout), items, n_runs)


def _group(planned: PlannedCell) -> tuple[str, str]:
    return planned.cell.study, planned.cell.group


def _chosen(cells: list[PlannedCell], only: Sequence[str]) -> list[PlannedCell]:
    """With their baselines. Two scenarios choose both, and a scenario and a level choose where they meet."""
    parts = [_parts(planned.cell) for planned in cells]
    alternatives: dict[frozenset[str], set[int]] = defaultdict(set)
    for pattern in (pattern.strip() for given in only for pattern in given.split(",")):
        matches = matcher(pattern)
        found = {(n, kind) for n, names in enumerate(parts) for kind in names if matches(names[kind])}
        if not found:
            known = dict.fromkeys(
                name for names in parts for name in names.values() if name and "/" not in name
            )
            raise MawlError(f"--only {pattern} matches no cell; {suggest(pattern, known)}")
        kinds = frozenset(kind for _, kind in found)
        alternatives[kinds - {"cell"} or kinds] |= {n for n, _ in found}
    wanted = set(range(len(cells))).intersection(*alternatives.values())
    if not wanted:
        raise MawlError(f"--only: no cell has all of {', '.join(only)}")
    groups = {_group(cells[n]) for n in wanted}
    return [c for n, c in enumerate(cells) if n in wanted or (c.cell.is_baseline and _group(c) in groups)]


def _parts(cell: Cell) -> dict[str, str]:
    levels = {f"factor {name}": level for name, level in cell.factors.items()}
    return {"cell": cell.name, "study": cell.study, **levels, "scenario": cell.scenario}


def _patching(arm: Arm) -> list[Layer]:
    return [layer for layer in arm.layers if layer.overlay.patch]


def _patched(arm: Arm, model: Model | None) -> Any:
    """A patch that breaks the workflow, or a model that it cannot take, is found before any run."""
    if arm.system.workflow is None:
        return None
    from mawl import workflows

    patching = _patching(arm)
    try:
        workflow = workflows.load(arm.system.workflow, [layer.overlay.patch or {} for layer in patching])
    except MawlError as error:
        places = ", ".join(dict.fromkeys(layer.place for layer in patching))
        raise MawlError(f"{error}{f' (patched by {places})' if places else ''}") from None
    if model:
        workflow.with_model(model.name, model.url, model.key_env)
    return workflow.spec


def _choose_other_models(one: PlannedCell, other: PlannedCell) -> bool:
    ours, theirs = (
        {
            agent: cell.workflow.model_of(agent).model_dump(include={"name", "url"})
            for agent in cell.workflow.agents
        }
        for cell in (one, other)
    )
    return any(ours[agent] != theirs[agent] for agent in ours.keys() & theirs.keys())


def _are_alike(one: PlannedCell, other: PlannedCell) -> bool:
    def essence(cell: PlannedCell) -> object:
        inputs = [run.request.inputs for run in cell.runs]
        return (
            cell.workflow,
            cell.arm.system.cwd,
            [(j.command, j.env, j.item, j.policies, j.changes) for j in inputs],
        )

    return essence(one) == essence(other)
