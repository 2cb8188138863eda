"""What `capture="replay"` keeps of a call: one JSON object, in `mawl.replay.result`.

`docs/replay.md` lists its keys, and `mawl.replay.records` reads them.
"""

from __future__ import annotations

import itertools
import os
import traceback
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import msgspec
from opentelemetry import trace

from mawl import semconv
from mawl.content import encode
from mawl.content.markers import cut
from mawl.content.typed import encode_typed
from mawl.gate import interceptors
from mawl.gate.calls import AgentCall, McpCall, ModelCall, Outcome, ToolCall
from mawl.gate.messages import field, listed
from mawl.policy.decision import PolicyDenied
from mawl.policy.request import SERVER_PENDING, SERVER_SELF

if TYPE_CHECKING:
    from mawl.gate.action import Action

FORMAT_VERSION = 1
STREAM_BYTES = 32 * 2**20
ERROR_STATE_BYTES = 2**16  # an error may hold the whole run
_KINDS = {ToolCall: "tool", ModelCall: "model", AgentCall: "agent", McpCall: "mcp"}
_ON_THE_SPAN = {
    "input": (semconv.TOOL_ARGUMENTS, semconv.INPUT_MESSAGES),
    "output": (semconv.TOOL_RESULT, semconv.OUTPUT_MESSAGES),
}
_PROCESS = os.urandom(8).hex()
_started = itertools.count()


class Tape:
    """Its values are redacted one by one, so that redaction cannot change the shape of the whole."""

    def __init__(self, action: Action[Any], data: bytes) -> None:
        self._recording = action.recording
        self._items: list[msgspec.Raw] | None = None
        self._room = STREAM_BYTES
        self._ended_inside = 0
        self.escaped = False  # it used something that does not pass the gate
        around = action.parent
        while around and not around.tape:
            around = around.parent
        self.parent: Tape | None = around.tape if around else None
        self.kind = next(name for base, name in _KINDS.items() if isinstance(action.call, base))
        self.fields: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "process": _PROCESS,
            "order": next(_started),
            "kind": self.kind,
            "name": action.call.name,
            "layer": action.call.layer,
            "agents": action.task.actor.authority.chain[1:],
            "input": self._json(data),
        }
        if isinstance(action.call, ToolCall):
            self.fields["call_id"] = action.call.call_id
        if semconv.TOOLS_OFFERED in action.recording.attributes:
            self.fields["offered"] = action.recording.attributes[semconv.TOOLS_OFFERED]
        if self.parent and self.kind == "agent":
            self.parent.fields["delegates"] = True

    def streaming(self) -> None:
        self._items = self.fields["items"] = []

    def item(self, item: object) -> None:
        if self._items is not None and self._room >= 0:
            data = encode_typed(item)
            self._room -= len(data)
            self._items.append(self._json(data if self._room >= 0 else encode(cut("a long stream #0"))))

    def result(self, action: Action[Any], result: object, outcome: Outcome, data: bytes) -> None:
        self.fields["output"] = self._json(data)
        if self.kind == "model":
            self.fields["asks"] = tools_asked(outcome)
        if self.kind != "agent":
            self.fields["result"] = self._json(encode_typed(action.call.dump(result)))

    def error(self, error: BaseException, denied: PolicyDenied | None) -> None:
        if denied:
            self.fields["denial"] = {"decision": asdict(denied.decision), "subject": denied.subject}
        elif isinstance(error, Exception):
            rerun = self.kind == "agent" and "turned_away" not in self.fields  # and so raised afresh
            state = b"" if rerun else encode_typed([error.args, vars(error)])
            summary = traceback.TracebackException.from_exception(error, lookup_lines=False)  # opens no file
            self.fields["error"] = {
                "classes": [[kind.__module__, kind.__qualname__] for kind in type(error).__mro__],
                "message": self._recording.text(str(summary)),
                **({"state": self._json(state)} if 0 < len(state) <= ERROR_STATE_BYTES else {}),
            }

    def end(self, action: Action[Any], ending: str) -> None:
        attributes, fields = self._recording.attributes, self.fields
        fields.update(ending=ending, calls=self._ended_inside)
        if self.parent:
            self.parent._ended_inside += 1
            fields["parent"] = trace.format_span_id(self.parent._recording.span.get_span_context().span_id)
        if action.decision.verdict != "allow":
            fields["decision"] = asdict(action.decision)
        if semconv.APPROVAL_OUTCOME in attributes:
            fields["approval"] = (
                attributes[semconv.APPROVAL_OUTCOME],
                attributes.get(semconv.APPROVAL_APPROVER),
            )
        if self.kind == "tool":
            self._describe_tool(action)
        self._recording.add({semconv.REPLAY_RESULT: msgspec.json.encode(self._abridged()).decode()})
        for interceptor in interceptors.installed:
            interceptor.ended(action)

    def _describe_tool(self, action: Action[Any]) -> None:
        attributes, fields = self._recording.attributes, self.fields
        fields["effects"] = attributes.get(semconv.TOOL_EFFECTS)
        if self.escaped or any(field(call, "server") for call in action.layers.values()):
            fields["delegates"] = False  # the agent is one that a replay could not hold
        # A policy's mark alone is no proof that the body does nothing else.
        passed = attributes.get(semconv.TRANSFER_MODE) == semconv.PASS_CONTROL
        fields["hands_off"] = passed and attributes.get(semconv.TARGET_NAMED_BY) != "policy"
        # The inner layers of a served call never reach the gate, and a policy may need what they knew.
        fields["inner"] = [
            {
                key: getattr(call, key)
                for key in ("name", "server", "effects", "risk", "hinted_effects", "definition")
            }
            for call in action.layers.values()
            if isinstance(call, ToolCall)
            and call is not action.call
            and call.server not in (SERVER_PENDING, SERVER_SELF)
            and (call.server or call.risk or call.effects is not None)
        ]

    def _abridged(self) -> dict[str, Any]:
        """Without what the span already says. A framework overwrites that on a span of its own."""
        fields, attributes = dict(self.fields), self._recording.attributes
        if self._recording.owns_span:
            for name, keys in _ON_THE_SPAN.items():
                text = bytes(fields[name]).decode() if name in fields else ""
                if key := next((key for key in keys if attributes.get(key) == text), None):
                    del fields[name]
                    fields[f"{name}_in"] = key
        return fields

    def _json(self, data: bytes) -> msgspec.Raw:
        return msgspec.Raw(self._recording.content(data).encode())


def tools_asked(reply: Outcome) -> list[str]:
    parts = (part for message in listed(reply.value) for part in listed(field(message, "parts")))
    return [str(field(part, "name")) for part in parts if field(part, "type") == "tool_call"]
