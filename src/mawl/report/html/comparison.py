"""A comparison as a page shows it, in the same rows and words as the terminal."""

from __future__ import annotations

from typing import IO

from mawl.evaluation.comparison import Comparison
from mawl.report import comparison as wording
from mawl.report.html import report_templates

_TONES = {"no_regression": "good", "regression": "poor", "cannot_tell": "warn"}


def write_comparison_page(out: IO[str], comparison: Comparison, before: str, after: str) -> None:
    sides = wording.sides_of(comparison, before, after)
    out.writelines(
        report_templates().render("comparison_page.html", sides=sides, **comparison_view(comparison))
    )


def comparison_view(comparison: Comparison) -> dict[str, object]:
    sections = []
    for title, lines in wording.sections_of(comparison):
        rows = []
        for line in lines[: wording.ROWS]:
            gain = line.better * (line.change.change or 0) if line.change.clear else 0
            tone = "good" if gain > 0 else "poor" if gain < 0 else "none"
            rows.append((wording.cells_of(line, comparison), tone))
        if rows:
            sections.append((title, rows, len(lines) - len(rows)))
    return {
        "comparison": comparison,
        "verdict": wording.VERDICTS[comparison.verdict],
        "tone": _TONES[comparison.verdict],
        "headers": wording.headers_of(comparison),
        "sections": sections,
        "caveat": wording.caveat_of(comparison),
        "prompts": wording.prompt_changes_of(comparison),
    }
