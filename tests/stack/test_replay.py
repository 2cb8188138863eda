"""A recorded conversation that went through the Collector to Jaeger, replayed from there."""

from pathlib import Path

import pytest

from mawl.traces import parse_spans
from stack.programs import eventually
from support import long_chat
from support.command import mawl, script

pytestmark = pytest.mark.stack


def test_a_conversation_in_jaeger_is_replayed_and_becomes_a_spec(stack, jaeger, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "long-chat")
    collector = stack.collector(jaeger.otlp)
    mawl("run", "--record", "--out", "own.jsonl", "--endpoint", collector.url, script(long_chat.APP))
    spans = [span for line in Path("own.jsonl").read_bytes().splitlines() for span in parse_spans(line)]
    eventually(lambda: sum(len(jaeger.spans(id)) for id in {s.trace_id for s in spans}) == len(spans))
    Path("own.jsonl").unlink()
    Path("paid").unlink()
    last = max(spans, key=lambda span: span.start).trace_id
    assert "bob0.0" not in str([span.attributes for span in spans if span.trace_id == last])
    agent, found = ("--agent", "app:clerk"), ("--from-jaeger", jaeger.url, "--service", "long-chat")

    assert "12 served" in mawl("replay", "conversation:ann-1", *found, *agent).stdout
    assert "1 served" in mawl("replay", f"jaeger+{jaeger.url}#run:{last}", *agent).stdout
    anns = f"jaeger+{jaeger.url}#service:long-chat#conversation:ann-1"
    mawl("test", "--from", anns, *agent, "-o", "ann.test.yaml")
    assert "bob" not in Path("ann.trace.jsonl").read_text()
    mawl("test", "ann.test.yaml")
    script(long_chat.APP.replace("FEE = 0", "FEE = 10"))
    assert '"amount": -9' in mawl("test", "ann.test.yaml", exits=1).stdout
    assert not Path("paid").exists()
