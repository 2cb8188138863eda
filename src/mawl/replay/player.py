"""The interceptor: it finds each call in the recording, and serves it, lets it run or refuses it."""

from __future__ import annotations

import threading
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast
from weakref import WeakKeyDictionary

from opentelemetry import trace

from mawl import gate, semconv
from mawl._internal.diagnostics import contained
from mawl.approvals import Answer
from mawl.content import is_redacted
from mawl.decisions import Check, Decision, PolicyDenied
from mawl.gate import gated_tools
from mawl.gate.action import OBSERVED, Action
from mawl.gate.current import current
from mawl.gate.delegating import only_delegates
from mawl.gate.models import ModelAction
from mawl.gate.replay_record import tools_asked
from mawl.gate.span_writer import decision_attributes
from mawl.gate.tools import ToolAction
from mawl.policy.request import FETCHING_METHODS
from mawl.replay import matching, modes, records, substitutes
from mawl.replay.modes import Mode, Plan
from mawl.replay.rebuild import Builder
from mawl.replay.records import CallData, Record, title
from mawl.replay.results import Difference, Replay, Replayed
from mawl.replay.sources import Recording
from mawl.replay.writes import Writes

NO_RECORDING = Decision("deny", "replay", "This is a replay, and the call has no recording.", enforced=True)
# Denials that came of the clock or the machine, which a policy cannot be expected to make again.
_CIRCUMSTANTIAL = (Check.SECONDS, Check.BREAKER, Check.MONITOR, Check.SECRET, Check.ENGINE_ERROR, "replay")
_RETRIES = 25
UNGATED_REMEDY = "Put @mawl.tool on it or, if it may really run, name it with --allow-side-effect."


class Stopped(Exception):
    """Raised inside the app, by every call from the first divergence on."""


class Halted(BaseException):
    """The same, for an app that would catch `Exception` and try again for ever."""


@dataclass
class Match:
    live: CallData
    record: Record | None
    plan: Plan
    switched: bool = False


