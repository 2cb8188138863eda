"""Every step of a run as a bar in time, and the decisions among them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from mawl import semconv as sc
from mawl.evaluation.evidence import caller_of
from mawl.evaluation.resource_usage import tokens_of
from mawl.evaluation.results import Finding, RunResult
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.outline import Trouble, lost_calls, outline, remark, trouble
from mawl.traces.model import Run, Step

_REFUSALS = 500  # that have a row each among the decisions; of more, equal ones share a row


@dataclass(slots=True)
class Bar:
    number: int  # from 1, down the page
    anchor: str
    step: Step
    caller: str | None
    depth: int
    left: float  # percent of the run
    width: float
    critical: bool
    remark: tuple[str, str] | None
    trouble: Trouble | None
    lost: int  # calls inside it that the trace lacks
    findings: dict[str, str] = field(default_factory=dict)  # their severities, by rule
    inside: Counter[str] = field(default_factory=Counter)  # the steps below it, as "step" and by trouble

    @property
    def was_handed_to(self) -> bool:
        link = self.step.delegation
        return link is not None and link.child is self.step and link.mode == "pass_control"

    @property
    def folded(self) -> str:
        """What a fold hides."""
        troubles = phrases.counted({kind: count for kind, count in self.inside.items() if kind != "step"})
        return ", ".join(filter(None, (plural(self.inside["step"], "step"), troubles)))


class Timeline:
    def __init__(self, run: Run, result: RunResult, anchor: str) -> None:
        self._run = run
        self.bars: list[Bar] = []
        self._by_span: dict[str, list[Bar]] = {}  # an agent run with no span has the id of the one around it
        critical = set(result.critical_path)
        whole = max(1, run.end - run.start)
        for number, row in enumerate(outline(run, nested=0), 1):
            step = row.step
            sharing = self._by_span.setdefault(step.span_id, [])
            left = min(100.0, max(0.0, 100 * (step.start - run.start) / whole))
            bar = Bar(
                number=number,
                # By its span if it can be, so that a link still holds when a run in progress has grown.
                anchor=f"{anchor}-{step.span_id if step.span_id.isalnum() and not sharing else f'_{number}'}",
                step=step,
                caller=caller_of(step) if step.agent or step.delegation else None,
                depth=row.depth,
                left=round(left, 2),
                width=round(min(100 - left, max(0.0, 100 * (step.end - step.start) / whole)), 2),
                critical=step.span_id in critical,
                remark=remark(step),
                trouble=trouble(step),
                lost=lost_calls(step, run),
            )
            sharing.append(bar)
            self.bars.append(bar)
        self.by_step = {bar.step: bar for bar in self.bars}
        _count_inside(self.bars)
        self.troubles = Counter(bar.trouble for bar in self.bars if bar.trouble)
        self.kinds = Counter(bar.step.kind for bar in self.bars)
        for finding in result.findings:
            for bar in self.links(finding):
                bar.findings.setdefault(finding.rule, finding.severity)

    def links(self, finding: Finding) -> list[Bar]:
        """The bar of each step that a finding cites."""
        names = finding.subject, finding.agent
        return [
            next((bar for name in names for bar in sharing if bar.step.name == name), sharing[0])
            for span in dict.fromkeys(finding.span_ids)
            if (sharing := self._by_span.get(span))
        ]

    def decisions(self) -> list[list[Bar]]:
        """The rows of the table of decisions, refusals first. Equal grants share a row."""
        ruled = [(bar, ruling) for bar in self.bars if (ruling := bar.step.ruling)]
        refusals = [(bar, ruling) for bar, ruling in ruled if ruling.verdict != "allow"]
        grants = [(bar, r) for bar, r in ruled if r.verdict == "allow" and (r.rule or r.policy)]
        rows: dict[object, list[Bar]] = {}
        for bar, ruling in refusals + grants:
            alone = ruling.verdict != "allow" and len(refusals) <= _REFUSALS
            alike = bar.caller, bar.step.name, ruling.verdict, ruling.rule, ruling.enforced, ruling.approval
            rows.setdefault(bar.number if alone else alike, []).append(bar)
        return list(rows.values())

    def details(self, bar: Bar) -> list[tuple[str, str]]:
        """What an opened step says of itself, none of which is content."""
        step = bar.step
        usage, ruling = step.usage, step.ruling
        details = {
            "Called by": bar.caller,
            "Started at": phrases.duration((step.start - self._run.start) / 1e9),
            "Span": step.span_id,
            "Tokens": f"{phrases.number(usage.input_tokens)} in, {phrases.number(usage.output_tokens)} out"
            if usage and tokens_of(step)
            else None,
            "Cost": usage and usage.cost_usd and phrases.money(usage.cost_usd),
            "Tools on offer": step.offered and ", ".join(step.offered),
            "Decision": ruling and " · ".join(filter(None, (ruling.verdict, ruling.rule, ruling.reason))),
            "Approval": ruling and ruling.approval,
            "Approver": step.attributes.get(sc.APPROVAL_APPROVER),
            "Error": step.error,
        }
        return [(label, str(value)) for label, value in details.items() if value]


def _count_inside(bars: list[Bar]) -> None:
    below: dict[int, Counter[str]] = {}  # by depth: the steps met so far, going up, that await their parent
    for bar in reversed(bars):
        bar.inside = below.pop(bar.depth + 1, bar.inside)
        was_allowed = bar.step.ruling is None or bar.step.ruling.verdict == "allow"
        if bar.trouble == "denied" and bar.inside["denied"] and was_allowed:
            bar.trouble = None  # a denial counts once, however many agents it ended
        siblings = below.setdefault(bar.depth, Counter())
        siblings["step"] += 1
        if bar.trouble:
            siblings[bar.trouble] += 1
        if bar.inside:
            siblings.update(bar.inside)
