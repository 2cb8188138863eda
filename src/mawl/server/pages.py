"""The list of runs, one run, a comparison, and the problems that recur."""

from __future__ import annotations

import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, get_args
from urllib.parse import urlencode

import msgspec
from starlette.requests import Request

from mawl.evaluation import RunResult, compare
from mawl.evaluation.dimensions import DIMENSIONS
from mawl.evaluation.results import SEVERITIES
from mawl.report.data import describe_run
from mawl.report.html import run_view
from mawl.report.html.comparison import comparison_view
from mawl.server.refusal import Refusal
from mawl.server.runs import OPEN, SUMMED, Filters, State
from mawl.server.service import Service
from mawl.server.site import Page, filters_of
from mawl.traces import Run

MAX_COMPARED = 100  # runs on one side
MAX_COMPARED_SPANS = 200_000

_SIDES = ("before", "after")
_PERIODS = {"1h": 3600, "24h": 86400, "7d": 7 * 86400}
_SHOWN_PROBLEMS = 200


class _ProblemFilters(msgspec.Struct, forbid_unknown_fields=True):
    service: str | None = None
    since: Literal["1h", "24h", "7d"] | None = None


class RunPages:
    def __init__(self, service: Service, *, content: bool) -> None:
        self._service, self._runs, self._content = service, service.runs, content

    def by_path(self) -> dict[str, Callable[[Request], Page]]:
        return {
            "/runs": self._list,
            "/runs/{id}": self._run,
            "/compare": self._comparison,
            "/problems": self._problems,
        }

    def _list(self, request: Request) -> Page:
        query, filters = filters_of(request, Filters)
        listing = self._runs.matching(filters)
        return Page(
            "runs.html",
            lambda: {
                "listing": listing,
                "filters": filters,
                "filtered": query.keys() - {"order", "page"},
                "link": lambda **changes: "/runs?" + urlencode(query | {"page": 1} | changes),
                "services": self._runs.services(),
                "states": get_args(State),
                "open": OPEN,
                "severities": SEVERITIES,
                "rules": sorted(rule.id for rule in self._service.rules),
                "summed": SUMMED,
                "dimensions": len(DIMENSIONS),
                "address": str(request.base_url).rstrip("/"),
            },
            lambda: msgspec.structs.asdict(listing),
        )

    def _problems(self, request: Request) -> Page:
        _, filters = filters_of(request, _ProblemFilters)
        since = time.time() - _PERIODS[filters.since] if filters.since else 0
        found = msgspec.structs.asdict(self._runs.problems(filters.service, since))
        return Page(
            "problems.html",
            lambda: {
                **found,
                "filters": filters,
                "services": self._runs.services(),
                "periods": _PERIODS,
                "shown": _SHOWN_PROBLEMS,
            },
            lambda: found,
        )

    def _run(self, request: Request) -> Page:
        trace = self._find(request.path_params["id"])
        run, result = self._scored(trace)
        running, cut = trace["status"] in OPEN, bool(trace["cut"])
        status = trace["status"] if running or trace["status"] == "paused" else result.status
        return Page(
            "one.html",
            lambda: {
                "run": run_view(run, result, content=self._content) | {"status": status},
                "running": running,
                "scored_spans": run.span_count if cut else None,
            },
            lambda: {
                "running": running,
                "cut": cut,
                "run": result,
                "steps": describe_run(run, self._content)["steps"],
            },
        )

    def _comparison(self, request: Request) -> Page:
        sides = [self._side(request, side) for side in _SIDES]
        if sum(trace["spans"] for side in sides for trace in side) > MAX_COMPARED_SPANS:
            raise Refusal(400, f"these runs have over {MAX_COMPARED_SPANS:,} spans; use `mawl compare`")
        before, after = ([self._scored(trace)[1] for trace in side] for side in sides)
        partial = [t["id"] for side in sides for t in side if t["cut"] or t["status"] in OPEN]
        comparison = compare(before, after)
        return Page(
            "comparison.html",
            lambda: comparison_view(comparison) | {"before": before, "after": after, "partial": partial},
            lambda: msgspec.structs.asdict(comparison) | {"partial": partial},
        )

    def _side(self, request: Request, side: str) -> list[sqlite3.Row]:
        ids = [one for given in request.query_params.getlist(side) for one in given.replace(",", " ").split()]
        if not 0 < len(ids) <= MAX_COMPARED:
            raise Refusal(400, f"choose 1 to {MAX_COMPARED} runs for each of `before` and `after`")
        return list({trace["id"]: trace for trace in map(self._find, ids)}.values())

    def _find(self, given: str) -> sqlite3.Row:
        found = self._runs.starting_with(given.lower()) if re.fullmatch("[0-9a-fA-F]{1,32}", given) else []
        if not found:
            raise Refusal(
                404, f"no run's id starts with {given[:40]}; it may not be scored yet, or be pruned"
            )
        if len(found) > 1:
            raise Refusal(400, f"{given} is the start of several runs' ids; give more of it")
        return found[0]

    def _scored(self, trace: sqlite3.Row) -> tuple[Run, RunResult]:
        with scoring(trace["id"]):
            run = self._runs.load(trace)
            result = run and self._service.evaluator(run)
        if not (run and result):
            raise Refusal(404, f"the spans of run {trace['id']} have left the store")
        return run, result


@contextmanager
def scoring(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Refusal(
            500, f"this run cannot be scored ({type(error).__name__}); `mawl evaluate {name}` says why"
        ) from None
