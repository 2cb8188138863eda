"""mawl's own attributes. They sit on its spans, or on a framework's span that it has enriched."""

from __future__ import annotations

from functools import lru_cache

from mawl import semconv as sc
from mawl.traces.dialects.content import set_measures
from mawl.traces.dialects.steps import new_step
from mawl.traces.dialects.values import count, items, text, tool_names
from mawl.traces.model import Ruling, Step
from mawl.traces.span import Span

MARKERS = sc.MARKERS

# Some backends store a list as its JSON text.
_LISTS = frozenset(
    {
        sc.AGENT_CAPABILITIES,
        sc.CONTEXT_GRANTED,
        sc.CONTEXT_LEAKED,
        sc.CONTEXT_WITHHELD,
        sc.DELEGATION_CHAIN,
        sc.INJECTION_SIGNALS,
        sc.INPUT_RESULTS,
        sc.OUTPUT_RESULTS,
        sc.PROVENANCE_ARGUMENTS,
        sc.PROVENANCE_SPANS,
        sc.PROVENANCE_TOOLS,
        sc.SERVERS_GRANTED,
        sc.SERVERS_WITHHELD,
        sc.TASK_NEEDS,
        sc.TOOL_EFFECTS,
        sc.TOOLS_GRANTED,
        sc.TOOLS_OFFERED,
        sc.TOOLS_UNGATED,
        sc.TOOLS_WITHHELD,
    }
)
_RULING = (sc.POLICY_ENFORCED, sc.POLICY_RULE, sc.POLICY_REASON, sc.POLICY_NAME, sc.APPROVAL_OUTCOME)


def wrote(step: Step) -> bool:
    """Whether the gate saw this call. If so its attributes are used as they are, and nothing is inferred."""
    return not MARKERS.isdisjoint(step.attributes)


def _ruling(verdict: object, enforced: object, *details: object) -> Ruling:
    return Ruling(str(verdict), enforced in (True, "true"), *map(text, details))


_known_ruling = lru_cache(1024)(_ruling)  # a policy makes few different ones


def annotate(step: Step | None, span: Span) -> Step | None:
    attributes = span.attributes
    get = attributes.get
    if get(sc.SCOPE_SPAN):
        step = new_step("workflow", span.name, span)
        step.plumbing = True
    if step is None:
        return None
    if sc.NODE_AGENT in attributes:
        step.name = str(attributes[sc.NODE_AGENT])
    for key in _LISTS.intersection(attributes):
        if type(attributes[key]) is not list:
            attributes[key] = items(attributes[key])
    if verdict := get(sc.POLICY_DECISION):
        written = verdict, *map(get, _RULING)
        try:
            step.ruling = ruling = _known_ruling(*written)
        except TypeError:  # a list, which cannot be a cache's key
            step.ruling = ruling = _ruling(*written)
        if ruling.enforced and verdict == "deny":  # a framework's own span may call this a success
            step.outcome, step.error = "denied", sc.POLICY_DENIED
    if (stopped := get(sc.STOPPED)) in (sc.INTERRUPTED, sc.CANCELLED):
        step.outcome, step.error, step.error_message = stopped, None, None
    set_measures(
        step,
        (text(get(sc.INPUT_DIGEST)), count(get(sc.INPUT_SIZE))),
        (text(get(sc.OUTPUT_DIGEST)), count(get(sc.OUTPUT_SIZE))),
    )
    if sc.TOOLS_OFFERED in attributes:
        offered = attributes[sc.TOOLS_OFFERED]
        step.offered = tuple(offered) if set(map(type, offered)) <= {str} else tool_names(offered)
    return step
