"""Picks the lowest-scoring runs when a report has no room for all."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import TypeVar

from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.results import RunResult
from mawl.traces.model import Run

T = TypeVar("T")


@dataclass
class Selection:
    detailed: list[tuple[Run, RunResult]]  # in the order of the input
    listed: list[RunResult]  # in that order too if all runs are there, and otherwise lowest first

    def worst(self, count: int) -> list[tuple[Run, RunResult]]:
        return sorted(self.detailed, key=lambda pair: _rank(pair[1]))[:count]


def select(evaluation: Evaluation, *, detailed: int, listed: int) -> Selection:
    runs: list[tuple[float, int, tuple[Run, RunResult]]] = []
    results: list[tuple[float, int, RunResult]] = []
    for position, (run, result) in enumerate(evaluation):
        _keep(runs, (-_rank(result), -position, (run, result)), detailed)
        _keep(results, (-_rank(result), -position, result), listed)
    everything = evaluation.summary.runs <= listed
    results.sort(key=lambda entry: entry[1] if everything else entry[:2], reverse=True)
    runs.sort(key=lambda entry: entry[1], reverse=True)
    in_full = [(evaluation.whole(run), result) for _, _, (run, result) in runs]
    return Selection(in_full, [entry[2] for entry in results])


def _keep(heap: list[tuple[float, int, T]], entry: tuple[float, int, T], room: int) -> None:
    if len(heap) < room:
        heapq.heappush(heap, entry)
    else:
        heapq.heappushpop(heap, entry)


def _rank(result: RunResult) -> float:
    """An incomplete run comes first. One with no score comes last, unless it has a finding or failed."""
    if result.missing and result.score is not None:
        return 0.0
    if result.score is not None:
        return result.score
    troubled = any(finding.severity != "info" for finding in result.findings)
    return 0.0 if troubled or result.status in ("failed", "blocked") else 101.0
