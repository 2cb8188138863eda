"""What `capture="replay"` keeps of a call: one JSON object, in `mawl.replay.result`.

`mawl.replay.records.CallData` describes its keys.
"""

from __future__ import annotations

import itertools
import os
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import msgspec
from opentelemetry import trace

from mawl import semconv
from mawl._internal.diagnostics import contained
from mawl._internal.event_loop import summarize
from mawl.approvals import Answer
from mawl.content import encode
from mawl.content.attachments import object_digests
from mawl.content.markers import cut
from mawl.content.typed import encode_typed
from mawl.context.tasks import Task
from mawl.decisions import Decision, PolicyDenied
from mawl.gate import tool_state
from mawl.gate.abridging import abridge
from mawl.gate.calls import AgentCall, Call, McpCall, ModelCall, Outcome, State, ToolCall
from mawl.gate.messages import field, listed
from mawl.gate.span_writer import SpanWriter
from mawl.policy.request import SERVER_PENDING, SERVER_SELF

# 1 had only the type of an attachment. Up to 2, a graph's node that answers tool calls could be an agent.
# Up to 3, nothing was abridged, and what a tool wrote to its framework's state was not kept.
FORMAT_VERSION = 4
STREAM_BYTES = 32 * 2**20
ERROR_STATE_BYTES = 2**16  # an error may hold the whole run
RESULT_KEYS = frozenset({"output", "result", "wrote", "left"})  # which may be abridged, as `input` may
_KINDS = {ToolCall: "tool", ModelCall: "model", AgentCall: "agent", McpCall: "mcp"}
_ON_THE_SPAN = {
    "input": (semconv.TOOL_ARGUMENTS, semconv.INPUT_MESSAGES),
    "output": (semconv.TOOL_RESULT, semconv.OUTPUT_MESSAGES),
}
_KNOWN_TO_INNER_LAYERS = ("name", "server", "effects", "risk", "hinted_effects", "definition")
_PROCESS = os.urandom(8).hex()
_started = itertools.count()


