"""The report for a terminal."""

from __future__ import annotations

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from mawl.evaluation.completeness import flaws
from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.results import Finding, Judgement, RunResult
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.outline import Row, outline, remark, trouble
from mawl.report.selection import select
from mawl.report.terminal import STYLES, plain, print_flaws, score_text, show, table
from mawl.traces.model import Run, Step

_IN_FULL = 5
_LISTED = 20
_TREE_ROWS = 60
_FINDINGS = 25


def print_report(console: Console, evaluation: Evaluation) -> None:
    """A few runs are shown in full. Of many, the lowest are listed and the very lowest shown."""
    chosen = select(evaluation, detailed=_IN_FULL, listed=_LISTED)
    summary = evaluation.summary
    for run, result in chosen.detailed if summary.runs <= _IN_FULL else chosen.worst(1):
        print_run(console, run, result)
        console.print()
    if summary.runs > 1:
        _heading(console, "Runs" if summary.runs <= _LISTED else f"The {_LISTED} lowest runs")
        print_runs(console, chosen.listed, indent=2)
        console.print()
    if summary.runs > _IN_FULL:
        if summary.findings:
            _heading(console, "Findings in all runs")
            grid = table("", "")
            for rule, count in sorted(summary.findings.items(), key=lambda item: -item[1]):
                grid.add_row(plain(rule), f"{count:,}")
            show(console, grid, 2)
            console.print()
        console.print(
            "Only the lowest run is shown in full. Add --run ID for another, or --format html.", style="dim"
        )
    console.print(phrases.overall(summary), style="dim")
    print_flaws(console, flaws(summary))


def print_run(console: Console, run: Run, result: RunResult, *, title: str | None = None) -> None:
    """One run in full: its tree, its score, and each finding with what to do."""
    status = Text(result.status, "" if result.status == "completed" else "bold red")
    name = plain(title or f"Run {result.id[:12]}", "bold")
    service = [plain(result.service, most=60)] if phrases.service(result) and not title else []
    console.print(Text(" · ", "dim").join([name, *service, status]))
    console.print(" · ".join(phrases.facts(result)), style="dim")
    if result.scripted:
        console.print(phrases.SCRIPTED, style="yellow")
    console.print()
    print_tree(console, run, result)
    console.print()
    print_score(console, result)
    console.print()
    print_findings(console, result)
    if len(result.by_agent) > 1:
        console.print()
        _print_agents(console, result)
    if result.judge is not None:
        console.print()
        _print_judgement(console, result.judge)


def _heading(console: Console, text: str, aside: str = "") -> None:
    console.print(Text.assemble((text, "bold"), (f"  {aside}" if aside else "", "dim")))


def print_tree(console: Console, run: Run, result: RunResult) -> None:
    """Agents and their tools, with the findings that point at each."""
    marks: dict[str, list[Finding]] = {}
    for finding in result.findings:
        for span_id in finding.span_ids if finding.severity != "info" else ():
            marks.setdefault(span_id, []).append(finding)
    only_models = all(step.kind == "model" for step in run.steps)

    def worth_a_row(step: Step) -> bool:
        link = step.delegation
        if link is not None and link.child is not None:
            return step is link.child
        quiet = step.plumbing or step.kind == "model" or step.kind == "mcp"
        if step.kind == "workflow" and step.children:  # its delegates stand under their caller, not under it
            quiet = quiet or all(
                child.kind == "agent" and child.delegation and not child.delegation.in_protocol
                for child in step.children
            )
        return only_models or not quiet or remark(step) is not None or step.span_id in marks

    rows = list(outline(run, keep=worth_a_row, fold=True))
    left_out = _left_out(rows)
    if left_out:
        rows = list(outline(run, keep=lambda step: step not in left_out and worth_a_row(step), fold=True))
    console.print(Text("\n").join(_tree_line(row, marks) for row in rows), soft_wrap=True)
    if left_out:
        more = plural(len(left_out), "later step")
        console.print(f"  … and {more}, none failed or denied: see `mawl trace show`", style="dim")


def _left_out(rows: list[Row]) -> set[Step]:
    """The steps past the first rows, but for each that went wrong and those that it stands under."""
    left_out: set[Step] = set()
    needed_above = 0  # going up the list, the next row that is less deep than this is a kept one's parent
    for row in reversed(rows[_TREE_ROWS:]):
        if row.depth < needed_above or any(map(trouble, _steps_of(row))):
            needed_above = row.depth
        else:
            left_out.update(row.steps)
    return left_out


def _steps_of(row: Row) -> list[Step]:
    """A delegate's row stands for the tool call that asked for it too."""
    link = row.step.delegation
    return [*row.steps, link.via] if link is not None and link.via is not None else row.steps


def _tree_line(row: Row, marks: dict[str, list[Finding]]) -> Text:
    step, link = row.step, row.step.delegation
    line = Text.assemble("  ", (row.branch, "dim"))
    line.append(plain(link.target if link else step.name, "bold" if link or step.kind == "agent" else "", 80))
    if len(row.steps) > 1:
        line.append(f" ×{len(row.steps)}")  # noqa: RUF001
    if link is not None and link.mode == "pass_control":
        line.append(" (hand-off)", "dim")
    elif step.kind in ("workflow", "model"):
        line.append(f" ({step.kind})", "dim")
    steps = _steps_of(row)
    if said := next(filter(None, map(remark, [*filter(trouble, steps), *steps])), None):
        line.append("  ").append(plain(said[0], STYLES[said[1]], 100))
    found = {finding.rule: finding.severity for one in steps for finding in marks.get(one.span_id, ())}
    for position, (rule, severity) in enumerate(found.items()):
        line.append(", " if position else "  ← ", "dim").append(plain(rule, STYLES[severity]))
    return line


