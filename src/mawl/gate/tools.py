"""Tool calls, which may turn out to be delegations or MCP requests."""

from __future__ import annotations

import json
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from opentelemetry.trace import SpanKind

from mawl import semconv
from mawl._internal.diagnostics import contained
from mawl._internal.endings import Ending
from mawl.content import digest, encode, register_secret
from mawl.content.attachments import Reading, read
from mawl.context import items
from mawl.decisions import Check, Decision, PolicyDenied
from mawl.gate import provenance, secrets
from mawl.gate.action import PendingDelegation, leave_for_sibling
from mawl.gate.calls import Attributes, Call, Mode, Outcome, ToolCall
from mawl.gate.fetching import FetchingAction, describe_server, span_kind
from mawl.gate.runtime import Setup
from mawl.gate.span_writer import decision_attributes
from mawl.policy import delegation
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, Request

if TYPE_CHECKING:
    from mawl.policy.manifests import Manifest

_MOST_PLANS = 4096  # a model can make up tool names


class ToolPlan(NamedTuple):
    """All that is the same for each call of one tool, under one set of policies."""

    manifest: Manifest | None
    effects: tuple[str, ...] | None
    checks_result: bool
    span: tuple[str, SpanKind]
    details: Attributes  # what an inner layer may add to
    attributes: Attributes  # those, and the others that say which tool it is
    ended_call: ToolCall  # stands for any that has ended


def _plan(setup: Setup, name: str, request: Request) -> ToolPlan:
    r = request
    key = name, r.server, r.via, r.effects, r.risk, r.isolated, r.hinted_effects, r.definition
    if (plan := setup.plans.get(key)) is None:
        if len(setup.plans) >= _MOST_PLANS:
            setup.plans.clear()
        plan = setup.plans[key] = _make_plan(setup, name, request)
    return plan


def _make_plan(setup: Setup, name: str, request: Request) -> ToolPlan:
    manifest = setup.enforcer.manifests.of(name) if setup.enforcer else None
    effects, risk, server = request.effects, request.risk, request.server
    if manifest:
        effects, risk = effects if manifest.effects is None else manifest.effects, manifest.risk or risk
    if effects is None and server:
        hints = (engine.effects(request) for engine in setup.engines)
        effects = next((hinted for hinted in hints if hinted is not None), None)
    known = {
        semconv.TOOL_EFFECTS: effects,
        semconv.TOOL_RISK: risk,
        semconv.TOOL_ISOLATED: request.isolated or None,
        semconv.TOOL_DEFINITION: request.definition,
    }
    details: Attributes = {key: value for key, value in known.items() if value is not None}
    over_mcp = server not in (None, SERVER_PENDING)
    if server and over_mcp:
        details |= describe_server(setup, server)
    attributes: Attributes = {semconv.OPERATION: semconv.EXECUTE_TOOL, semconv.TOOL_NAME: name}
    if server is None:
        attributes[semconv.TOOL_TYPE] = "function"
    span = f"{'tools/call' if over_mcp else semconv.EXECUTE_TOOL} {name}", span_kind(server)
    return ToolPlan(
        manifest,
        effects,
        bool(manifest and (manifest.result_checks or manifest.output)),
        span,
        details,
        attributes | details,
        ToolCall(name, {}),
    )


