"""The labs of a workspace, their stored results, and the runs behind a cell. No lab's code is ever run."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from markupsafe import Markup
from starlette.requests import Request

from mawl.evaluation import Evaluator
from mawl.evaluation.results import RunResult
from mawl.lab import captured, stored_runs
from mawl.lab.jobs import RunOutcome
from mawl.lab.output import formatting, page
from mawl.lab.results import SCRIPTED, Cell, Results, TrialRecord
from mawl.lab.spec.discovery import Found, find_labs
from mawl.report.data import describe_run
from mawl.report.html import run_view
from mawl.report.html.content import Content
from mawl.server.pages import scoring
from mawl.server.refusal import Refusal
from mawl.server.runs import WHOLE_BYTES
from mawl.server.site import Page
from mawl.traces import Reader, Run

_RUNS = 20  # of one trial


class LabPages:
    """An address holds digests, which are compared with those of what was found. It never holds a path."""

    def __init__(self, workspaces: Sequence[Path], *, content: bool) -> None:
        self._workspaces, self._content = workspaces, content
        self._evaluator = Evaluator()  # as the lab scored them; the server's policy is for other apps

    def by_path(self) -> dict[str, Callable[[Request], Page]]:
        return {"/labs": self._list, "/labs/{lab}": self._lab, "/labs/{lab}/{trial}": self._trial}

    def _list(self, _: Request) -> Page:
        labs = {"labs": list(map(_listed, find_labs(self._workspaces)))}
        return Page("labs.html", lambda: labs | {"section": "Labs", "scripted": SCRIPTED}, lambda: labs)

    def _lab(self, request: Request) -> Page:
        lab, results = self._find(request)

        def link(cell: Cell, trial: TrialRecord) -> str | None:
            is_stored = trial.runs or stored_runs.file_in(lab.output, trial.trace)
            return f"{_address(lab)}/{_key(cell.name, trial.trace)}" if is_stored else None

        return Page(
            "lab.html",
            lambda: {
                "section": "Labs",
                "name": lab.name,
                "lab_style": Markup(page.STYLE),
                "body": page.body(results, lab.output, link=link),
            },
            lambda: {
                "results": results,
                "links": {cell.name: [link(cell, one) for one in cell.trials] for cell in results.cells},
            },
        )

    def _trial(self, request: Request) -> Page:
        lab, results = self._find(request)
        trials = {_key(cell.name, one.trace): (cell, one) for cell in results.cells for one in cell.trials}
        if request.path_params["trial"] not in trials:
            raise Refusal(404, "the lab's latest results have no such run")
        cell, trial = trials[request.path_params["trial"]]
        scored = self._scored(trial, lab.output) if trial.runs else []
        item = stored_runs.item_of(trial, lab.output) if self._content else None
        outcome = stored_runs.outcome_of(trial, lab.output) if self._content else None
        return Page(
            "trial.html",
            lambda: {
                "section": "Labs",
                "lab": _listed(lab),
                "cell": cell,
                "trial": trial,
                "scripted": SCRIPTED,
                "lab_style": Markup(page.STYLE),
                "metrics": _readings(results, cell, trial),
                "texts": _texts(item, outcome) if self._content else None,
                "in_full": Content.value,
                "views": [
                    run_view(run, result, content=self._content, number=number)
                    for number, (run, result) in enumerate(scored, 1)
                ],
            },
            lambda: {
                "cell": cell.name,
                "scripted": cell.scripted,
                "trial": trial,
                "item": item,
                "answer": outcome and outcome.stdout.strip(),
                "stderr": outcome and outcome.stderr,
                "runs": [
                    {"run": result, "steps": describe_run(run, self._content)["steps"]}
                    for run, result in scored
                ],
            },
        )

    def _scored(self, trial: TrialRecord, output: Path) -> list[tuple[Run, RunResult]]:
        if (path := stored_runs.file_in(output, trial.trace)) is None:
            raise Refusal(404, "the run's trace is not in the lab's output folder; run the lab again")
        if path.stat().st_size > WHOLE_BYTES:
            raise Refusal(413, f"the run's trace is too large to show; use `mawl evaluate {path}`")
        with scoring(str(path)):
            named = (run for run in Reader([path]) if run.id in trial.runs)
            return [(run, self._evaluator(run)) for run in itertools.islice(named, _RUNS)]

    def _find(self, request: Request) -> tuple[Found, Results]:
        for lab in find_labs(self._workspaces):
            if _key(lab.output) == request.path_params["lab"]:
                if lab.results is None:
                    raise Refusal(404, lab.problem or f"{lab.name} has no results; `mawl lab run` makes them")
                return lab, captured.for_reader(lab.results, lab.output, content=self._content)
        raise Refusal(404, "the workspace has no such lab")


def _listed(lab: Found) -> dict[str, object]:
    results = lab.results
    return {
        "name": lab.name,
        "description": lab.description,
        "folder": str(lab.folder),
        "problem": lab.problem,
        "link": _address(lab) if results else None,
        "results": results
        and {
            "finished": results.finished,
            "scripted": results.scripted,
            "cells": len(results.cells),
            "runs": results.runs,
            "failed": results.failed,
        },
    }


def _readings(results: Results, cell: Cell, trial: TrialRecord) -> list[tuple[str, str | None]]:
    """Each metric's title, and its value if it was measured."""
    metrics = [metric for study in results.studies if study.name == cell.study for metric in study.metrics]
    values = ((metric, trial.metrics.get(metric.name)) for metric in metrics if metric.name != "failed")
    return [(m.title, None if value is None else formatting.reading(value, m)) for m, value in values]


def _texts(
    item: stored_runs.StoredItem | None, outcome: RunOutcome | None
) -> list[tuple[str, str | None, str]]:
    """A heading, a text, and what to say if there is none."""
    gone = "This is not in the lab's output folder. `mawl lab run` stores it."
    further = {"Expected": item.expected, **item.fields} if item else {}
    further["Standard error"] = outcome.stderr.strip() if outcome else None
    return [
        ("Input", item.input if item else None, "The item has none." if item else gone),
        ("Answer", outcome.stdout.strip() if outcome else None, "It printed nothing." if outcome else gone),
        *((title, text, "") for title, text in further.items() if text),
    ]


def _address(lab: Found) -> str:
    return f"/labs/{_key(lab.output)}"


def _key(*parts: str | Path) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:12]
