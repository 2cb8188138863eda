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
from mawl.lab.output import page
from mawl.lab.results import SCRIPTED, Cell, Results, TrialRecord
from mawl.lab.spec.discovery import Found, find_labs
from mawl.report.data import describe_run
from mawl.report.html import run_view
from mawl.server.follower import MAX_RUN_BYTES
from mawl.server.pages import scoring
from mawl.server.refusal import Refusal
from mawl.server.site import Page
from mawl.traces import Reader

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
            return f"{_address(lab)}/{_key(cell.name, trial.trace)}" if trial.runs else None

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
        path = _trace_of(trial, lab.output)
        with scoring(str(path)):
            named = (run for run in Reader([path]) if run.id in trial.runs)
            scored = [(run, self._evaluator(run)) for run in itertools.islice(named, _RUNS)]
        return Page(
            "trial.html",
            lambda: {
                "section": "Labs",
                "lab": _listed(lab),
                "cell": cell,
                "trial": trial,
                "scripted": SCRIPTED,
                "views": [
                    run_view(run, result, content=self._content, number=number)
                    for number, (run, result) in enumerate(scored, 1)
                ],
            },
            lambda: {
                "cell": cell.name,
                "scripted": cell.scripted,
                "trial": trial,
                "runs": [
                    {"run": result, "steps": describe_run(run, self._content)["steps"]}
                    for run, result in scored
                ],
            },
        )

    def _find(self, request: Request) -> tuple[Found, Results]:
        for lab in find_labs(self._workspaces):
            if _key(lab.output) == request.path_params["lab"]:
                if lab.results is None:
                    raise Refusal(404, lab.problem or f"{lab.name} has no results; `mawl lab run` makes them")
                return lab, lab.results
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


def _trace_of(trial: TrialRecord, output: Path) -> Path:
    """Results may have come from anyone, so the file that they name must be within their own folder."""
    try:
        path = (output / trial.trace).resolve(strict=True)
        usable = path.is_relative_to(output.resolve()) and path.is_file()
    except (OSError, ValueError, RuntimeError):
        usable = False
    if not usable:
        raise Refusal(404, "the run's trace is not in the lab's output folder; run the lab again")
    if path.stat().st_size > MAX_RUN_BYTES:
        raise Refusal(413, f"the run's trace is too large to show; use `mawl evaluate {path}`")
    return path


def _address(lab: Found) -> str:
    return f"/labs/{_key(lab.output)}"


def _key(*parts: str | Path) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, parts))).hexdigest()[:12]
