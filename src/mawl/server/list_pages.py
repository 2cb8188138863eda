"""The pages about many runs: the overview, the list and the problems. All take the same filters."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from starlette.requests import Request

from mawl.evaluation.dimensions import DIMENSIONS
from mawl.server import charts
from mawl.server.bitmaps import Selection
from mawl.server.catalog import Stored
from mawl.server.query import CHOICES, Query
from mawl.server.rows import OPEN, problem_key
from mawl.server.service import Service
from mawl.server.site import Page
from mawl.server.summaries import MOST_PROBLEMS, Summary, periods_of, problems_of

PAGE = 50

_TOP_PROBLEMS = 6


class ListPages:
    def __init__(self, service: Service) -> None:
        self._catalog = service.catalog

    def by_path(self) -> dict[str, Callable[[Request], Page]]:
        return {
            "/": self._overview,
            "/overview": self._overview,
            "/runs": self._list,
            "/problems": self._problems,
        }

    def _overview(self, request: Request) -> Page:
        query = Query(request.query_params)
        with self._catalog.reading() as stored:
            runs = query.select(stored)
            problems, total = problems_of(runs, stored, _TOP_PROBLEMS)
        summary = Summary.of(runs)
        seconds, periods = periods_of(runs, *_time_span(query, runs)) if runs else (0, [])
        found = {"summary": summary, "period_seconds": seconds, "periods": periods, "problems": problems}

        def drawn() -> dict[str, object]:
            return {"problem_count": total, "charts": charts.draw(query, summary, periods, seconds)}

        return _page("overview.html", request, query, stored, found, drawn)

    def _list(self, request: Request) -> Page:
        query = Query(request.query_params)
        with self._catalog.reading() as stored:
            runs = query.select(stored)
            rows = stored.rows(query.ordered(runs, PAGE))
        summary = Summary.of(runs)
        found = {"runs": rows, "total": summary.runs, "more": summary.runs > query.page * PAGE}

        def shown() -> dict[str, object]:
            totals = charts.totals(summary, query)
            return {"totals": totals, "per_page": PAGE, "open": OPEN, "dimensions": len(DIMENSIONS)}

        return _page("runs.html", request, query, stored, found | {"summary": summary}, shown)

    def _problems(self, request: Request) -> Page:
        query = Query(request.query_params)
        with self._catalog.reading() as stored:
            runs = query.select(stored)
            problems, total = problems_of(runs, stored, MOST_PROBLEMS)
        found = {"problems": problems, "total": total, "runs": len(runs)}
        return _page("problems.html", request, query, stored, found, dict)


def _page(
    template: str,
    request: Request,
    query: Query,
    stored: Stored,
    found: Mapping[str, object],
    more: Callable[[], Mapping[str, object]],
) -> Page:
    common = {
        "query": query,
        "choices": CHOICES | stored.menus,
        "has_runs": bool(stored.runs),
        "problem_key": problem_key,
        "address": str(request.base_url).rstrip("/"),
    }
    return Page(template, lambda: {**common, **found, **more()}, lambda: found, query.mistakes)


def _time_span(query: Query, runs: Selection) -> tuple[int, int]:
    """The one that was asked for, or else that of the runs."""
    first, last = runs.first_and_last_start()
    end = max(last, time.time_ns()) if "since" in query.values else last
    until = query.values["until"] + 999 if "until" in query.values else end
    return max(query.values.get("since", first), 0), min(until, 2**63)
