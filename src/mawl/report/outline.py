"""A run as a tree in which every delegate stands under its caller, wherever its spans were put."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from mawl.evaluation.error_results import returned_error
from mawl.evaluation.words import error_name
from mawl.traces.model import Run, Step

_DEEPEST = 24  # levels of indentation; rows below that stay at it
_CALL = attrgetter("kind", "name", "outcome", "error", "ruling")

Trouble = Literal["failed", "denied", "would be denied"]


@dataclass(slots=True)
class Row:
    steps: list[Step]  # more than one where equal calls in a row were folded
    depth: int
    branch: str  # the tree's lines, up to the row's text

    @property
    def step(self) -> Step:
        return self.steps[0]


def outline(
    run: Run, *, keep: Callable[[Step], bool] = lambda step: True, fold: bool = False, nested: int = 8
) -> Iterator[Row]:
    """The steps, depth first. The children of one that is not kept take its place.

    In a run with more than `nested` hand-offs, their targets stand beside their callers and not under them,
    or each would be a level deeper than the last.
    """
    hand_offs = sum(link.mode == "pass_control" for link in run.delegations)
    below = _below(run, keep, hand_offs > nested)
    pending = _rows(below.get(None, []), fold, below, 0, "")
    while pending:
        row, indent = pending.pop()
        yield row
        pending += _rows(below.get(row.step, []), fold, below, row.depth + 1, indent)


def _below(run: Run, keep: Callable[[Step], bool], side_by_side: bool) -> dict[Step | None, list[Step]]:
    below: dict[Step | None, list[Step]] = {}
    # Only a step already placed can be a parent, so skewed clocks and odd links cannot make a cycle.
    stands_for: dict[Step | None, Step | None] = {None: None}
    under: dict[Step | None, Step | None] = {}
    for step in _parents_first(run):
        link = step.delegation
        choices = (link.via, link.caller) if link is not None and step is link.child else (step.agent,)
        if step.parent is not None and (link is None or step is not link.child or link.in_protocol):
            choices = (step.parent,)
        above = next(
            (choice for choice in choices if choice is not None and choice in stands_for), step.parent
        )
        above = stands_for.get(above)
        if side_by_side and link is not None and step is link.child and link.mode == "pass_control":
            above = under.get(link.caller, above)
        under[step] = above
        stands_for[step] = step if keep(step) else above
        if stands_for[step] is step:
            below.setdefault(above, []).append(step)
    for siblings in below.values():
        siblings.sort(key=lambda step: step.start)
    return below


def _parents_first(run: Run) -> Iterator[Step]:
    pending = [step for step in reversed(run.steps) if step.parent is None]
    while pending:
        step = pending.pop()
        yield step
        pending += reversed(step.children)


def _rows(
    steps: list[Step], fold: bool, below: dict[Step | None, list[Step]], depth: int, indent: str
) -> list[tuple[Row, str]]:
    """Last first, each with the indentation of its own children."""
    groups: list[list[Step]] = []
    for step in steps:
        if (
            fold
            and groups
            and step not in below
            and groups[-1][0] not in below
            and _alike(groups[-1][0], step)
        ):
            groups[-1].append(step)
        else:
            groups.append([step])
    rows = []
    for group in reversed(groups):
        last = group is groups[-1]
        branch = "" if not depth else "└─ " if last else "├─ "
        further = "" if not depth or depth >= _DEEPEST else "   " if last else "│  "
        rows.append((Row(group, depth, indent + branch), indent + further))
    return rows


def _alike(one: Step, other: Step) -> bool:
    return _CALL(one) == _CALL(other) and one.kind != "agent" and returned_error(one) == returned_error(other)


def trouble(step: Step) -> Trouble | None:
    """What went wrong with a step. No view may leave such a step out without a word."""
    if step.outcome == "denied":
        return "denied"
    if step.outcome == "failed" or returned_error(step):
        return "failed"
    return "would be denied" if step.ruling is not None and step.ruling.verdict == "deny" else None


def lost_calls(step: Step, run: Run) -> int:
    """How many of the calls that were made directly inside a step are not in the trace."""
    spans = () if step.inferred or not run.missing_children else (step.span_id, *step.other_spans)
    return sum(run.missing_children.get(span, 0) for span in spans)


def remark(step: Step) -> tuple[str, str] | None:
    """What there is to say of how a step was decided and how it ended, and its tone: bad, warn or plain."""
    ruling = step.ruling
    rule = f" ({ruling.rule})" if ruling is not None and ruling.rule else ""
    if ruling is not None and ruling.verdict == "approve":
        if step.outcome == "denied":
            return f"not approved{rule}", "bad"
        if step.outcome == "ok":
            return ("approved" if ruling.enforced else "would need approval") + rule, "warn"
    if step.outcome == "denied":
        return ("denied" + rule if ruling is None or ruling.verdict == "deny" else "ended by a denial"), "bad"
    if step.outcome == "failed":
        return "failed" + (f" ({name})" if (name := error_name(step.error)) else ""), "bad"
    if returned_error(step):
        return "returned an error", "bad"
    if ruling is not None and ruling.verdict == "deny":
        return f"would be denied{rule}", "warn"
    return None if step.outcome == "ok" else (step.outcome, "plain")