class ToolAction(FetchingAction[ToolCall]):
    __slots__ = ("mode", "named_by", "plan", "result_data", "running_since", "server_error", "streamed")
    noun = "call to"
    plan: ToolPlan

    def joins(self, call: Call) -> bool:
        if not isinstance(call, ToolCall) or call.layer in self.layers:
            return False
        # Frameworks prefix and rename MCP tools, and no code of the app's runs between the two layers.
        renamed = self.request.server == SERVER_PENDING and call.server is not None
        return (renamed or call.name in (self.call.name, self.request.via)) and (
            self.layers.setdefault(call.layer, call) is call
        )

    def rejoin(self, call: Call) -> Request | None:
        """This layer may know more: the server, or arguments that were changed on the way."""
        assert isinstance(call, ToolCall)
        first, resolved = self.request, self.call.secrets
        named = call.server not in (None, SERVER_SELF)
        self.request = request = replace(
            first,
            arguments=secrets.conceal(call.arguments, resolved) if resolved else call.arguments,
            server=call.server if named else first.server,
            via=first.via or (call.name if call.name != self.call.name else None),
            effects=first.effects if call.effects is None else tuple(call.effects),
            risk=call.risk or first.risk,
            isolated=call.isolated or first.isolated,
            hinted_effects=_names(call.hinted_effects) if named else first.hinted_effects,
            definition=call.definition or first.definition,
        )
        plan, self.plan = self.plan, _plan(self.setup, self.call.name, request)
        if self.plan is not plan or call.attributes:
            with contained("describing a call"):
                self.span.add(self.plan.details | self.span.vetted(call.attributes or {}))
        return request if self.admission else None

    def decide_again(self, request: Request) -> None:
        assert self.admission
        before, shown = self.decision, self.admission.request.arguments
        self.decide(request, approved=self.is_approved and _covers(shown, request.arguments), again=True)
        if self.decision != before:
            self.report_decision()

    def reads_items(self) -> bool:
        return self.call.target is not None

    def wants_stored(self) -> bool:
        """Its span's content is masked by the conversation's protected items."""
        return (self.setup.capture.on or self.reads_items()) and super().wants_stored()

    def replan(self) -> None:
        self.plan = _plan(self.setup, self.call.name, self.request)
        self.timeout = self.plan.manifest.timeout if self.plan.manifest else None

    def prepare(self) -> Request:
        call, task, enforcer = self.call, self.task, self.setup.enforcer
        self.server_error: str | None = None  # some frameworks pass an MCP error on as a plain result
        self.mode: Mode | None = None  # of the delegation that it makes
        self.named_by: Literal["framework", "policy", "late"] | None = None  # who said that it makes one
        self.result_data: Reading | None = None
        self.streamed = 0
        self.request = request = Request(
            "tool", call.name, task.actor, call.arguments, None, self.span.started, task.scope, call.server
        )
        request.risk, request.isolated = call.risk, call.isolated
        if call.effects is not None:
            request.effects = tuple(call.effects)
        if call.server:
            request.hinted_effects, request.definition = _names(call.hinted_effects), call.definition
        self.plan = plan = _plan(self.setup, call.name, request)
        if manifest := plan.manifest:
            self.timeout = manifest.timeout
        if call.target or (manifest and manifest.delegates_to):
            return self._as_delegation(manifest.delegates_to if manifest else None)
        if enforcer and (data := self.data):
            if data.find(b"secret://") >= 0:
                request.secrets = secrets.referenced(data)
            if enforcer.needs.input_key:
                request.key = digest(data)
        return request

    def _as_delegation(self, marked: str | None) -> Request:
        call, self.request.key = self.call, digest(self.data) if self.data else None
        handed_off = call.mode and call.mode == semconv.PASS_CONTROL
        self.request = asked = delegation.of_tool_call(
            self.request, named=call.target, marked=marked, handed_off=handed_off, carried=self.carried
        )
        self.pending[asked.name] = PendingDelegation(self.task, self, bool(handed_off), asked)
        self.delegates(asked.name, call.mode or "return_to_caller", "policy" if asked.marked else "framework")
        return asked

    def hand_off(self, target: str) -> None:
        """The tool has turned out to pass control. Put that to the policy, unless it was known."""
        if known := self.pending.get(target):
            known.handed_off = True
            self.delegates(target, "pass_control", self.named_by or "late")
            return
        self.delegates(target, "pass_control", "late")
        self.request.key = digest(self.data) if self.data else None
        asked = delegation.of_late_hand_off(self.request, self.call.name, target, self.carried)
        self.pending[target] = PendingDelegation(self.task, self, True, asked=None)
        self.decide(asked)
        self.report_decision()

    def let_hand_off_through(self, target: str) -> None:
        """Until now its target's start would be decided again, in case an adapter swallows the refusal."""
        pending = self.pending[target]
        pending.asked = pending.asked or (self.admission.request if self.admission else self.request)

    def delegates(
        self, target: str | None, mode: Mode, named_by: Literal["framework", "policy", "late"]
    ) -> None:
        """Note the delegation that this call makes. With no `target`, the one that is already noted."""
        self.mode, self.named_by = mode, named_by
        named = {semconv.TRANSFER_TARGET: target, semconv.TARGET_NAMED_BY: named_by} if target else {}
        self.span.add({semconv.TRANSFER_MODE: mode, **named})

    def describe(self) -> tuple[str, SpanKind]:
        call, plan = self.call, self.plan
        attributes = self.span.attributes = plan.attributes | decision_attributes(self.decision)
        if call.server:
            self.describe_client(call.server)
        if call.call_id:
            attributes[semconv.TOOL_CALL_ID] = call.call_id
        if call.attributes:
            attributes |= self.span.vetted(call.attributes)
        self.describe_input(semconv.TOOL_ARGUMENTS, None, self.request.key)
        return plan.span

    def before_running(self) -> None:
        if self.request.secrets:
            self.call.secrets = found = self._resolve_secrets()
            # Only those that exist: any other name is the model's own text.
            self.span.add({semconv.SECRETS_USED: [name.removeprefix(secrets.PREFIX) for name in found]})
        if self.replay_record:
            self.replay_record.watch_state(self.call, self.task)
        if self.timeout:
            self.running_since = time.monotonic()

    def _resolve_secrets(self) -> dict[str, str]:
        engines, resolved = self.setup.engines, {}
        for name in self.request.secrets:
            if not any(engine.grants_secret(self.call.name, name) for engine in engines):
                continue  # audit mode lets the call go on, and still gives it no secret
            kept = (item.value for item in reversed(self.task.actor.items(name)) if item.kind == "secret")
            value = next((str(value) for value in kept if value is not None), None) or self.setup.secrets(
                name
            )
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
        self.span.add(decision_attributes(decision))
        if after_running:
            self.span.add({semconv.POLICY_STAGE: "result"})
        elif decision.blocks:
            self.refund()
        self.report_decision()
        if decision.blocks:
            raise PolicyDenied(
                decision, f"The result of {self.call.name}" if after_running else self.subject()
            )

    @property
    def is_late(self) -> bool:
        return self.timeout is not None and time.monotonic() - self.running_since > self.timeout[0]

    @property
    def watches_result(self) -> bool:
        opens = self.admission and self.admission.opens
        return self.plan.checks_result or bool(self.call.secrets or opens or self.tracker)

    def check_item(self, item: object, is_progress: bool) -> None:
        """A stream is cut off at the piece that breaks its manifest. Its schema must wait for the whole."""
        super().check_item(item, is_progress)
        if (manifest := self.plan.manifest) and self.decision.verdict != "deny":
            if manifest.size_checks and not is_progress:
                self.streamed += read(item).size
            refusal = manifest.too_large(self.streamed)
            if self.call.secrets and secrets.shows_secret(item, self.call.secrets):
                refusal = self._secret_shown()
            elif self.timeout and self.is_late:
                refusal = self.timeout[1]
            if refusal:
                self.overrule(refusal, after_running=True)
            self._protect(manifest, item)

    def check_result(self, result: Any) -> tuple[Any, Outcome]:
        resolved, plan = self.call.secrets, self.plan
        if resolved:
            result = secrets.conceal(result, resolved)
        outcome = self.read(result)
        outcome.error = outcome.error or self.server_error
        if outcome.error and self.refusal:
            raise self.refusal  # the framework has swallowed it, and the model must hear the reason
        if (plan.checks_result or resolved) and plan.manifest and not outcome.paused:
            self._apply(plan.manifest, outcome)
        if self.admission and self.admission.opens and self.setup.enforcer:
            self.setup.enforcer.note_result(self.admission, outcome.value)
        if self.request.server or self.request.via or plan.checks_result:
            self.taint_if_untrusted([outcome.value, outcome.attached])
        if self.tracker and not outcome.paused:
            self.result_data = self.result_data or read(outcome.value)
            provenance.note_result(self, outcome.value, self.result_data.data, is_error=bool(outcome.error))
        return result, outcome

    def _apply(self, manifest: Manifest, outcome: Outcome) -> None:
        if self.call.secrets and secrets.shows_secret([outcome.value, outcome.attached], self.call.secrets):
            self.overrule(self._secret_shown(), after_running=True)
        if outcome.error:
            return
        if manifest.result_checks:
            self.result_data = read(outcome.value)
            size = self.result_data.size + (0 if outcome.attached is None else read(outcome.attached).size)
            if refusal := manifest.review(outcome.value, size):
                self.overrule(refusal, after_running=True)
        if outcome.attached is not None:
            self._protect(manifest, outcome.attached)
        self._protect(manifest, outcome.value)

    def _protect(self, manifest: Manifest, value: object) -> None:
        if "protected" in manifest.output:
            actor = self.task.actor
            actor.keep(items.Item(self.call.name, _parsed(value), "protected", actor.name, self.task.id))

    def _secret_shown(self) -> Decision:
        reason = "It ran, but gave back a secret in a form that cannot be concealed."
        return replace(self.decision, verdict="deny", rule=Check.SECRET.value, reason=reason)

    def record_result(self, result: Any, outcome: Outcome) -> None:
        self.record_output(semconv.TOOL_RESULT, result, outcome, self.result_data or read(outcome.value))

    def check_error(self, error: BaseException) -> BaseException:
        """Frameworks show a tool's error to the model, so it is held to the same rules as a result."""
        if not self.ran or not isinstance(error, Exception) or isinstance(error, PolicyDenied):
            return error
        self.taint_if_untrusted(error.args)
        if self.tracker:
            provenance.note_result(self, error.args, encode(error.args), is_error=True)
        if resolved := self.call.secrets:
            object.__setattr__(error, "args", secrets.conceal(error.args, resolved))  # it may be frozen
            try:
                if secrets.shows_secret([error, secrets.message(error)], resolved):
                    self.overrule(self._secret_shown(), after_running=True)
            except PolicyDenied as denied:
                denied.__context__ = None
                return denied
        return error

    def before_ending(self, ending: Ending) -> None:
        if self.pending:
            pending, self.pending = self.pending, {}
            for target, asked in pending.items():
                if ending == "ok" and asked.handed_off:
                    leave_for_sibling(self, target, asked)
        if self.replay_record:
            self.replay_record.note_writes(self.call)
            # A policy's mark alone is no proof that the body does nothing else.
            hands_off = self.mode == semconv.PASS_CONTROL and self.named_by != "policy"
            self.replay_record.describe_tool(self.plan.effects, hands_off, list(self.layers.values()))

    def emptied(self) -> ToolCall:
        call, self.request.arguments, self.result_data = self.call, {}, None
        if self.mode is None:
            return self.plan.ended_call
        reason = call.arguments.get("reason")  # for the target of a hand-off
        return ToolCall(
            call.name, {"reason": reason} if type(reason) is str else {}, call.call_id, None, call.mode
        )


class RequestedAction(ToolAction):
    __slots__ = ()

    def prepare(self) -> Request:
        request = super().prepare()
        request.ungated, request.secrets = "schema", ()
        self.span.add({semconv.UNGATED: request.ungated})
        return request

    def _as_delegation(self, marked: str | None) -> Request:
        return self.request


def _names(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """An adapter may give a list, which could not be part of a plan's key."""
    return None if names is None else tuple(names)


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
