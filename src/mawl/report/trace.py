"""Every step of a run with its decision, for a terminal."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from mawl.evaluation.completeness import what_is_missing
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.content import Repeated, Transcript, absences, omissions, readable
from mawl.report.data import as_text
from mawl.report.outline import Row, lost_calls, outline, remark
from mawl.report.terminal import STYLES, plain
from mawl.traces.model import Run

_LINES_AT_ONCE = 500
_ONE_LINE = 100  # characters of JSON that are not worth indenting
_SIDES = {"Input": "in", "Arguments": "in", "Output": "out", "Result": "out", "Error message": "error"}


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
    transcript = Transcript()
    for row in outline(run):
        lines.append(_line(row, run))
        if content:
            lines += _content(row, transcript)
        if len(lines) >= _LINES_AT_ONCE:
            _print(console, lines)
            lines.clear()
    if lines:
        _print(console, lines)
    if missing := what_is_missing(run):
        console.print(f"This run is incomplete: {missing}.", style="yellow")
    elif run.missing_parents:
        console.print(f"The parent of {plural(len(run.missing_parents), 'span')} is missing.", style="yellow")
    for absent in absences(run, asked_for=True) if content else ():
        console.print(absent.advice, style="yellow")


def _print(console: Console, lines: list[Text]) -> None:
    if console.is_terminal:
        console.print(Text("\n").join(lines), soft_wrap=True)
    else:  # rendering is most of the time, and a pipe has no use for it
        console.file.writelines(f"{line.plain}\n" for line in lines)


def _line(row: Row, run: Run) -> Text:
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
    if lost := lost_calls(step, run):
        line.append(f"  lacks {plural(lost, 'call')}", "yellow")
    return line


def _content(row: Row, transcript: Transcript) -> list[Text]:
    indent = " " * 27 + row.branch.replace("├─", "│ ").replace("└─", "  ")
    said = []
    for heading, shown in transcript.sides(row.step).items():
        for message in shown:
            if isinstance(message, Repeated):
                said.append(f"{_SIDES[heading]}: ({plural(len(message.numbers), 'message')} shown above)")
                continue
            for label, value in message.parts:
                who = phrases.clean(" ".join(filter(None, (_SIDES[heading], message.role, label))))
                is_short = not isinstance(value, str) and len(compact := as_text(value)) <= _ONE_LINE
                said.append(f"{who}: {readable(compact if is_short else value)}")
    # Further lines are set in, so that no content can pass for a message or a step.
    lines = "\n".join(one.replace("\n", "\n  ") for one in [*said, *omissions(row.step)]).splitlines()
    return [Text(f"{indent}│ {line}", "dim") for line in lines]
