"""A small builder of traces, for tests that need spans of a particular shape.

    trace = Trace()
    with trace.agent("support"):
        trace.model(tokens=(100, 20))
        trace.tool("lookup_order", {"id": 7}, "lost")
    run = trace.run()

A span starts when it is made and lasts one tick, unless it is used as a `with` block: then it is the parent
of what is made inside, and ends with the block.
"""

import itertools
import json
from pathlib import Path

from mawl.traces import Reader, parse_spans, runs_from_spans

EPOCH = 1_800_000_000_000_000_000
TICK = 10_000_000
SERVER, CLIENT = 2, 3

_numbers = itertools.count(1)


class Span:
    def __init__(self, trace, name, attributes, scope, kind, error, events):
        self.trace, self.name, self.attributes, self.scope = trace, name, attributes, scope
        self.kind, self.error, self.events = kind, error, list(events)
        self.id = f"{0xA0 << 56 | next(_numbers):016x}"
        self.parent = trace.open[-1].id if trace.open else ""
        self.start, self.end = trace.tick(), trace.tick()

    def __enter__(self):
        self.trace.open.append(self)
        return self

    def __exit__(self, *_):
        self.trace.open.pop()
        self.end = self.trace.tick()

    def otlp(self):
        return {
            "traceId": self.trace.id,
            "spanId": self.id,
            "parentSpanId": self.parent,
            "name": self.name,
            "kind": self.kind,
            "startTimeUnixNano": str(self.start),
            "endTimeUnixNano": str(self.end),
            "attributes": pairs(self.attributes),
            "events": [{"name": name, "attributes": pairs(fields)} for name, fields in self.events],
            "status": {} if self.error is None else {"code": 2, "message": self.error},
        }


class Trace:
    def __init__(self, scope="app", id=None, start=EPOCH):
        self.id = id or f"{0xB0 << 120 | next(_numbers):032x}"
        self.scope, self.now = scope, start
        self.spans, self.open = [], []

    def tick(self):
        self.now += TICK
        return self.now

    def span(self, name, attributes=None, *, scope=None, kind=1, error=None, events=()):
        """`error` is the message of an ERROR status. Attributes that are None are left out."""
        kept = {key: value for key, value in (attributes or {}).items() if value is not None}
        self.spans.append(Span(self, name, kept, scope or self.scope, kind, error, events))
        return self.spans[-1]

    def workflow(self, name, *, extra=None, **options):
        return self._genai("invoke_workflow", name, {"gen_ai.agent.name": name}, extra, options)

    def agent(self, name, task=None, answer=None, *, extra=None, **options):
        attributes = {"gen_ai.agent.name": name, **_messages(task, answer)}
        return self._genai("invoke_agent", name, attributes, extra, options)

    def model(self, prompt=None, reply=None, *, tokens=(100, 20), name="small", extra=None, **options):
        attributes = {"gen_ai.request.model": name, **_messages(prompt, reply)}
        if tokens:
            attributes["gen_ai.usage.input_tokens"], attributes["gen_ai.usage.output_tokens"] = tokens
        return self._genai("chat", name, attributes, extra, options)

    def tool(self, name, arguments=None, result=None, *, extra=None, **options):
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": _written(arguments),
            "gen_ai.tool.call.result": _written(result),
        }
        return self._genai("execute_tool", name, attributes, extra, options)

    def _genai(self, operation, name, attributes, extra, options):
        attributes = {"gen_ai.operation.name": operation, **attributes, **(extra or {})}
        return self.span(f"{operation} {name}", attributes, **options)

    def request(self, spans=None):
        return request(self.spans if spans is None else spans)

    def write(self, path="traces.jsonl"):
        """Append this trace to a file, as one line."""
        with Path(path).open("a", encoding="utf-8") as file:
            print(json.dumps(self.request()), file=file)
        return Path(path)

    def run(self, spans=None):
        """What the evaluator makes of this trace, or of some of its spans."""
        runs = runs_from_spans(parse_spans(json.dumps(self.request(spans)).encode()))
        return runs[0] if runs else None


def request(spans):
    """An OTLP/JSON export request."""
    scopes = {}
    for span in spans:
        scopes.setdefault(span.scope, []).append(span.otlp())
    scoped = [{"scope": {"name": name}, "spans": written} for name, written in scopes.items()]
    return {
        "resourceSpans": [{"resource": {"attributes": pairs({"service.name": "desk"})}, "scopeSpans": scoped}]
    }


def pairs(attributes):
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value):
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case list() | tuple():
            return {"arrayValue": {"values": [_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": pairs(value)}}
    return {} if value is None else {"stringValue": value}


def _written(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _messages(given, produced):
    said = {"gen_ai.input.messages": ("user", given), "gen_ai.output.messages": ("assistant", produced)}
    return {
        key: json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])
        for key, (role, text) in said.items()
        if text is not None
    }


def read(*sources):
    return list(Reader(sources))


def outline(run):
    """A run's tree as indented lines, such as `  tool lookup_order (failed)`."""
    lines = []
    pending = [(step, 0) for step in reversed(run.steps) if step.parent is None]
    while pending:
        step, depth = pending.pop()
        notes = [step.outcome] * (step.outcome != "ok") + ["plumbing"] * step.plumbing
        lines.append("  " * depth + f"{step.kind} {step.name}" + (f" ({', '.join(notes)})" if notes else ""))
        pending += [(child, depth + 1) for child in reversed(step.children)]
    return lines


def edges(run):
    """Delegations, as `a > b` for a call that returns and `a >> b` for a hand-off."""
    return [f"{d.source} {'>>' if d.mode == 'pass_control' else '>'} {d.target}" for d in run.delegations]
