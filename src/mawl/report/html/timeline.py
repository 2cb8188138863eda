"""A run's steps as bars in time, and the decisions among them."""

from __future__ import annotations

from dataclasses import dataclass

from mawl.evaluation.evidence import caller_of
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.results import Finding, RunResult
from mawl.report import phrases
from mawl.report.data import as_text
from mawl.report.html.origins import Route, routes_of
from mawl.report.outline import outline, remark
from mawl.traces.model import Run, Step

_ROWS = 400  # and beyond those, the steps that findings point at
_LINKS = 8  # for one finding
_INDENTS = 12


@dataclass(slots=True)
class Bar:
    number: int
    step: Step
    depth: int
    left: float  # percent of the run
    width: float
    critical: bool
    remark: tuple[str, str] | None
    findings: list[Finding]
    details: dict[str, str]


@dataclass(slots=True)
class Timeline:
    bars: list[Bar]
    left_out: int
    by_span: dict[str, Bar]
    routes: list[Route]

    def links(self, finding: Finding) -> list[Bar]:
        return [self.by_span[span] for span in finding.span_ids[:_LINKS] if span in self.by_span]

    @property
    def decisions(self) -> list[Bar]:
        """Those that a policy made, refusals first."""
        ruled = [bar for bar in self.bars if (ruling := bar.step.ruling) and (ruling.rule or ruling.policy)]
        return sorted(
            ruled, key=lambda bar: bar.step.ruling is not None and bar.step.ruling.verdict == "allow"
        )


def timeline_of(run: Run, result: RunResult, findings: list[Finding], content: bool) -> Timeline:
    marks: dict[str, dict[str, Finding]] = {}
    for finding in findings:
        for span in finding.span_ids:
            marks.setdefault(span, {})[finding.rule] = finding
    linked = {span for finding in findings for span in finding.span_ids[:_LINKS]}
    routes = routes_of(run)
    linked |= {step.span_id for route in routes for step in (route.source, route.call) if step}
    critical = set(result.critical_path)
    whole = max(1, run.end - run.start)
    bars = []
    for number, row in enumerate(outline(run)):
        step = row.step
        if number < _ROWS or step.span_id in linked:
            left = min(100.0, max(0.0, 100 * (step.start - run.start) / whole))
            bar = Bar(
                number=number,
                step=step,
                depth=min(row.depth, _INDENTS),
                left=round(left, 2),
                width=round(min(100 - left, max(0.0, 100 * (step.end - step.start) / whole)), 2),
                critical=step.span_id in critical,
                remark=remark(step),
                findings=list(marks.get(step.span_id, {}).values()),
                details=_details(step, run, content),
            )
            bars.append(bar)
    return Timeline(bars, len(run.steps) - len(bars), {bar.step.span_id: bar for bar in bars}, routes)


def _details(step: Step, run: Run, content: bool) -> dict[str, str]:
    usage, ruling = step.usage, step.ruling
    details = {
        "Span": step.span_id,
        "Called by": caller_of(step),
        "Started at": phrases.duration((step.start - run.start) / 1e9),
        "Tokens": f"{phrases.number(usage.input_tokens)} in, {phrases.number(usage.output_tokens)} out"
        if usage and tokens_of(step)
        else None,
        "Tools on offer": step.offered and ", ".join(step.offered),
        "Decision": ruling and " · ".join(filter(None, (ruling.verdict, ruling.rule, ruling.reason))),
        "Error": step.error,
    }
    if content:
        for label, value in (("Message", step.error_message), ("Input", step.input), ("Output", step.output)):
            details[label] = None if value is None else as_text(value)
    return {label: str(value) for label, value in details.items() if value}
