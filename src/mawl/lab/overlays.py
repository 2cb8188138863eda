"""The gate interceptor that applies a run's overlays, in any framework."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from mawl import gate, semconv
from mawl._internal.contextmanagers import contextmanager
from mawl.approvals import Answer
from mawl.content import encode
from mawl.gate import messages
from mawl.gate.action import Action
from mawl.gate.interceptors import Hindrance, staged
from mawl.gate.models import ModelAction
from mawl.lab.jobs import Change
from mawl.policy.globs import matcher
from mawl.testing.faults import Fault, injecting

Report = Callable[[int, str | None], None]  # a change's index, and why it had no effect on a call, or None


@contextmanager
def overlaying(changes: Sequence[Change], seed: int, report: Report) -> Iterator[None]:
    faults = [index for index, change in enumerate(changes) if change.kind == "faults"]
    overlays = _Overlays(changes, report)
    with (
        gate.intercepting(overlays),
        injecting(
            [Fault.model_validate(changes[index].value) for index in faults],
            seed,
            struck=lambda action, number: overlays.applied(action, faults[number]),
        ),
    ):
        yield


class _Overlays(gate.Interceptor):
    def __init__(self, changes: Sequence[Change], report: Report) -> None:
        self._changes, self._report = changes, report
        self._matchers = [matcher(change.pattern) for change in changes]
        self._results: WeakKeyDictionary[Action[Any], tuple[int, Any]] = WeakKeyDictionary()
        # For each model call, the changes that it is due, and the layer that has made each so far.
        self._due: WeakKeyDictionary[Action[Any], dict[int, str | None]] = WeakKeyDictionary()

    def applied(self, action: Action[Any], index: int) -> None:
        action.span.add({semconv.OVERLAY_NAME: self._changes[index].overlay})
        self._report(index, None)

    def arrived(self, action: Action[Any], call: gate.Call) -> None:
        if isinstance(action, ModelAction) and isinstance(call, gate.ModelCall):
            self._change_request(action, call)

    def answer(self, action: Action[Any]) -> Answer | None:
        for index in self._matching("approve", "*")[-1:]:
            self.applied(action, index)
            change = self._changes[index]
            return Answer("approved" if change.value else "refused", f"overlay {change.overlay}")
        return None

    def hinder(self, action: Action[Any]) -> Hindrance | None:
        """A tool whose result cannot be supplied fails: it may have been overlaid to keep it from running."""
        call = action.call
        if (
            not isinstance(call, gate.ToolCall)
            or call.server == gate.SERVER_SELF
            or call.mode == "pass_control"
        ):
            return None
        for index in self._matching("results", call.name)[-1:]:
            try:
                result = call.wrap(copy.deepcopy(self._changes[index].value))
                call.read(result)
            except Exception as error:
                why = f"{call.name} cannot be given that result ({error}), so it was made to fail"
                self._report(index, why)
                return Hindrance(0, staged(RuntimeError(why)))
            self._results[action] = index, result
        return None

    def before(self, action: Action[Any]) -> gate.Substitute | None:
        if action not in self._results:
            return None
        index, result = self._results.pop(action)
        self.applied(action, index)
        return gate.Substitute(result)

    def after(self, action: Action[Any], result: Any) -> Any:
        for index, layer in self._due.pop(action, {}).items():
            if layer is None:
                self._report(index, f"the {action.call.layer} adapter cannot do that to {action.call.name}")
        return result

    def _matching(self, kind: str, name: str) -> list[int]:
        return [
            n for n, change in enumerate(self._changes) if change.kind == kind and self._matchers[n](name)
        ]

    def _change_request(self, action: ModelAction, call: gate.ModelCall) -> None:
        """A framework and the client below it both bring the same request. The first that can, changes it."""
        agent = action.task.actor.name
        wanted = [*self._matching("model", agent)[-1:], *self._matching("instructions", agent)]
        due = self._due.setdefault(action, dict.fromkeys(wanted))
        for index, layer in due.items():
            change = self._changes[index]
            if change.kind == "model":  # on every layer: the client's word is the last
                made = action.switch(call, change.value)
            else:  # once, and again if that layer tries again
                made = layer in (None, call.layer) and call.instruct(change.value)
            if made and layer is None:
                due[index] = call.layer
                self.applied(action, index)
                self._record_instructions(action, [n for n in due if due[n]])

    def _record_instructions(self, action: ModelAction, made: list[int]) -> None:
        """The span is to show what the model was sent."""
        added = [
            messages.text(self._changes[n].value) for n in made if self._changes[n].kind == "instructions"
        ]
        sent = json.loads(action.data or b"null")
        if added and isinstance(sent, list):
            shown = encode([messages.message("system", added), *sent])
            action.span.add({semconv.INPUT_MESSAGES: action.span.content(shown)})