class ReplayRecord:
    """Its values are redacted one by one, so that redaction cannot change the shape of the whole."""

    def __init__(
        self, call: Call, task: Task, given: str, span: SpanWriter, parent: ReplayRecord | None
    ) -> None:
        self._span, self.parent = span, parent
        self._items: list[msgspec.Raw] | None = None
        self._room = STREAM_BYTES
        self._ended_inside = 0
        self._watch: tool_state.Watch | None = None
        self._overlapped: list[tuple[tool_state.Step, ToolCall]] = []  # inside it, if it is outermost
        self.escaped = False  # it used something that does not pass the gate
        self.kind = next(name for base, name in _KINDS.items() if isinstance(call, base))
        self.fields: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "process": _PROCESS,
            "order": next(_started),
            "kind": self.kind,
            "name": call.name,
            "layer": call.layer,
            "agents": task.actor.authority.chain[1:],
            "input": msgspec.Raw(given.encode()),
        }
        if isinstance(call, ToolCall):
            self.fields["call_id"] = call.call_id
        if self.kind != "model" and " #" in given and (files := object_digests(call.given())):  # see `opaque`
            self.fields["files"] = files
        if self.parent and self.kind == "agent":
            self.parent.fields["delegates"] = True

    def streaming(self) -> None:
        self._items = self.fields["items"] = []

    def item(self, item: object) -> None:
        if self._items is not None and self._room >= 0:
            data = encode_typed(item)
            self._room -= len(data)
            self._items.append(self._json(data if self._room >= 0 else encode(cut("a long stream #0"))))

    def result(self, call: Call, result: object, outcome: Outcome, data: bytes) -> None:
        self.fields["output"] = self._json(data)
        if self.kind == "model":
            self.fields["asks"] = tools_asked(outcome)
        if self.kind != "agent":
            self.fields["result"] = self._json(encode_typed(call.dump(result)))

    def error(self, error: BaseException, denied: PolicyDenied | None) -> None:
        if denied:
            self.fields["denial"] = {"decision": asdict(denied.decision), "subject": denied.subject}
        elif isinstance(error, Exception):
            rerun = self.kind == "agent" and "turned_away" not in self.fields  # and so raised afresh
            state = b"" if rerun else encode_typed([error.args, vars(error)])
            self.fields["error"] = {
                "classes": [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__],
                "message": self._span.text(str(summarize(error))),
                **({"state": self._json(state)} if 0 < len(state) <= ERROR_STATE_BYTES else {}),
            }

    def watch_state(self, call: ToolCall, task: Task) -> None:
        try:
            self._watch = tool_state.Watch(task.actor.run.watched, _writable(call))
        except Exception:  # another thread is changing it, or it nests too deeply
            self.fields["unread_state"] = True

    def note_writes(self, call: ToolCall) -> None:
        watch, self._watch, outermost = self._watch, None, self
        while outermost.parent:
            outermost = outermost.parent
        try:
            if watch and (steps := watch.end(_writable(call))):
                self.fields["wrote"] = [self._step(step, step.changes) for step in steps]
                if outermost.kind == "agent":
                    outermost._overlapped += [(step, call) for step in steps if step.overlapped]
        except Exception:
            self.fields["unread_state"] = True

    def _note_left(self) -> None:
        """What is now where overlapping calls wrote, by which a replay can tell a write made twice."""
        steps, self._overlapped = self._overlapped, []
        paths: dict[object, list[tool_state.Path]] = defaultdict(list)
        for step, _ in steps:
            paths[tool_state.key_of(step.state)] += (path for path, _ in step.changes)
        latest = {tool_state.key_of(step.state): (step, call) for step, call in steps}
        for key, (step, call) in latest.items():
            if not isinstance(step.state.value, list):  # such a one is a framework's own queue
                with contained("reading a state"):
                    now = tool_state.values_at(tool_state.refreshed(step.state, call).value, paths[key])
                    self.fields.setdefault("left", []).append(self._step(step, now))

    def _step(self, step: tool_state.Step, changes: list[tool_state.Change]) -> dict[str, Any]:
        written = [self.change(step.state, *change) for change in changes]
        return {"name": step.state.name, "group": step.group, "step": step.number, "changes": written}

    def change(self, state: State, path: tool_state.Path, value: object) -> msgspec.Raw:
        def attributes(inner: object) -> dict[str, Any] | None:
            is_data = type(inner) in state.classes or tool_state.holds_data(type(inner))  # type: ignore[arg-type]
            return tool_state.attributes_of(inner) if is_data else None

        change = {"path": msgspec.Raw(encode_typed(list(path)))}
        if value is not tool_state.DELETED:
            change["value"] = msgspec.Raw(encode_typed(value, attributes))
            for key in (key for key in reversed(path) if type(key) is str):  # which redaction goes by
                change["value"] = msgspec.Raw(msgspec.json.encode({key: change["value"]}))
        return self._json(msgspec.json.encode(change))

    def describe_tool(self, effects: tuple[str, ...] | None, hands_off: bool, layers: list[Call]) -> None:
        """`layers` is the call as each layer has described it, outermost first."""
        self.fields.update(effects=effects, hands_off=hands_off)
        if self.escaped or any(field(call, "server") for call in layers):
            self.fields["delegates"] = False  # the agent is one that a replay could not hold
        if hands_off or self.fields.get("delegates"):
            from mawl.gate.delegating import only_delegates

            assert isinstance(layers[0], ToolCall)
            self.fields["only_delegates"] = only_delegates(layers[0])
        # The inner layers of a served call never reach the gate, and a policy may need what they knew.
        self.fields["inner"] = [
            {key: getattr(call, key) for key in _KNOWN_TO_INNER_LAYERS}
            for call in layers[1:]
            if isinstance(call, ToolCall)
            and call.server not in (SERVER_PENDING, SERVER_SELF)
            and (call.server or call.risk or call.effects is not None)
        ]

    def end(self, ending: str, decision: Decision, approval: Answer | None, place: Hashable) -> None:
        fields = self.fields
        fields.update(ending=ending, calls=self._ended_inside)
        if self._overlapped:
            self._note_left()
        if self.parent:
            self.parent._ended_inside += 1
            fields["parent"] = trace.format_span_id(self.parent._span.ids.span_id)
        if decision.verdict != "allow":
            fields["decision"] = asdict(decision)
        if approval:
            fields["approval"] = tuple(approval)
        self._span.add({semconv.REPLAY_RESULT: msgspec.json.encode(self._abridged(place)).decode()})

    def _abridged(self, place: Hashable) -> dict[str, Any]:
        """Without what this span or an earlier one says. A framework overwrites that on its own span."""
        fields, attributes = dict(self.fields), self._span.attributes
        if self._span.is_ours:
            for name, keys in _ON_THE_SPAN.items():
                text = bytes(fields[name]).decode() if name in fields else ""
                if key := next((key for key in keys if attributes.get(key) == text), None):
                    del fields[name]
                    fields[f"{name}_in"] = key
        for name in fields.keys() & {"input", *RESULT_KEYS}:
            if short := abridge(self._span, place, name, msgspec.json.encode(fields[name]).decode()):
                fields[name] = msgspec.Raw(short.encode())
        return fields

    def _json(self, data: bytes) -> msgspec.Raw:
        return msgspec.Raw(self._span.content(data).encode())


def _writable(call: ToolCall) -> list[State]:
    return [state for state in call.state() if state.value is not None]


def tool_calls(reply: Outcome) -> list[Any]:
    return [
        part
        for message in listed(reply.value)
        for part in listed(field(message, "parts"))
        if field(part, "type") == "tool_call"
    ]


def tools_asked(reply: Outcome) -> list[str]:
    return [str(field(part, "name")) for part in tool_calls(reply)]
