"""A comparison as a page shows it, in the same rows and words as the terminal."""

from __future__ import annotations

from mawl.evaluation.comparison import Comparison
from mawl.report import comparison as wording

_ROWS = 100  # in one section


def comparison_view(comparison: Comparison) -> dict[str, object]:
    sections = []
    for title, lines in wording.sections_of(comparison):
        rows = []
        for line in lines[:_ROWS]:
            gain = line.better * (line.change.change or 0) if line.change.clear else 0
            tone = "good" if gain > 0 else "poor" if gain < 0 else "none"
            rows.append((wording.cells_of(line, comparison), tone))
        if rows:
            sections.append((title, rows, len(lines) - len(rows)))
    return {
        "comparison": comparison,
        "headers": wording.headers_of(comparison),
        "sections": sections,
        "caveat": wording.caveat_of(comparison),
        "prompts": wording.prompt_changes_of(comparison),
    }