def print_score(console: Console, result: RunResult) -> None:
    score = score_text(result.score, "none")
    score.stylize("bold")
    out_of = "" if result.score is None else " / 100"
    console.print(Text.assemble(("Score ", "bold"), score, out_of, (f"  {phrases.basis(result)}", "dim")))
    grid = table("", "", "", "")
    grid.columns[0].no_wrap = grid.columns[1].no_wrap = grid.columns[2].no_wrap = True
    grid.columns[1].justify = "right"
    above = ""
    for name, dimension in result.dimensions.items():
        value = dimension.score
        said = dimension.evidence if value is not None else f"Not measured. {dimension.evidence}"
        grid.add_row(
            Text(phrases.title(name), "dim" if value is None else ""),
            score_text(value),
            _bar(value) if console.width >= 90 else "",
            plain("Likewise." if value is None and said == above else said, "dim"),
        )
        above = said
    show(console, grid, 2)


def _bar(score: float | None) -> Text:
    if score is None:
        return Text()
    filled = int(score / 10)
    return Text.assemble(("━" * filled, STYLES[phrases.band(score)]), ("╌" * (10 - filled), "dim"))


def print_findings(console: Console, result: RunResult) -> None:
    _heading(console, "Findings" if result.findings else "No findings", phrases.tally(result))
    grid = table("", "")
    grid.columns[0].no_wrap = True
    advised = set()
    for finding in result.findings[:_FINDINGS]:
        spans = " ".join(finding.span_ids[:3]) + (" …" if len(finding.span_ids) > 3 else "")
        grid.add_row(
            Text(finding.severity, STYLES[finding.severity]),
            Text.assemble(plain(finding.rule, "bold"), plain(f"  at {spans}" if spans else "", "dim")),
        )
        grid.add_row("", plain(finding.message))
        if finding.rule not in advised:
            advised.add(finding.rule)
            grid.add_row("", plain(f"→ {finding.advice}", "dim"))
    if result.findings:
        show(console, grid, 2)
    if len(result.findings) > _FINDINGS:
        console.print(f"  … and {phrases.tally(result, _FINDINGS)}: see --format html or json", style="dim")
    if said := phrases.policy_check(result):
        console.print(f"  {said}", style="dim")


def _print_agents(console: Console, result: RunResult) -> None:
    numbers = "Model calls", "Tool calls", "Tokens", "Cost", "Time", "On critical path"
    grid = table("Agent", *numbers, right=",".join(numbers))
    busiest = sorted(result.by_agent.items(), key=lambda item: -item[1].seconds)
    for name, share in busiest[:_LISTED]:
        grid.add_row(
            plain(name, most=40),
            f"{share.model_calls:,}",
            f"{share.tool_calls:,}",
            phrases.number(phrases.total_tokens(share)),
            phrases.money(share.cost_usd),
            phrases.duration(share.seconds),
            phrases.duration(share.critical_seconds),
        )
    _heading(console, "By agent", f"the {_LISTED} busiest" if len(busiest) > _LISTED else "")
    show(console, grid, 2)


def _print_judgement(console: Console, judgement: Judgement) -> None:
    aside = f"{phrases.clean(judgement.model)}, rubric {judgement.rubric}; no part of the score"
    _heading(console, "Model judge", aside)
    if judgement.error:
        console.print(plain(f"  {judgement.error}", "yellow"))
        return
    grid = table("", "", "")
    for name, opinion in judgement.criteria.items():
        grid.add_row(phrases.title(name), score_text(opinion.score), plain(opinion.explanation, "dim"))
    show(console, grid, 2)


def print_runs(console: Console, results: Iterable[RunResult], indent: int = 0) -> None:
    """One line for each run. The conversation, or else the agents, get what room is left."""
    numbers = "Score", "Measured", "Time"
    results, room = list(results), console.width - indent - 84
    # A conversation's id is of use only whole, so it is folded and never cut.
    last = "Conversation" if any(result.conversation for result in results) else "Agents"
    grid = table("Run", "Start (UTC)", "Status", *numbers, "Findings", last, right=",".join(numbers))
    for result in results:
        worst = STYLES[result.findings[0].severity] if result.findings else "dim"
        gravest, _, others = phrases.tally(result).partition(", ")
        lesser = sum(finding.severity != result.findings[0].severity for finding in result.findings)
        grid.add_row(
            plain(result.id[:12]),
            phrases.moment(result.start_unix_nano)[5:-3],
            Text(result.status, "" if result.status == "completed" else "red"),
            score_text(result.score),
            f"{result.measured}/{len(result.dimensions)}",
            phrases.duration(result.seconds),
            Text(f"{gravest} +{lesser}" if others else gravest or "none", worst),
            plain(", ".join(result.agents) or "-", most=max(room, 8))
            if last == "Agents"
            else plain(result.conversation or "-", most=200),
        )
    if room < 8:
        grid.columns.pop()
    show(console, grid, indent)
