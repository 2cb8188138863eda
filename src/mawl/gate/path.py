"""The one path that every call takes, as adapters and decorators enter it."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Iterable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NoReturn, TypeVar

from mawl.content import encode
from mawl.diagnostics import report
from mawl.gate import approval, delegation, interceptors, models, runtime, timeouts
from mawl.gate.action import Action, broken_gate, denial_in
from mawl.gate.agents import AgentAction, WorkflowAction
from mawl.gate.calls import AgentCall, Call, McpCall, ModelCall, ToolCall, WorkflowCall
from mawl.gate.fetching import McpAction
from mawl.gate.interceptors import Hindrance, is_staged
from mawl.gate.models import ModelAction
from mawl.gate.passage import Passage
from mawl.gate.tools import ToolAction
from mawl.policy.decision import PolicyDenied

T = TypeVar("T")
OFF = Passage()
_UNDONE = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})
_ACTIONS: dict[type[Call], Callable[..., Action[Any]]] = {
    ToolCall: ToolAction,
    ModelCall: ModelAction,
    AgentCall: AgentAction,
    WorkflowCall: WorkflowAction,
    McpCall: McpAction,
}


class Joined(Passage):
    """A call that an outer layer has already brought to the gate. That layer records its end."""

    __slots__ = ("call", "outer")

    def __init__(self, outer: Action[Any], call: Call) -> None:
        self.outer, self.call = outer, call

    def finish(self, result: Any = None) -> Any:
        if isinstance(self.outer, ToolAction) and isinstance(self.call, ToolCall) and self.call.server:
            outcome = self.call.read(result)
            self.outer.server_error = outcome.error
            if outcome.paused:  # an MCP call's next round is still the same call
                self.outer.layers.pop(self.call.layer, None)
        return result

    def fail(self, error: BaseException) -> BaseException:
        if isinstance(self.call, ModelCall):
            self.outer.layers.pop(self.call.layer, None)  # the framework's retry is still the same call
        return error


def run(call: Call, proceed: Callable[[], T]) -> T:
    """Take a call through the gate. `proceed` really makes it, and is not called if it is refused."""
    try:
        passage = begin(call)
    except PolicyDenied as denied:
        return call.refuse(denied)  # type: ignore[no-any-return]
    except Exception as error:
        return _staged(call, error)  # type: ignore[no-any-return]
    try:
        tokens = passage.activate()
        try:
            if interceptors.installed and (found := passage.substitute()):
                result = found.result
            else:
                result = timeouts.in_time(passage, proceed) if passage.timeout else proceed()
        finally:
            passage.deactivate(tokens)
        if type(result) in _UNDONE and (later := _later(call, passage, result)):
            return later  # type: ignore[no-any-return]
        return passage.finish(result)  # type: ignore[no-any-return]
    except BaseException as error:
        raised = passage.fail(error)
        if raised is error and not _is_refusal(call, error):
            del raised  # its traceback holds this frame, and the cycle would hold the call's arguments
            raise
    return _refuse(call, raised)  # type: ignore[no-any-return]


async def arun(call: Call, proceed: Callable[[], Awaitable[T]]) -> T:
    try:
        passage = await abegin(call)
    except PolicyDenied as denied:
        return call.refuse(denied)  # type: ignore[no-any-return]
    except Exception as error:
        return _staged(call, error)  # type: ignore[no-any-return]
    return await _await(call, passage, proceed)


async def _await(
    call: Call, passage: Passage, proceed: Callable[[], Awaitable[T]], *, fresh: bool = True
) -> T:
    try:
        tokens = passage.activate()
        try:
            if fresh and interceptors.installed and (found := await passage.asubstitute()):
                result = found.result
            else:
                result = await (timeouts.await_in_time(passage, proceed) if passage.timeout else proceed())
        finally:
            passage.deactivate(tokens)
        return passage.finish(result)  # type: ignore[no-any-return]
    except BaseException as error:
        raised = passage.fail(error)
        if raised is error and not _is_refusal(call, error):
            del raised  # its traceback holds this frame, and the cycle would hold the call's arguments
            raise
    return _refuse(call, raised)  # type: ignore[no-any-return]


def _later(call: Call, passage: Passage, work: Any) -> Any:
    """A plain function has handed back its work undone. A tool's generator matters only if checked."""
    from mawl.gate.streams import continued

    if type(work) is CoroutineType:
        return _await(call, passage, lambda: work, fresh=False)
    checked = isinstance(passage, ToolAction) and passage.watches_result()
    return continued(call, passage, work) if checked or isinstance(call, AgentCall) else None


def _is_refusal(call: Call, error: BaseException) -> bool:
    """A refusal inside a framework's tool, such as a late-named delegate's, becomes that tool's error."""
    return type(call).refuse is not Call.refuse and (denial_in(error) is not None or is_staged(error))


def _refuse(call: Call, error: BaseException) -> Any:
    if denied := denial_in(error):
        return call.refuse(denied)
    return _staged(call, error)


def _staged(call: Call, error: BaseException) -> Any:
    if isinstance(error, Exception) and is_staged(error):
        return call.report(error)
    raise error


