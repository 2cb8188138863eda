"""Reads a dialect that differs from the others only in where it keeps each fact."""

from __future__ import annotations

from typing import Any, NamedTuple

from mawl.traces.dialects import chat, genai, langchain
from mawl.traces.dialects.content import set_input, set_output
from mawl.traces.dialects.steps import new_step
from mawl.traces.dialects.values import arguments, parsed, text, tool_names
from mawl.traces.model import Step, StepKind
from mawl.traces.span import Span
from mawl.traces.trace import Trace

Paths = tuple[str, ...]


class Table(NamedTuple):
    """Where to look for each fact, in order.

    A path is an attribute or an event, and then the keys and positions within its JSON, with spaces between.
    """

    input: Paths
    output: Paths
    name: Paths = ()  # of an agent or tool, if not the span's
    model: Paths = ()
    provider: Paths = ()
    usage: Paths = ()
    cost: Paths = ()
    offered: Paths = ()

    def read(self, kind: StepKind, span: Span, trace: Trace) -> Step:
        name = None if kind == "model" else find(span, self.name)
        step = new_step(kind, name if isinstance(name, str) else None, span)
        self.complete(step, span, trace)
        return step

    def complete(self, step: Step, span: Span, trace: Trace) -> None:
        """Fill in what a step lacks."""
        given = find(span, self.input) if step.input is None else None
        produced = find(span, self.output) if step.output is None else None
        if step.kind == "model":
            given, produced = chat.messages(given, "user"), chat.messages(produced, "assistant")
            if step.name == span.name:
                step.name = text(find(span, self.model)) or step.name
            step.provider = step.provider or text(find(span, self.provider))
            step.usage = step.usage or chat.tokens(find(span, self.usage), find(span, self.cost))
        elif step.kind == "agent":
            given, produced = chat.messages(arguments(given), "user"), chat.answer(produced)
        if step.kind != "tool":
            step.offered = step.offered or tool_names(find(span, self.offered))
        if given is not None:
            set_input(step, arguments(given))
        if produced is not None and step.kind == "tool":
            genai.set_result(step, produced)
            langchain.read_result(step, step.output, trace)
        elif produced is not None:
            set_output(step, produced)


def find(span: Span, paths: Paths) -> Any:
    for path in paths:
        key, *inner = path.split(" ")
        value = span.attributes.get(key)
        if value is None:
            value = next((fields for name, fields in span.events if name == key), None)
        for key in inner:
            value = parsed(value)
            if isinstance(value, list) and key.isdecimal():
                value = value[int(key)] if int(key) < len(value) else None
            else:
                value = value.get(key) if isinstance(value, dict) else None
        if value not in (None, "null"):
            return parsed(value)
    return None
