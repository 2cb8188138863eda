"""Merges spans that describe one call, such as an MCP client's and its server's."""

from __future__ import annotations

from collections import defaultdict

from mawl import semconv as sc
from mawl.traces.dialects import mawl
from mawl.traces.dialects.content import fill_input, fill_output, set_output
from mawl.traces.dialects.values import same_name
from mawl.traces.model import Step
from mawl.traces.span import CLIENT, SERVER, Span
from mawl.traces.trace import Trace

_DUPLICATE_CANDIDATES = 256  # concurrent calls of one name that are searched for a duplicate
_PROMPT = (sc.PROMPT_NAME, sc.PROMPT_VERSION)


class Merger:
    """Finds the step that a new one repeats, and at the end merges each repeat into it."""

    def __init__(self, trace: Trace) -> None:
        self._spans = trace.spans
        self._repeats: dict[Step, list[Step]] = {}
        self._retried: dict[Step, int] = {}  # model calls that hold several tries, and when the second began
        self._running: dict[tuple[str, str], list[Step]] = defaultdict(list)

    def inside(self, step: Step, outer: Step) -> bool:
        """Take `step` as a repeat of the step around it, which is of the same kind, if it is one."""
        repeats = self._repeats.get(outer)
        if step.kind == "model":
            if mawl.wrote(step) and mawl.wrote(outer):
                return False  # the gate has decided and charged each
            if repeats and step.start >= repeats[-1].end > repeats[-1].start and not mawl.wrote(outer):
                self._retried.setdefault(outer, step.start)  # this is a fallback's or a retry's next try
                return False
        elif not self._same_call(step, outer, repeats[-1] if repeats else outer):
            return False
        self._repeats.setdefault(outer, []).append(step)
        return True

    def duplicate_of(self, step: Step) -> Step | None:
        """The step that another instrumentor made of the same call, in a tree of its own."""
        running = self._running[step.kind, "" if step.kind == "model" else same_name(step.name)]
        running[:] = [other for other in running[-_DUPLICATE_CANDIDATES:] if other.end > step.start]
        span = self._spans[step.span_id]
        # One instrumentor's layers of a model call come apart if the span between them is lost.
        orphaned = step.kind == "model" and span.parent_id != "" and span.parent_id not in self._spans
        for other in running:
            seen_by = {self._spans[one.span_id].scope for one in (other, *self._repeats.get(other, ()))}
            apart = orphaned and span.name != self._spans[other.span_id].name
            if (span.scope not in seen_by or apart) and _alike(step, other):
                self._repeats.setdefault(other, []).append(step)
                return other
        running.append(step)
        return None

    def finish(self) -> None:
        for step, repeats in self._repeats.items():
            if step in self._retried:  # it stands for its first try; the others are steps of their own
                repeats = [one for one in repeats if one.end <= self._retried[step]]
                step.name, step.end, step.usage = repeats[0].name, repeats[0].end, None
                set_output(step, None)
                _take_outcome(step, repeats[0])
            _merge(step, repeats, self._spans)

    def _same_call(self, step: Step, outer: Step, nearest: Step) -> bool:
        if step.call_id and outer.call_id and sc.MCP_METHOD not in step.attributes:
            return step.call_id == outer.call_id
        own, outer_own = mawl.wrote(step), mawl.wrote(outer)
        if step.kind == "tool" and step.delegation and outer.delegation and own and not outer_own:
            return True  # others name a hand-off as they like
        span, around = self._spans[step.span_id], self._spans[nearest.span_id]
        if step.kind == "agent" and (around.kind, span.kind) == (CLIENT, SERVER) and own and outer_own:
            return True  # two ends of one call, though the client may know only an address
        if step.name != outer.name and not _named_alike(step, outer):
            return False
        if own and outer_own:  # the gate opens one span for a call in each process
            return span.kind == SERVER
        if sc.MCP_METHOD in step.attributes or step.kind == "workflow" or own or outer_own:
            return True
        if "mcp" in span.scope:  # an instrumentor of both ends of the wire
            return True
        # One instrumentor's span inside another of its own with the same name is recursion.
        return (span.scope, span.kind, span.service) != (around.scope, around.kind, around.service)


def _named_alike(step: Step, outer: Step) -> bool:
    # A client may put the server's name first, and a server may omit the tool's.
    if sc.MCP_METHOD in step.attributes:
        return step.name == "tools/call" or same_name(outer.name).endswith(f"_{same_name(step.name)}")
    return same_name(step.name) == same_name(outer.name)


def _alike(step: Step, other: Step) -> bool:
    different_ids = step.call_id and other.call_id and step.call_id != other.call_id
    if different_ids or (mawl.wrote(step) and mawl.wrote(other)):
        return False
    if step.usage and other.usage and step.usage.output_tokens != other.usage.output_tokens:
        return False
    shared = min(step.end, other.end) - max(step.start, other.start)
    return shared > 0.8 * min(step.end - step.start, other.end - other.start)


def _merge(step: Step, repeats: list[Step], spans: dict[str, Span]) -> None:
    """The main span is the gate's, or else the outermost. The others supply what it lacks."""
    all_steps = [step, *repeats]
    main = next(filter(mawl.wrote, all_steps), step)
    step.other_spans = tuple([one.span_id for one in all_steps if one is not main])
    if main is not step:
        step.name, step.span_id = main.name, main.span_id
        step.events, step.plumbing = main.events, main.plumbing
        step.attributes = {**step.attributes, **main.attributes}
        step.ruling, step.offered = main.ruling, main.offered or step.offered
        step.delegation = main.delegation or step.delegation
        _take_outcome(step, main)
    for one in repeats:
        fill_input(step, one)
        fill_output(step, one)
        step.call_id = step.call_id or one.call_id
        step.offered = step.offered or one.offered or step.offered
    if step.kind == "model":  # the innermost span is nearest to the provider; outer ones may hold totals
        order = [main, *reversed(all_steps)] if mawl.wrote(main) else all_steps[::-1]
        source = next((one for one in order if one.usage), main)
        step.usage, step.provider = source.usage, source.provider or step.provider
        prompted = next((one.attributes for one in order if sc.PROMPT_NAME in one.attributes), None)
        if prompted and sc.PROMPT_NAME not in step.attributes:
            prompt = {key: prompted[key] for key in _PROMPT if key in prompted}
            step.attributes = {**prompt, **step.attributes}
        named = (one.name for one in (source, *order) if one.name != spans[one.span_id].name)
        step.name = next(named, step.name)  # a span that names no model is known by its own name
    elif not mawl.wrote(main):
        step.delegation = step.delegation or repeats[0].delegation
        if step.kind == "agent":  # an agent's own process spells its name best
            step.name = repeats[-1].name
    _take_hidden_outcome(step, repeats)


def _take_hidden_outcome(step: Step, repeats: list[Step]) -> None:
    """A server's denial or failure often reaches the outer span as an ordinary result."""
    last_start = repeats[-1].start
    for one in repeats:
        if _refused(one) and (one.outcome == "denied" or not _refused(step)):
            step.ruling = one.ruling
        failed_last = one.outcome == "failed" and one.end >= last_start
        if one.outcome == "denied" or (failed_last and step.outcome == "ok" and not mawl.wrote(step)):
            _take_outcome(step, one)


def _refused(step: Step) -> bool:
    return step.ruling is not None and step.ruling.verdict != "allow"


def _take_outcome(step: Step, source: Step) -> None:
    step.outcome, step.error, step.error_message = source.outcome, source.error, source.error_message
