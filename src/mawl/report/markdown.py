"""The report as Markdown, for a pull request or a CI job's summary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

from mawl.evaluation.completeness import flaws
from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.evidence import caller_of
from mawl.evaluation.results import RunResult
from mawl.report import phrases
from mawl.report.outline import remark, trouble
from mawl.report.selection import select
from mawl.traces.model import Run

# GitHub cuts a comment at 65,536 characters.
_IN_FULL = 5
_LISTED = 50
_FINDINGS = 15
_CALLS = 30
_SEE_ALL = "`--format html` shows them all."


def write_markdown(out: IO[str], evaluation: Evaluation) -> None:
    chosen = select(evaluation, detailed=_IN_FULL, listed=_LISTED)
    summary = evaluation.summary
    lines = ["## mawl evaluation", "", phrases.overall(summary), ""]
    if flawed := flaws(summary, _LISTED):
        lines += [f"**{phrases.NOT_WHOLE}:**", "", *(f"- {escape(flaw)}" for flaw in flawed), ""]
    if summary.runs > _IN_FULL:
        lines += [f"The {len(chosen.listed)} lowest are listed, and the {_IN_FULL} lowest shown in full.", ""]
    if summary.runs > 1:
        lines += table(
            ["Run", "Status", "Score:", "Measured:", "Findings"],
            (
                [
                    r.id[:12],
                    r.status,
                    phrases.number(r.score),
                    f"{r.measured} of {len(r.dimensions)}",
                    phrases.tally(r),
                ]
                for r in chosen.listed
            ),
        )
    for run, result in chosen.detailed:
        lines += _run(run, result)
    out.write("\n".join(lines))


def _run(run: Run, result: RunResult) -> Iterator[str]:
    score = "no score" if result.score is None else f"{phrases.number(result.score)} / 100"
    yield from [f"### Run {escape(result.id[:12])}: {score}", ""]
    yield from [escape(" · ".join([result.status, phrases.basis(result), *phrases.facts(result)])), ""]
    if result.scripted:
        yield from [phrases.SCRIPTED, ""]
    yield from table(
        ["Dimension", "Score:", "Evidence"],
        (
            [phrases.title(name), "not measured" if d.score is None else phrases.number(d.score), d.evidence]
            for name, d in result.dimensions.items()
        ),
    )
    if result.findings:
        yield from table(
            ["Severity", "Rule", "What happened", "What to do"],
            ([f.severity, f.rule, f.message, f.advice.replace("`", "")] for f in result.findings[:_FINDINGS]),
        )
    more = phrases.tally(result, _FINDINGS)
    notes = [f"And {more}: {_SEE_ALL}" if more else "" if result.findings else "No findings."]
    for note in filter(None, [*notes, phrases.policy_check(result)]):
        yield from [note, ""]
    yield from _troubles(run)
    if judge := result.judge:
        yield from [
            escape(f"Model judge ({judge.model}), no part of the score. {judge.error or ''}".strip()),
            "",
        ]
        if judge.criteria:
            yield from table(
                ["Criterion", "Rating:", "Explanation"],
                (
                    [phrases.title(name), phrases.number(o.score), o.explanation]
                    for name, o in judge.criteria.items()
                ),
            )


def _troubles(run: Run) -> Iterator[str]:
    """Every failed or denied step, since one that was made up for has no finding. Denials come first."""
    alike = Counter(
        (kind, caller_of(step), step.name, said[0])
        for step in run.steps
        if (kind := trouble(step)) and (said := remark(step))
    )
    ranked = sorted(alike.items(), key=lambda item: item[0][0] != "denied")
    if ranked:
        yield from table(
            ["Caller", "Failed or denied call", "Outcome", "Times:"],
            (
                [*(phrases.clean(cell, 80) for cell in key[1:]), f"{count:,}"]
                for key, count in ranked[:_CALLS]
            ),
        )
    rest: Counter[str] = Counter()
    for (kind, *_), count in ranked[_CALLS:]:
        rest[kind] += count
    if rest:
        yield from [f"And of other calls, {phrases.counted(rest)}: {_SEE_ALL}", ""]


def table(headers: list[str], rows: Iterable[list[str]]) -> list[str]:
    """A header that ends in a colon aligns its column to the right."""
    lines = [
        "| " + " | ".join(escape(header.removesuffix(":")) for header in headers) + " |",
        "|" + "|".join("--:" if header.endswith(":") else "---" for header in headers) + "|",
    ]
    return [*lines, *("| " + " | ".join(map(escape, row)) + " |" for row in rows), ""]


def escape(text: str) -> str:
    """No markup, table cell, link or mention can start inside the result."""
    escaped = re.sub(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", phrases.clean(text, 500))
    # Links and mentions are found after escapes are resolved, so an invisible joiner breaks them instead.
    return re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\u2060", escaped)