def begin(call: Call) -> Passage:
    """Open and decide a call that ends elsewhere. Raises `PolicyDenied` if it is refused."""
    passage, action = _arrive(call)
    if action:
        try:
            for host in reversed(runtime.hosts.get()):
                host.review(action)
            if interceptors.installed:
                return _intercept(passage, action, call)
            if action.awaits_approval:
                _ask(action)
            _clear(passage, action)
        except BaseException as error:
            _turn_away(passage, action, error)
    return passage


async def abegin(call: Call) -> Passage:
    passage, action = _arrive(call)
    if action:
        try:
            for host in reversed(runtime.hosts.get()):
                await host.areview(action)
            if interceptors.installed:
                return await _intercept_async(passage, action, call)
            if action.awaits_approval:
                await _ask_async(action)
            _clear(passage, action)
        except BaseException as error:
            _turn_away(passage, action, error)
    return passage


def hand_off(target: str) -> None:
    """Say, from inside a tool call or an agent, that control passes to `target`, which starts next.

    Inside a tool call this raises `PolicyDenied` if the hand-off is refused. Outside one there is no
    call to answer, so it is the target's start that is refused.
    """
    if action := _hand_off(target):
        for host in reversed(runtime.hosts.get()):
            host.review(action)
        if action.awaits_approval:
            _ask(action)
        Action.clear(action)


async def ahand_off(target: str) -> None:
    if action := _hand_off(target):
        for host in reversed(runtime.hosts.get()):
            await host.areview(action)
        if action.awaits_approval:
            await _ask_async(action)
        Action.clear(action)


def _hand_off(target: str) -> ToolAction | None:
    *_, nearest = None, *delegation.surroundings(runtime.current.get())
    if isinstance(nearest, ToolAction):
        nearest.hand_off(target)
        return nearest
    if isinstance(nearest, AgentAction):
        delegation.leave_for_sibling(
            target, delegation.Ticket(nearest.task, None, True, decided=False), nearest
        )
    return None


def _arrive(call: Call) -> tuple[Passage, Action[Any] | None]:
    """The caller's passage, and the action whose decision binds it."""
    setup = runtime.setup
    if setup is None:
        return OFF, None
    parent = runtime.current.get()
    try:
        outer = (models.in_progress() or parent) if isinstance(call, ModelCall) else parent
        while outer and isinstance(call, AgentCall) and type(outer) is WorkflowAction:
            outer = outer.parent  # a framework may put its own workflow between the two layers
        if outer and not outer.ended and outer.joins(call):
            outer.rejoin(call)
            return Joined(outer, call), outer
        kind: type = type(call)
        action = _action_for(kind)(setup, call, parent)
        action.open()
    except Exception as error:
        report("deciding a call", error)
        if any(i.fails_closed for i in interceptors.installed) or (setup.referee and setup.referee.enforcing):
            raise broken_gate(error, call) from error
        return OFF, None
    return action, action


@functools.cache
def _action_for(kind: type) -> Callable[..., Action[Any]]:
    return next(_ACTIONS[base] for base in kind.__mro__ if base in _ACTIONS)


def _intercept(passage: Passage, action: Action[Any], call: Call) -> Passage:
    _show(action, call)
    if action.awaits_approval:
        _ask(action)
    _clear(passage, action)
    for seconds, error in _hindrances(passage):
        time.sleep(seconds)
        if error:
            raise error
    return passage


async def _intercept_async(passage: Passage, action: Action[Any], call: Call) -> Passage:
    _show(action, call)
    if action.awaits_approval:
        await _ask_async(action)
    _clear(passage, action)
    for seconds, error in _hindrances(passage):
        if seconds:
            await asyncio.sleep(seconds)
        if error:
            raise error
    return passage


def _hindrances(passage: Passage) -> Iterable[Hindrance]:
    if not isinstance(passage, Action):  # it has joined a call that has been through this
        return ()
    return filter(None, (interceptor.hinder(passage) for interceptor in interceptors.installed))


def _show(action: Action[Any], call: Call) -> None:
    for interceptor in interceptors.installed:
        interceptor.arrived(action, call)


def _clear(passage: Passage, action: Action[Any]) -> None:
    try:
        action.clear() if passage is action else Action.clear(action)
    except PolicyDenied:
        raise
    except Exception as error:  # the app's own source of secrets, say
        raise broken_gate(error, action.call) from error


def _turn_away(passage: Passage, action: Action[Any], error: BaseException) -> NoReturn:
    if action.tape:
        action.tape.fields["turned_away"] = True
    if passage is action:
        action.fail(error)
    elif isinstance(error, PolicyDenied):
        action.refusal = error
    raise error


def _ask(action: Action[Any]) -> None:
    shown = encode(action.admission and action.admission.request.arguments)
    action.answered(_answer(action) or approval.ask(action.setup.approver, action.approval_request()), shown)


async def _ask_async(action: Action[Any]) -> None:
    shown = encode(action.admission and action.admission.request.arguments)
    answer = _answer(action) or await approval.ask_async(action.setup.approver, action.approval_request())
    action.answered(answer, shown)


def _answer(action: Action[Any]) -> approval.Answer | None:
    return next(filter(None, (interceptor.answer(action) for interceptor in interceptors.installed)), None)
