"""Every step of a run with its decision, for a terminal."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.data import as_text
from mawl.report.outline import Row, outline, remark
from mawl.report.terminal import STYLES, plain
from mawl.traces.model import Run

_LINES_AT_ONCE = 500


def print_trace(console: Console, run: Run, *, content: bool = False) -> None:
    about = [
        None if (run.service or "").startswith("unknown_service") else run.service,
        run.status,
        plural(run.span_count, "span"),
        phrases.duration((run.end - run.start) / 1e9),
    ]
    console.print(
        Text.assemble(plain(f"Run {run.id}", "bold"), plain(" · ".join(["", *filter(None, about)]), "dim"))
    )
    lines = []
    for row in outline(run):
        lines.append(_line(row))
        if content:
            lines += _content(row)
        if len(lines) >= _LINES_AT_ONCE:
            _print(console, lines)
            lines.clear()
    if lines:
        _print(console, lines)
    if run.missing_parents:
        console.print(f"The parent of {plural(len(run.missing_parents), 'span')} is missing.", style="yellow")


def _print(console: Console, lines: list[Text]) -> None:
    if console.is_terminal:
        console.print(Text("\n").join(lines), soft_wrap=True)
    else:  # rendering is most of the time, and a pipe has no use for it
        console.file.writelines(f"{line.plain}\n" for line in lines)


def _line(row: Row) -> Text:
    step, link = row.step, row.step.delegation
    took = phrases.duration((step.end - step.start) / 1e9)
    line = Text()
    line.append(f"{phrases.clean(step.span_id, 16):16} {took:>8}  {row.branch}{step.kind} ", "dim")
    line.append(phrases.clean(step.name, 100), "bold" if step.kind == "agent" else None)
    if link is not None and step is link.via:
        line.append(f" → {phrases.clean(link.target, 100)}")
    if link is not None and link.mode == "pass_control" and step is (link.via or link.child):
        line.append(" (hand-off)", "dim")
    if tokens := tokens_of(step):
        line.append(f"  {plural(tokens, 'token')}", "dim")
    ruling = step.ruling
    if ruling is not None and ruling.verdict == "allow" and (ruling.rule or ruling.policy):
        line.append(phrases.clean(f"  allow ({ruling.rule})" if ruling.rule else "  allow", 100), "green")
    if said := remark(step):
        why = (
            f": {ruling.reason}" if ruling is not None and ruling.verdict != "allow" and ruling.reason else ""
        )
        line.append(phrases.clean(f"  {said[0]}{why}", 300), STYLES[said[1]])
    return line


def _content(row: Row) -> list[Text]:
    step = row.step
    indent = " " * 27 + row.branch.replace("├─", "│ ").replace("└─", "  ")
    parts = {"in": step.input, "out": step.output, "error": step.error_message}
    return [
        Text(f"{indent}│ {label}: {phrases.clean(as_text(value), 300)}", "dim")
        for label, value in parts.items()
        if value is not None
    ]
