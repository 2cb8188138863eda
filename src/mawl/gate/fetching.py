"""What tool calls and MCP requests share, and the MCP requests that are no tool calls."""

from __future__ import annotations

from typing import Any, TypeVar

from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl.content import digest, injection_signals, strings
from mawl.content.attachments import opened, read
from mawl.gate import provenance
from mawl.gate.action import Action
from mawl.gate.calls import Attributes, Call, McpCall, Outcome, ToolCall
from mawl.gate.runtime import Setup
from mawl.gate.span_writer import decision_attributes
from mawl.policy.request import FETCHING_METHODS, SERVER_PENDING, SERVER_SELF, Request

C = TypeVar("C", ToolCall, McpCall)


def describe_server(setup: Setup, server: str) -> Attributes:
    if server == SERVER_SELF:
        return {}
    attributes: Attributes = {semconv.MCP_ADDRESS: server}
    if directories := [engine.directory for engine in setup.engines]:
        if name := next(filter(None, (directory.server(server) for directory in directories)), None):
            attributes[semconv.MCP_SERVER] = name
        attributes[semconv.MCP_TRUSTED] = all(directory.trusts(server) for directory in directories)
    return attributes


def span_kind(server: str | None) -> SpanKind:
    if server in (None, SERVER_PENDING):
        return SpanKind.INTERNAL
    return SpanKind.SERVER if server == SERVER_SELF else SpanKind.CLIENT


class FetchingAction(Action[C]):
    """A call whose result comes from outside the agents, and so may be untrusted."""

    __slots__ = ("request",)
    request: Request

    @property
    def ran(self) -> bool:
        return self.admission is None or self.admission.charged

    def describe_client(self, server: str) -> None:
        """For a request that this process serves: whether its caller is who it claims to be."""
        claimed = self.task.actor.authority.claimed
        if server == SERVER_SELF:
            self.span.attributes[semconv.MCP_RUN] = self.task.actor.run.state.token.partition("-")[0]
        if server == SERVER_SELF and (claimed or self.task.agent):
            self.span.attributes[semconv.CALLER_VERIFIED] = not claimed

    def taint_if_untrusted(self, value: object) -> None:
        """Taint the caller if what it is about to read is untrusted. An error's text counts too."""
        enforcer, request = self.setup.enforcer, self.request
        if enforcer.manifests.untrusted(request) if enforcer else request.server not in (None, SERVER_SELF):
            self.task.actor.taint()
            self.span.add({semconv.OUTPUT_UNTRUSTED: True})
            if signals := injection_signals("\n".join(strings(opened(value)))):
                self.task.actor.taint(injected=True)
                self.span.add({semconv.INJECTION_SIGNALS: signals})

    def check_item(self, item: object, is_progress: bool) -> None:
        self.taint_if_untrusted(item)


class McpAction(FetchingAction[McpCall]):
    __slots__ = ()
    noun = "MCP request"

    @property
    def fetches(self) -> bool:
        return self.call.name in FETCHING_METHODS

    def joins(self, call: Call) -> bool:
        """Only its server's side. What a handler asks of another server is a request of its own."""
        return (
            isinstance(call, McpCall)
            and call.name == self.call.name
            and call.server == SERVER_SELF
            and self.layers.setdefault(call.layer, call) is call
        )

    def prepare(self) -> Request | None:
        call, task = self.call, self.task
        key = digest(self.data) if self.fetches and self.data else None
        self.request = Request(
            "mcp", call.name, task.actor, call.arguments, key, self.span.started, task.scope, call.server
        )
        return self.request if self.fetches else None

    def describe(self) -> tuple[str, SpanKind]:
        call, attributes = self.call, self.span.attributes
        attributes[semconv.MCP_METHOD] = call.name
        attributes |= describe_server(self.setup, call.server)
        attributes |= self.span.vetted({semconv.PROMPT_NAME: call.subject, **(call.attributes or {})})
        self.describe_client(call.server)
        if self.fetches:
            attributes |= decision_attributes(self.decision)
            self.describe_input(semconv.TOOL_ARGUMENTS, None, self.request.key)
        elif agent := self.task.agent:
            attributes[semconv.AGENT_NAME] = agent
        return f"{call.name} {call.subject}" if call.subject else call.name, span_kind(call.server)

    def check_result(self, result: Any) -> tuple[Any, Outcome]:
        outcome = self.read(result)
        if self.fetches:
            self.taint_if_untrusted(outcome.value)
            if self.tracker:
                provenance.note_result(
                    self, outcome.value, read(outcome.value).data, is_error=bool(outcome.error)
                )
        return result, outcome

    def record_result(self, result: Any, outcome: Outcome) -> None:
        if self.fetches:
            self.record_output(semconv.TOOL_RESULT, result, outcome, read(outcome.value))

    def check_error(self, error: BaseException) -> BaseException:
        if self.ran and self.fetches:
            self.taint_if_untrusted(error.args)
        return error

    def emptied(self) -> McpCall:
        self.request.arguments = {}
        return McpCall(self.call.name, self.call.server, {})
