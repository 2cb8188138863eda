"""What tool calls and MCP requests share, and the MCP requests that are no tool calls."""

from __future__ import annotations

import time
from typing import Any, TypeVar

from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl.content import digest, encode, injection_signals, strings
from mawl.diagnostics import contained
from mawl.gate.action import Action
from mawl.gate.calls import Attributes, Call, McpCall, Outcome, ToolCall
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, Request

C = TypeVar("C", ToolCall, McpCall)
# The rest of MCP (handshake, discovery, listing) needs no grant and brings in no data.
FETCHING_METHODS = ("resources/read", "prompts/get")


class FetchingAction(Action[C]):
    """A call whose result comes from outside the agents, and so may be untrusted."""

    __slots__ = ("request",)
    request: Request

    def describe_server(self, server: str) -> Attributes:
        attributes: Attributes = {} if server == SERVER_SELF else {semconv.MCP_ADDRESS: server}
        claimed = self.task.actor.authority.claimed
        if server == SERVER_SELF and (claimed or self.task.agent):
            attributes[semconv.CALLER_VERIFIED] = not claimed
        if server != SERVER_SELF and self.setup.referee:
            directories = [engine.directory for engine in self.setup.referee.engines]
            if name := next(filter(None, (directory.server(server) for directory in directories)), None):
                attributes[semconv.MCP_SERVER] = name
            attributes[semconv.MCP_TRUSTED] = all(directory.trusts(server) for directory in directories)
        return attributes

    def span_kind(self) -> SpanKind:
        if self.call.server in (None, SERVER_PENDING):
            return SpanKind.INTERNAL
        return SpanKind.SERVER if self.call.server == SERVER_SELF else SpanKind.CLIENT

    def absorb(self, value: object) -> None:
        """Taint the caller if what it is about to read is untrusted. An error's text counts too."""
        referee, request = self.setup.referee, self.request
        if referee.manifests.untrusted(request) if referee else request.server not in (None, SERVER_SELF):
            self.task.actor.taint()
            self.recording.add({semconv.OUTPUT_UNTRUSTED: True})
            if signals := injection_signals("\n".join(strings(value))):
                self.task.actor.taint(injected=True)
                self.recording.add({semconv.INJECTION_SIGNALS: signals})

    def record_result(self, result: Any, outcome: Outcome, data: bytes) -> None:
        if not outcome.paused:
            self.record_output(semconv.TOOL_RESULT, result, outcome, data)
        elif self.tape:  # it is no result, but a replay has to give it again
            self.tape.result(self, result, outcome, data)

    def saw(self, item: object) -> None:
        self.absorb(item)

    def ran(self) -> bool:
        return not self.ended and (self.admission is None or self.admission.charged)


class McpAction(FetchingAction[McpCall]):
    __slots__ = ()
    noun = "MCP request"

    def emptied(self) -> McpCall:
        self.request.arguments = {}
        return McpCall(self.call.name, self.call.server, {})

    def prepare(self) -> Request | None:
        call, task = self.call, self.task
        key = None if self.data is None else digest(self.data)
        self.request = Request(
            "mcp", call.name, task.actor, call.arguments, key, time.monotonic(), task.scope, call.server
        )
        return self.request if call.name in FETCHING_METHODS else None

    def describe(self) -> None:
        call, attributes = self.call, self.recording.attributes
        attributes[semconv.MCP_METHOD] = call.name
        attributes.update(self.describe_server(call.server))
        attributes.update(
            self.recording.vetted({semconv.PROMPT_NAME: call.subject, **(call.attributes or {})})
        )
        if call.name in FETCHING_METHODS:
            self.describe_input(semconv.TOOL_ARGUMENTS)
        elif agent := self.task.agent:
            attributes[semconv.AGENT_NAME] = agent

    def span_name(self) -> str:
        return f"{self.call.name} {self.call.subject}" if self.call.subject else self.call.name

    def joins(self, call: Call) -> bool:
        """Only its server's side. What a handler asks of another server is a request of its own."""
        return (
            isinstance(call, McpCall)
            and call.name == self.call.name
            and call.server == SERVER_SELF
            and self.layers.setdefault(call.layer, call) is call
        )

    def conclude(self, result: Any) -> Any:
        outcome = self.read(result)
        if self.call.name in FETCHING_METHODS:
            self.absorb(outcome.value)
            with contained("recording a result"):
                self.record_result(result, outcome, encode(outcome.value))
        self.close_with(outcome)
        return result

    def fail(self, error: BaseException) -> BaseException:
        if self.ran() and self.call.name in FETCHING_METHODS:
            self.absorb(error.args)
        return super().fail(error)
