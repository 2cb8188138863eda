"""One run, its conversation, and a comparison."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import msgspec
from starlette.requests import Request

from mawl.evaluation import RunResult, compare
from mawl.report.data import describe_run
from mawl.report.html import run_view
from mawl.report.html.comparison import comparison_view
from mawl.report.html.content import Content
from mawl.server.charts import totals
from mawl.server.refusal import Refusal
from mawl.server.rows import OPEN, Row
from mawl.server.runs import WHOLE_BYTES, History
from mawl.server.service import Service
from mawl.server.site import Page, filters_of
from mawl.server.summaries import Summary
from mawl.traces import Run

MAX_COMPARED = 100  # runs on one side
MAX_COMPARED_SPANS = 200_000
TURNS = 25  # on a page

_SIDES = ("before", "after")


class _Paging(msgspec.Struct):
    page: Annotated[int, msgspec.Meta(ge=1, le=10**9)] | None = None


class RunPages:
    def __init__(self, service: Service, *, content: bool) -> None:
        self._service, self._runs, self._content = service, service.runs, content

    def by_path(self) -> dict[str, Callable[[Request], Page]]:
        return {
            "/runs/{id}": self._run,
            "/runs/{id}/conversation": self._conversation,
            "/compare": self._comparison,
        }

    def _conversation(self, request: Request) -> Page:
        """It opens at the page that has this run."""
        trace, catalog = self._find(request.path_params["id"]), self._service.catalog
        with catalog.reading() as stored:
            turns, position = stored.turns(trace)
            page = filters_of(request, _Paging)[1].page or position // TURNS + 1
            numbers = turns.oldest((page - 1) * TURNS, TURNS)
            rows, [own] = stored.rows(numbers), stored.rows([trace["number"]])
        if not turns:
            raise Refusal(404, "this run is in no conversation; `mawl.scope(conversation=...)` names one")
        summary = Summary.of(turns)
        found = {"turns": rows, "summary": summary, "page": page}
        shown = {"own": own, "totals": totals(summary), "per_page": TURNS, "shows_content": self._content}
        return Page(
            "conversation.html", lambda: found | shown | {"contents": self._contents(rows)}, lambda: found
        )

    def _contents(self, rows: list[Row]) -> Iterator[tuple[Row, Content | None]]:
        """Each turn's as the page reaches it, so that the runs are not all in memory at once."""
        history = History(self._runs)
        for row in rows:
            with scoring(row.id):
                run = self._runs.load(self._find(row.id), history) if self._content else None
            yield row, Content(run, shown=True) if run else None

    def _neighbours(self, trace: sqlite3.Row) -> dict[str, object] | None:
        """Where a run stands in its conversation."""
        with self._service.catalog.reading() as stored:
            turns, position = stored.turns(trace)
            if not turns:
                return None
            earlier = stored.rows(turns.oldest(position - 1, 1) if position else [])
            later = stored.rows(turns.oldest(position + 1, 1))
        return {"number": position + 1, "of": len(turns), "earlier": earlier, "later": later}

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
                "turn": self._neighbours(trace),
                "scored_spans": run.span_count if cut else None,
                "is_shortened": trace["bytes"] > WHOLE_BYTES,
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
            run = self._runs.load(trace, History(self._runs))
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
