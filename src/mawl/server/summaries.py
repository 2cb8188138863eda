"""What many runs add up to: in all, over time, and as ranked problems."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from itertools import takewhile

from msgspec import Struct

from mawl.evaluation.problems import EXAMPLES, Problem, group
from mawl.evaluation.results import SEVERITIES
from mawl.server.bitmaps import Selection
from mawl.server.catalog import Stored
from mawl.server.rows import COST, DENIALS, OPEN, PROBLEM, SCORE, SCRIPTED, UNITS, problem_key
from mawl.traces.span import EPOCH

MOST_PROBLEMS = 200

_MOST_PERIODS = 32
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_LENGTHS = (  # of a period, in seconds
    *(1, 2, 5, 15, 30),
    *(_MINUTE * count for count in (1, 2, 5, 15, 30)),
    *(_HOUR * count for count in (1, 2, 3, 6, 12)),
    *(_DAY * count for count in (1, 2, 7, 14, 30, 90, 365, 3650, 36500)),
)


class Summary(Struct):
    """`None` means that no run was measured."""

    runs: int
    running: int  # or waiting
    failed: int
    with_errors: int  # crashed, or with an error or a critical finding
    denied: int  # with a refused call
    scored: int
    mean_score: float | None
    priced: int
    cost_usd: float | None
    scripted: int

    @classmethod
    def of(cls, runs: Selection) -> Summary:
        scored, priced = runs.count(SCORE), runs.count(COST)
        return cls(
            runs=len(runs),
            running=sum(runs.count(f"status:{status}") for status in OPEN),
            failed=runs.count("status:failed"),
            with_errors=runs.count("severity:error"),
            denied=runs.count(DENIALS),
            scored=scored,
            mean_score=round(runs.sum(SCORE) / UNITS[SCORE] / scored, 1) if scored else None,
            priced=priced,
            cost_usd=runs.sum(COST) / UNITS[COST] if priced else None,
            scripted=runs.count(SCRIPTED),
        )


class Period(Struct):
    """Its times are as the filters take them, so both are included."""

    since: str
    until: str
    summary: Summary


def periods_of(runs: Selection, since: int, until: int) -> tuple[int, list[Period]]:
    """Cuts a time span at round times. Gives the seconds in a whole period, and the periods."""
    first, last = since // 10**9, until // 10**9
    seconds = next(length for length in _LENGTHS if last // length - first // length < _MOST_PERIODS)
    length, periods = seconds * 10**9, []
    for start in range(since - since % length, until + 1, length):
        inside = runs.between(start, start + length - 1)
        periods.append(Period(_written(start), _written(start + length - 1), Summary.of(inside)))
    return seconds, periods


def problems_of(runs: Selection, stored: Stored, most: int) -> tuple[list[Problem], int]:
    """Those in the most runs, as `mawl problems` gives them, and how many there are in all."""
    counts: dict[str, int] = {}
    for block, bits in runs.parts:
        for term, planes in block.planes.items():
            if term.startswith(PROBLEM) and (found := bits & planes[0]):
                counts[term] = counts.get(term, 0) + found.bit_count()
    ranked = Counter(counts).most_common()
    least = ranked[:most][-1][1] if ranked else 0  # among those in so many runs, the severity decides
    chosen = takewhile(lambda counted: counted[1] >= least, ranked[:MOST_PROBLEMS])
    problems = [one for term, count in chosen for one in _described(runs.having(term), stored, term, count)]
    problems.sort(
        key=lambda p: (-p.runs, -SEVERITIES.index(p.severity), p.rule, p.agent or "", p.subject or "")
    )
    return problems[:most], len(ranked)


def _described(runs: Selection, stored: Stored, term: str, count: int) -> Iterator[Problem]:
    """Its words and times are from its first run and its last few, and its counts from the bitmaps."""
    first = Selection(runs.parts[:1]).oldest(0, 1)
    for problem in group(stored.faults(dict.fromkeys([*first, *runs.newest(0, EXAMPLES)]))):
        if PROBLEM + problem_key(problem.rule, problem.agent, problem.subject) == term:
            problem.runs, problem.count = count, runs.sum(term)
            yield problem


def _written(unix_nano: int) -> str:
    return (EPOCH + timedelta(microseconds=unix_nano // 1000)).isoformat().replace("+00:00", "Z")
