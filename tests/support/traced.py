"""Runs code under mawl, and reads back the spans from the file that it wrote."""

import json
from dataclasses import dataclass

import mawl

SETTINGS = ("capture", "approver", "secrets", "skip", "redaction", "max_content_bytes")


def deny(reason="not today", **match):
    """A rule, for `traced(rules=[...])`."""
    return {"id": "refused", "effect": "deny", "reason": reason, **match}


def _plain(value):
    ((kind, inner),) = value.items() or [(None, None)]
    if kind == "arrayValue":
        return [_plain(item) for item in inner.get("values", [])]
    return int(inner) if kind == "intValue" else inner


def _attributes(holder):
    return {pair["key"]: _plain(pair["value"]) for pair in holder.get("attributes", [])}


@dataclass(eq=False)
class Span:
    name: str
    id: str
    parent_id: str | None
    trace_id: str
    scope: str
    kind: int
    failed: bool
    start: int
    attributes: dict
    events: list

    def __getitem__(self, key):
        return self.attributes[key]

    def get(self, key):
        return self.attributes.get(key)


def read_spans(path):
    """In order of starting."""
    lines = path.read_text().splitlines() if path.exists() else []
    spans = [
        Span(
            span["name"],
            span["spanId"],
            span.get("parentSpanId") or None,
            span["traceId"],
            scoped["scope"]["name"],
            span["kind"],
            span.get("status", {}).get("code") == 2,
            int(span["startTimeUnixNano"]),
            _attributes(span),
            [(event["name"], _attributes(event)) for event in span.get("events", [])],
        )
        for line in lines
        for resource in json.loads(line)["resourceSpans"]
        for scoped in resource["scopeSpans"]
        for span in scoped["spans"]
    ]
    return sorted(spans, key=lambda span: span.start)


class Traced:
    def __init__(self, path):
        self.path = path

    def __call__(self, **given):
        """Unlike in a policy file, `default` is allow unless it is given. No policy keys: no policy."""
        settings = {name: given.pop(name) for name in SETTINGS if name in given}
        policy = mawl.Policy.model_validate({"version": 1, "default": "allow", **given}) if given else None
        return mawl.instrument(policy, self.path, **settings)

    @property
    def text(self):
        mawl.flush()
        return self.path.read_text()

    @property
    def spans(self):
        mawl.flush()
        return read_spans(self.path)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def having(self, key, value):
        return [span for span in self.spans if span.get(key) == value]

    def decided(self, key, value):
        """The spans with this attribute that the gate has put a decision on."""
        return [span for span in self.having(key, value) if span.get("mawl.policy.decision")]

    @property
    def denials(self):
        """The rule behind each denial."""
        return [span["mawl.policy.rule"] for span in self.having("mawl.policy.decision", "deny")]

    def ancestors(self, span):
        by_id = {other.id: other for other in self.spans}
        while span := by_id.get(span.parent_id):
            yield span

    def runs(self):
        mawl.flush()
        return mawl.evaluate(self.path).runs
