"""Tool calls, which may turn out to be delegations or MCP requests."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl.content import digest, encode, register_secret
from mawl.diagnostics import contained, report
from mawl.gate import delegation, secrets
from mawl.gate.calls import Attributes, Call, Outcome, ToolCall
from mawl.gate.delegation import Ticket
from mawl.gate.fetching import FetchingAction
from mawl.gate.recording import decision_attributes
from mawl.policy.decision import Check, Decision, PolicyDenied
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, Request

if TYPE_CHECKING:
    from mawl.policy.manifests import Manifest
    from mawl.policy.referee import Ending


class ToolAction(FetchingAction[ToolCall]):
    __slots__ = ("manifest", "server_error", "streamed", "timeout")
    noun = "call to"

    def emptied(self) -> ToolCall:
        call, self.request.arguments = self.call, {}
        reason = call.arguments.get("reason")  # for the target of a hand-off
        return ToolCall(
            call.name,
            {"reason": reason} if isinstance(reason, str) else {},
            call.call_id,
            call.target,
            call.mode,
        )

    def prepare(self) -> Request:
        call, task, referee = self.call, self.task, self.setup.referee
        self.server_error: str | None = None  # some frameworks pass an MCP error on as a plain result
        self.manifest: Manifest | None = referee.manifests.of(call.name) if referee else None
        self.timeout = self.manifest.timeout if self.manifest else None
        key = None if self.data is None else digest(self.data)
        self.request = request = Request(
            "tool", call.name, task.actor, call.arguments, key, time.monotonic(), task.scope, call.server
        )
        request.effects, request.risk, request.isolated = call.effects, call.risk, call.isolated
        request.hinted_effects, request.definition = call.hinted_effects, call.definition
        if target := call.target or (self.manifest and self.manifest.delegates_to):
            request.kind, request.name, request.via = "delegate", target, call.name
            request.marked = call.target is None
            request.handed_off = call.mode and call.mode == semconv.PASS_CONTROL
            request.carries = self.note_carried(target, task.actor.depth + 1)
            self.tickets[target] = Ticket(task, self, bool(request.handed_off), decided=True)
        elif referee and self.data:
            request.secrets = secrets.referenced(self.data)
        return request

    def clear(self) -> None:
        super().clear()
        if self.request.secrets:
            self.call.secrets = found = self._resolve_secrets()
            # Only those that exist: any other name is the model's own text.
            self.recording.add({semconv.SECRETS_USED: [name.removeprefix(secrets.PREFIX) for name in found]})

    def _resolve_secrets(self) -> dict[str, str]:
        assert self.setup.referee
        engines, resolved = self.setup.referee.engines, {}
        for name in self.request.secrets:
            if not any(engine.grants_secret(self.call.name, name) for engine in engines):
                continue  # audit mode lets the call go on, and still gives it no secret
            value = self.task.workflow.memory.secret(name) or self.setup.secrets(name)
            if value:
                register_secret(value)
                resolved[secrets.PREFIX + name] = value
            else:
                engine = max(engines, key=lambda engine: engine.enforcing)
                self.overrule(engine.answer("deny", Check.SECRET, "It refers to a secret that is not set."))
        return resolved

    def overrule(self, decision: Decision, *, after_running: bool = False) -> None:
        """Put a later refusal in place of the first decision. In audit mode it is only recorded."""
        self.decision = decision
        self.recording.add(decision_attributes(decision))
        if after_running:
            self.recording.add({semconv.POLICY_STAGE: "result"})
        elif decision.blocks and self.admission and self.setup.referee:
            self.setup.referee.refund(self.admission)
        self.announce()
        if decision.blocks:
            raise PolicyDenied(
                decision, f"The result of {self.call.name}" if after_running else self.subject()
            )

    def describe(self) -> None:
        call, request, attributes = self.call, self.request, self.recording.attributes
        attributes[semconv.OPERATION] = semconv.EXECUTE_TOOL
        attributes[semconv.TOOL_NAME] = call.name
        if call.server is None:
            attributes[semconv.TOOL_TYPE] = "function"
        if request.key:
            attributes[semconv.INPUT_DIGEST] = request.key
        if call.call_id:
            attributes[semconv.TOOL_CALL_ID] = call.call_id
        if request.kind == "delegate":
            attributes[semconv.TRANSFER_TARGET] = request.name
            attributes[semconv.TRANSFER_MODE] = call.mode or semconv.RETURN_TO_CALLER
            attributes[semconv.TARGET_NAMED_BY] = "policy" if request.marked else "framework"
        self._describe_tool(call, attributes)
        self.describe_input(semconv.TOOL_ARGUMENTS)

    def _describe_tool(self, call: ToolCall, attributes: Attributes) -> None:
        request, manifest = self.request, self.manifest
        effects, risk = request.effects, request.risk
        if manifest:
            effects, risk = effects if manifest.effects is None else manifest.effects, manifest.risk or risk
        if effects is None and request.server and self.setup.referee:
            hints = (engine.effects(request) for engine in self.setup.referee.engines)
            effects = next((hinted for hinted in hints if hinted is not None), None)
        if effects is not None:
            attributes[semconv.TOOL_EFFECTS] = effects
        if risk:
            attributes[semconv.TOOL_RISK] = risk
        if call.isolated:
            attributes[semconv.TOOL_ISOLATED] = True
        if call.server not in (None, SERVER_PENDING):
            attributes.update(self.describe_server(call.server or ""))
        if call.definition:
            attributes[semconv.TOOL_DEFINITION] = call.definition
        if call.attributes:
            attributes.update(self.recording.vetted(call.attributes))

    def span_name(self) -> str:
        over_mcp = self.call.server not in (None, SERVER_PENDING)
        return f"{'tools/call' if over_mcp else semconv.EXECUTE_TOOL} {self.call.name}"

    def joins(self, call: Call) -> bool:
        if not isinstance(call, ToolCall) or call.layer in self.layers:
            return False
        # Frameworks prefix and rename MCP tools, and no code of the app's runs between the two layers.
        renamed = self.request.server == SERVER_PENDING and call.server is not None
        return (renamed or call.name in (self.call.name, self.request.via)) and (
            self.layers.setdefault(call.layer, call) is call
        )

    def rejoin(self, call: Call) -> None:
        """Decide again if this layer knows more: the server, or arguments that were changed on the way."""
        assert isinstance(call, ToolCall)
        first = self.request
        arguments = (
            secrets.conceal(call.arguments, self.call.secrets) if self.call.secrets else call.arguments
        )
        named = call.server not in (None, SERVER_SELF)
        self.request = request = replace(
            first,
            arguments=arguments,
            server=call.server if named else first.server,
            via=first.via or (call.name if call.name != self.call.name else None),
            effects=first.effects if call.effects is None else call.effects,
            risk=call.risk or first.risk,
            isolated=call.isolated or first.isolated,
            hinted_effects=call.hinted_effects if named else first.hinted_effects,
            definition=call.definition or first.definition,
        )
        with contained("describing a call"):
            attributes: Attributes = {}
            self._describe_tool(call if named else replace(call, server=None), attributes)
            self.recording.add(attributes)
        referee, admission = self.setup.referee, self.admission
        if referee and admission:
            approved = self.recording.attributes.get(semconv.APPROVAL_OUTCOME) == "approved"
            before = self.decision
            with request.actor.run.ledger.lock:
                referee.refund(admission)
                self.admit(request, approved=approved and _covers(first.arguments, arguments), again=True)
            if self.decision != before:
                self.announce()

    def hand_off(self, target: str) -> None:
        """The tool has turned out to pass control. Put that to the policy, unless it was known."""
        self.recording.add({semconv.TRANSFER_MODE: semconv.PASS_CONTROL, semconv.TRANSFER_TARGET: target})
        if ticket := self.tickets.get(target):
            ticket.handed_off = True
            return
        self.recording.add({semconv.TARGET_NAMED_BY: "late"})
        self.tickets[target] = Ticket(self.task, self, handed_off=True, decided=True)
        request = replace(
            self.request, kind="delegate", name=target, via=self.call.name, server=None, secrets=()
        )
        request.handed_off, request.marked = True, False
        request.carries = self.note_carried(target, self.task.actor.depth + 1)
        self.admit(request)
        self.announce()

    def saw(self, item: object) -> None:
        """A stream is cut off at the piece that breaks its manifest. Its schema must wait for the whole."""
        super().saw(item)
        if self.manifest and self.decision.verdict != "deny":
            self.streamed = getattr(self, "streamed", 0) + len(encode(item))
            refusal = self.manifest.too_large(self.streamed)
            if self.call.secrets and secrets.shows(item, self.call.secrets):
                refusal = self._secret_shown()
            elif self.timeout and time.monotonic() - self.request.at > self.timeout[0]:
                refusal = self.timeout[1]
            if refusal:
                self.overrule(refusal, after_running=True)
            self._protect(self.manifest, item)

    def watches_result(self) -> bool:
        manifest = self.manifest
        return bool(manifest and (manifest.result_checks or manifest.output or self.call.secrets))

    def conclude(self, result: Any) -> Any:
        if self.call.secrets:
            result = secrets.conceal(result, self.call.secrets)
        outcome = self.read(result)
        outcome.error = outcome.error or self.server_error
        if outcome.error and self.refusal:
            raise self.refusal  # the framework has swallowed it, and the model must hear the reason
        data = encode(outcome.value)
        manifest = self.manifest
        if (
            manifest
            and (manifest.result_checks or manifest.output or self.call.secrets)
            and not outcome.paused
        ):
            self._review(manifest, outcome, data)
        if self.request.server or self.request.via or (manifest and manifest.output):
            self.absorb(outcome.value if outcome.attached is None else [outcome.value, outcome.attached])
        try:
            self.record_result(result, outcome, data)
        except Exception as error:
            report("recording a result", error)
        self.close_with(outcome)
        return result

    def _review(self, manifest: Manifest, outcome: Outcome, data: bytes) -> None:
        if self.call.secrets and secrets.shows(outcome.value, self.call.secrets):
            self.overrule(self._secret_shown(), after_running=True)
        size = len(data) + (0 if outcome.attached is None else len(encode(outcome.attached)))
        if manifest.result_checks and not outcome.error and (refusal := manifest.review(outcome.value, size)):
            self.overrule(refusal, after_running=True)
        if not outcome.error:
            self._protect(manifest, outcome.value)

    def _protect(self, manifest: Manifest, value: object) -> None:
        if "protected" in manifest.output:
            task = self.task
            task.workflow.memory.keep(self.call.name, _parsed(value), "protected", task.actor, task.id)

    def _secret_shown(self) -> Decision:
        reason = "It ran, but gave back a secret in a form that cannot be concealed."
        return replace(self.decision, verdict="deny", rule=Check.SECRET.value, reason=reason)

    def fail(self, error: BaseException) -> BaseException:
        if self.ran() and isinstance(error, Exception) and not isinstance(error, PolicyDenied):
            self.absorb(error.args)
            if self.call.secrets:
                error = self._without_secrets(error, self.call.secrets)
        return super().fail(error)

    def _without_secrets(self, error: Exception, resolved: Any) -> Exception:
        """Frameworks show a tool's error to the model."""
        object.__setattr__(error, "args", secrets.conceal(error.args, resolved))  # it may be frozen
        try:
            if secrets.shows([error, secrets.message(error)], resolved):
                self.overrule(self._secret_shown(), after_running=True)
        except PolicyDenied as denied:
            denied.__context__ = None
            return denied
        return error

    def close(self, ending: Ending) -> None:
        if self.tickets:
            for name, ticket in self.tickets.items():
                if ending == "ok" and ticket.handed_off:
                    delegation.leave_for_sibling(name, ticket, self)
            self.tickets = {}
        super().close(ending)


def _covers(shown: object, given: object) -> bool:
    """Whether an inner layer has the arguments that were approved. It may add defaults of its own."""
    shown, given = json.loads(encode(shown)), json.loads(encode(given))
    return (
        isinstance(shown, dict)
        and isinstance(given, dict)
        and all(given.get(k) == v for k, v in shown.items())
    )


def _parsed(value: object) -> object:
    """Frameworks turn results into JSON text, and it is the values inside that get passed on."""
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except (ValueError, RecursionError):
        return value
