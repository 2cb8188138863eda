"""Reads from a recording each turn that the app gave its agent."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from mawl import semconv
from mawl.replay.records import Record
from mawl.replay.sources import Recording
from mawl.traces import Span
from mawl.traces.abridged import EarlierValues, abridged_in
from mawl.traces.trace import Trace
from mawl.turns import Turn

_SCOPE = {"conversation": semconv.CONVERSATION_ID, "user": semconv.USER_ID, "tenant": semconv.TENANT_ID}


class TurnRecord(msgspec.Struct):
    """The typed JSON of what came with a turn's input."""

    passed: dict[str, Any] = {}
    scope: dict[str, Any] = {}


class RecordedTurn(NamedTuple):
    turn: Turn
    record: TurnRecord | None
    calls: list[Record]  # in order of starting. A graph may pause before it has made any
    scope_span: str | None  # turns with the same one were made in one `mawl.scope` block
    failed: bool


def read(recording: Recording) -> Iterator[RecordedTurn]:
    """In order of starting, and one at a time, since each holds a whole prompt.

    A run that has no agent, such as a hand-written loop, is one turn.
    """
    spans: dict[str, dict[str, Span]] = defaultdict(dict)
    for span in recording.spans:
        spans[span.trace_id][span.span_id] = span
    records = {record.span.span_id: record for record in recording.records}
    earlier = EarlierValues(recording.spans)
    runs = sorted(spans.values(), key=lambda run: min(span.start for span in run.values()))
    return (turn for run in runs for turn in _turns(Trace(run), records, earlier))


def _turns(trace: Trace, records: dict[str, Record], earlier: EarlierValues) -> Iterator[RecordedTurn]:
    outermost: dict[str, Span | None] = {}  # the call or workflow that each span is in
    scopes: dict[str, Span | None] = {}
    calls: dict[str, list[Record]] = defaultdict(list)
    for span in trace.ordered:
        record = records.get(span.span_id)
        own = span if record or _is_workflow(span) else None
        root = outermost[span.span_id] = outermost.get(span.parent_id) or own
        scopes[span.span_id] = span if semconv.SCOPE_SPAN in span.attributes else scopes.get(span.parent_id)
        if root and record:
            calls[root.span_id].append(record)
        elif root is span and span.attributes.get(semconv.CAPTURE) == "replay":
            calls[span.span_id] = []
    for made in calls.values():
        made.sort(key=lambda record: record.call.order)
    roots = [root for root, made in calls.items() if root not in records or made[0].call.kind == "agent"]
    every = [record for made in calls.values() for record in made]
    if every and not any(calls[root] for root in roots):
        yield _turn(every[0].span, every, scopes[every[0].span.span_id], earlier)
    else:
        yield from (_turn(trace.spans[root], calls[root], scopes[root], earlier) for root in roots)


def _is_workflow(span: Span) -> bool:
    attributes = span.attributes
    return attributes.get(semconv.OPERATION) == semconv.INVOKE_WORKFLOW and semconv.WORKFLOW_ID in attributes


def _turn(root: Span, calls: list[Record], scope_span: Span | None, earlier: EarlierValues) -> RecordedTurn:
    agent = next((record for record in calls if record.call.kind == "agent"), None)
    model = next((record for record in calls if _is_chat(record)), None)
    prompt = _messages(model.call.input) if model else []
    # A workflow with no span of its own leaves these on its first agent's.
    known = {**(agent.span.attributes if agent else {}), **root.attributes}
    session = known.pop(semconv.CONVERSATION_ID, None) if semconv.CONVERSATION_SOURCE in known else None
    scope = {**(scope_span.attributes if scope_span else {}), **known}
    own = [root, *([agent.span] if agent else [])]
    said, task = _parsed(_whole(semconv.USER_INPUT, own, earlier)), agent.call.input if agent else None
    record = None
    with suppress(TypeError, msgspec.DecodeError):
        written = _whole(semconv.REPLAY_TURN, [*own, *filter(None, [scope_span])], earlier)
        record = msgspec.json.decode(written, type=TurnRecord)
    if agent is None and not _is_workflow(root):
        given = _last_said(prompt) if calls[0] is model else calls[0].call.input
    elif task is None or (said and isinstance(said, str)) or _heard_by_workflow(root):
        # What a person said is recorded without its false parts, so of `False` nothing is left.
        given = (said or [False])[0] if isinstance(said, list) and len(said) < 2 else said
    else:
        given = task
    early = [
        r.call for r in calls if r.call.kind == "tool" and not (model and r.call.order > model.call.order)
    ]
    turn = Turn(
        given,
        said,
        agent.call.name if agent else None,
        task,
        {name: str(scope[key]) for name, key in _SCOPE.items() if key in scope},
        session and str(session),
        semconv.CONVERSATION_RESUMED in known if session else None,
        prompt,
        {call.call_id or call.name: call.name for call in early},
    )
    failed = root.failed or any(made.call.ending == "failed" for made in calls if made.parent is None)
    return RecordedTurn(turn, record, calls, scope_span.span_id if scope_span else None, failed)


def _whole(key: str, spans: list[Span], earlier: EarlierValues) -> Any:
    """The first span's that has it. It is put together for this turn alone, and the span stays short."""
    span = next((span for span in spans if key in span.attributes), None)
    if span and key in abridged_in(span.attributes):
        return earlier.whole(span, key)
    return span and span.attributes[key]


def _is_chat(record: Record) -> bool:
    return record.call.kind == "model" and record.span.attributes.get(semconv.OPERATION) != semconv.EMBEDDINGS


def _heard_by_workflow(root: Span) -> bool:
    return _is_workflow(root) and semconv.USER_INPUT in root.attributes


def _parsed(text: Any) -> Any:
    try:
        return json.loads(text)
    except (TypeError, ValueError, RecursionError):
        return None


def _messages(given: Any) -> list[Any]:
    """Those that have the conventions' form, since a trace may hold anything."""

    def is_message(item: Any) -> bool:
        parts = item.get("parts") if isinstance(item, dict) and "role" in item else None
        return isinstance(parts, list) and all(isinstance(part, dict) for part in parts)

    return list(filter(is_message, given)) if isinstance(given, list) else []


def last_user_parts(prompt: Any) -> list[dict[str, Any]]:
    return next((message["parts"] for message in reversed(prompt) if message["role"] == "user"), [])


def _last_said(prompt: list[Any]) -> str:
    return "\n".join(str(part["content"]) for part in last_user_parts(prompt) if "content" in part)