class Player(gate.Interceptor):
    fails_closed = True

    def __init__(
        self,
        recording: Recording,
        mode: Mode,
        normalizer: matching.Normalizer,
        allowed: Collection[str],
        model: str | None,
    ) -> None:
        self.result = Replay(mode, recording.runs)
        self._mode, self._normalizer, self._allowed, self._model = mode, normalizer, allowed, model
        self._first = recording.records[0]
        self._recorded = matching.RecordedCalls(recording.records, normalizer)
        self._writes = Writes(recording.records, normalizer)
        self._traces: set[str] = set()
        self._gated = {
            n for r in recording.records for n in (r.call.name, *r.call.asks) if n not in r.ungated
        }
        self._agents = {record.call.name for record in recording.records if record.call.kind == "agent"}
        self.matches: WeakKeyDictionary[Action[Any], Match] = WeakKeyDictionary()
        self._lock = threading.RLock()
        self._drifted = self._served_marker = self._closed = False
        self._turned_back = 0

    # The gate's hooks.

    def arrived(self, action: Action[Any], call: gate.Call) -> None:
        with self._lock:
            self._hold()
            if call is not action.call:
                self._joined(action, call)
            elif action.replay_record:
                self._admit(action, records.call_data(action.replay_record))
            elif isinstance(call, gate.WorkflowCall):
                self._mark(action, None)
            elif not isinstance(call, gate.McpCall) or call.name in FETCHING_METHODS:
                self.stop(f"The input of {call.name} could not be read, so it cannot be matched.")

    def answer(self, action: Action[Any]) -> Answer:
        """The approver is never asked: to ask a person is a side effect too."""
        match = self.matches[action]
        recorded = match.record.call if match.record else None
        if recorded and recorded.approval:
            return Answer(cast(Any, recorded.approval[0]), recorded.approval[1])
        if recorded and recorded.ending == "interrupted" and recorded.error:
            raise Builder(action.call.types()).error(recorded.error)
        self._differs(f"The {title(match.live)} needs an approval that was not recorded.")
        return Answer("no_approver")

    def before(self, action: Action[Any]) -> gate.Substitute | None:
        self._hold()
        match = self.matches.get(action)
        if match is None or match.live.kind == "agent":
            if match is None and isinstance(action.call, gate.ToolCall | gate.ModelCall):
                self.stop(f"The call to {action.call.name} began before the replay did.")
            return None
        if match.plan.action == "run":
            self.result.ran.append(Replayed.of(match.live, match.plan.why))
            if match.record and match.plan is not modes.DELEGATES:
                self._writes.ran.add(match.record)
            return None
        assert match.record
        self.result.served.append(Replayed.of(match.live, match.plan.why))
        if match.plan is modes.MAY_ACT and match.record.call.delegates:
            self._note(
                f"{match.live.name} was served whole, so the agents inside it were not checked. If it does "
                "nothing but delegate, declare its effects as read, or name it with --allow-side-effect."
            )
        return self._serve(action, match.record)

    def after(self, action: Action[Any], result: Any) -> Any:
        match = self.matches.get(action)
        if (
            match
            and match.record
            and match.record.call.ending == "cancelled"
            and match.plan.action == "serve"
        ):
            self.stop(f"The {title(match.live)} {substitutes.NO_RESULT}.")
        if match and match.live.kind == "model" and match.plan.action == "run":
            self._vet_reply(action, match, result)
        return result

    def ended(self, action: Action[Any]) -> None:
        with self._lock:
            match = self.matches.get(action)
            if (
                not (match and match.record and action.replay_record)
                or match.plan.action != "run"
                or self.stopped
            ):
                return
            recorded, live = match.record.call, records.call_data(action.replay_record)
            if "cancelled" in (recorded.ending, live.ending) or match.plan is modes.DELEGATES:
                return
            diff = matching.diff(self._normalizer.outcome(recorded), self._normalizer.outcome(live))
            if live.kind != "agent":
                self._drifted |= (recorded.output, recorded.error) != (live.output, live.error)
                self._recorded.cover(match.record)
                if diff:
                    self.result.changes.append(Difference(f"The {title(live)} gave another result.", diff))
            elif self._mode != "model-rerun" and not self._drifted:
                self._writes.compare(match.record, action.replay_record)
                if diff:
                    self.result.divergence = Difference(f"The {title(live)} gave another answer.", diff)

    def unseen(self, what: str, hosted: str | None) -> None:
        if hosted and self._mode == "model-rerun" and hosted not in self._allowed:
            self.stop(f"The live model would be given {what}. To let it, give --allow-side-effect {hosted}.")
        match = self._match_around(current.get())
        in_a_live_tool = match and match.live.kind == "tool" and match.plan is not modes.DELEGATES
        if not hosted and not in_a_live_tool:
            self.stop(f"A replay cannot hold {what}.")

    def knows_agent(self, name: str) -> bool:
        return name in self._agents

    def recorded_before(self, version: int) -> bool:
        return self._first.call.version < version

    # Stopping.

    @property
    def stopped(self) -> bool:
        return self._closed or self.result.divergence is not None

    def stop(self, message: str, diff: str = "") -> NoReturn:
        with self._lock:
            if not self.stopped:
                self.result.divergence = Difference(message, diff)
        raise Stopped(message)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.result.changes += self._writes.differences()
            self.result.notes += self._writes.lost.notes()
            left = [record.call for record in self._recorded.unused() if record.call.ending != "cancelled"]
            live = ("model", "agent") if self._mode == "model-rerun" else ()
            self.result.unused = [Replayed.of(call) for call in left if call.kind not in live]

    def _hold(self) -> None:
        """Frameworks turn errors into text and go on, so the stop is kept here, and not in an exception."""
        if self.stopped:
            self._turned_back += 1
            raise (Stopped if self._turned_back <= _RETRIES else Halted)("The replay has stopped.")

    def _differs(self, message: str) -> None:
        if self._mode == "exact":
            self.stop(message)
        self._drifted = True
        self.result.changes.append(Difference(message))

    # Finding a call, and settling what becomes of it.

    def _admit(self, action: Action[Any], live: CallData) -> None:
        match = self.matches[action] = self._find(action, live)
        self._mark(action, match)
        if match.record:
            self._reconcile(action, match, match.record)
        if match.plan.action == "refuse" and not action.decision.blocks:
            if self._mode != "model-rerun" or live.kind == "model":
                remedy = (
                    "If the value is no secret, exempt it with mawl.Redaction and record again."
                    if match.plan.why == modes.MARKED
                    else f"To let it run, give --allow-side-effect {live.name}."
                )
                self.stop(f"The {title(live)} cannot be replayed: {match.plan.why}. {remedy}")
            self._refuse(action, match)
        self._switch_model(action, action.call, match)

    def _find(self, action: Action[Any], live: CallData) -> Match:
        rerun, around = self._mode == "model-rerun", self._match_around(action.parent)
        parent = around.record if around else None
        marked = self._served_marker and is_redacted((action.data or b"").decode())
        if rerun and live.kind == "model":
            return Match(live, None, Plan("refuse", modes.MARKED) if marked else Plan("run"))
        loosely = live.kind in ("agent", "model") and (rerun or self._drifted)
        record = self._recorded.take(live, parent, loosely=loosely)
        if record is None and action.call.inert:
            return Match(live, None, Plan("run"))
        if record is None and not rerun:
            expected = self._recorded.expected(live, parent)
            diff = self._recorded.diff(expected.call if expected else None, live)
            self._mark(action, None)
            self.stop(f"The {title(live)} is not in the recording.", diff)
        if record is None and live.kind == "agent":
            return Match(live, None, Plan("run"))
        effects = action.plan.effects if isinstance(action, ToolAction) else None

        def plan(found: Record) -> Plan:
            declared = found.call.effects if effects is None else effects
            delegates = found.call.delegates or found.call.hands_off
            # It is today's code that would run, whatever was true of the recorded one.
            only = delegates and isinstance(action, ToolAction) and only_delegates(action.call)
            return modes.plan(
                found, self._mode, self._allowed, effects=declared, marked=marked, only_delegates=only
            )

        if record:
            return Match(live, record, plan(record))
        # A live model words a task in its own way, so a tool that always delegated goes by its name alone.
        alike = self._recorded.alike(live)
        if alike and all(plan(found) is modes.DELEGATES for found in alike):
            return Match(live, self._recorded.take(live, parent, loosely=True) or alike[0], modes.DELEGATES)
        return Match(live, None, Plan("refuse", "it has no recording"))

    def _reconcile(self, action: Action[Any], match: Match, record: Record) -> None:
        """An enforcing policy decides afresh, and should agree. With none, the recorded decision stands."""
        recorded, enforcer = record.call, action.setup.enforcer
        enforcing = enforcer is not None and enforcer.enforcing
        if not enforcing:
            substitutes.restore_decision(action, recorded)
            if recorded.hands_off and recorded.denial and not recorded.delegates:
                match.plan = Plan("serve")  # nothing would refuse the hand-off that its body makes
        elif recorded.decision and recorded.decision.rule == action.decision.rule:
            # It has times in it, and the model must read what it read before.
            action.decision = replace(action.decision, detail=recorded.decision.detail)
        if match.plan.action != "run":
            self._recorded.cover(record)
            substitutes.restore_layers(action, recorded)
            self._served_marker |= is_redacted(str([recorded.result, recorded.items, recorded.error]))
        if action.decision.blocks and not recorded.turned_away:
            self._recorded.cover(record)
            self._differs(
                f"The {title(recorded)} is now denied ({action.decision.rule}), and was not before."
            )
        if not recorded.turned_away:
            return
        if action.decision.blocks or action.awaits_approval:
            match.plan = Plan("serve", modes.DENIED.why)
            if recorded.inner and not recorded.denial and recorded.ending != "interrupted":
                # An inner layer refused it in words of its own, and those are what the model has to hear.
                action.decision, action.awaits_approval = OBSERVED, False
            else:
                self.result.served.append(Replayed.of(recorded, match.plan.why))
            return
        rule = recorded.decision.rule if recorded.decision else None
        if enforcing and rule and rule not in _CIRCUMSTANTIAL:
            self._differs(
                f"The {title(recorded)} was held back ({rule}), and the policy now lets it through."
            )
            self._refuse(action, match)
        if error := substitutes.failure(recorded, Builder(action.call.types())):
            self.result.served.append(Replayed.of(recorded, match.plan.why))
            raise error

    def _refuse(self, action: Action[Any], match: Match) -> NoReturn:
        self.result.refused.append(Replayed.of(match.live, match.plan.why))
        action.decision = NO_RECORDING
        action.span.add({semconv.REPLAY_ACTION: "refuse", **decision_attributes(NO_RECORDING)})
        raise PolicyDenied(NO_RECORDING, action.subject())

    def _joined(self, action: Action[Any], call: gate.Call) -> None:
        if (match := self.matches.get(action)) is None:
            return
        if match.plan.action != "run":  # nothing serves a call that joins another, so it would be live
            self.stop(f"The {title(match.live)} is being served, and its framework makes the call as well.")
        self._switch_model(action, call, match)
        effects = action.plan.effects if isinstance(action, ToolAction) else None
        if modes.may_change_things(effects) and match.live.name not in self._allowed:
            self.stop(f"The {title(match.live)} was to run, but is now declared to have side effects.")

    def _serve(self, action: Action[Any], record: Record) -> gate.Substitute:
        def stop(why: str) -> NoReturn:
            self.stop(f"The {title(record.call)} {why}.")

        substitutes.restore_usage(action, record)
        try:
            with self._lock:
                is_tool = isinstance(call := action.call, gate.ToolCall)
                builder = self._writes.restore(call, record) if is_tool else Builder(call.types())
            found = substitutes.substitute(action, record, builder, stop)
        except Stopped:
            raise
        except PolicyDenied as denied:  # of the hand-off that its result makes
            self._differs(
                f"The {title(record.call)} is now denied ({denied.decision.rule}), and was not before."
            )
            raise
        except gate.CannotServe as error:
            stop(str(error).rstrip("."))
        except Exception as error:
            stop(f"has a recorded result that its framework cannot load ({type(error).__name__})")
        if isinstance(found, Exception):
            raise found
        if names := builder.unbuilt if action.call.types() else ():
            self._note(
                f"{record.call.name} was given plain data in place of {', '.join(sorted(names))}. "
                "A dataclass, enum or Pydantic model is rebuilt if the tool's return annotation leads to it."
            )
        return found

    def _note(self, note: str) -> None:
        self.result.notes += [note] if note not in self.result.notes else []

    # A live model.

    def _switch_model(self, action: Action[Any], call: gate.Call, match: Match) -> None:
        if self._model and isinstance(action, ModelAction) and isinstance(call, gate.ModelCall):
            embeds = call.operation == semconv.EMBEDDINGS  # another model's vectors would fit no index
            match.switched = embeds or action.switch(call, self._model) or match.switched

    def _vet_reply(self, action: Action[Any], match: Match, result: Any) -> None:
        if self._model and not match.switched:
            self.stop(f"The {match.live.layer} adapter cannot switch {match.live.name} to {self._model}.")
        around = self._match_around(action.parent)
        asks = tools_asked(action.read(result))
        for name in records.tools_run_by_the_app(match.live, around.live if around else None, asks):
            if not (name in self._gated or name in self._allowed or gated_tools.includes(name)):
                self.stop(f"The live model asks for {name}, which the gate may not see. {UNGATED_REMEDY}")

    # The replay's own trace.

    def _mark(self, action: Action[Any], match: Match | None) -> None:
        span = action.span.otel
        if not span.get_span_context().is_valid:
            return
        with contained("linking a replay to its recording"):
            record = match.record if match else None
            original = (record or self._first).span
            attributes = {semconv.REPLAY_OF: original.trace_id, semconv.REPLAY_MODE: self._mode}
            action.span.add({**attributes, **({semconv.REPLAY_ACTION: match.plan.action} if match else {})})
            own = trace.format_trace_id(span.get_span_context().trace_id)
            if record or own not in self._traces:
                span.add_link(trace.SpanContext(int(original.trace_id, 16), int(original.span_id, 16), True))
            self.result.traces += [own] if own not in self._traces else []
            self._traces.add(own)

    def _match_around(self, action: Action[Any] | None) -> Match | None:
        while action and action not in self.matches:
            action = action.parent
        return self.matches[action] if action else None
