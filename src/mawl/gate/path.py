"""The one path that every call takes. For a tool call, from `run` down:

1. Find the current agent. If an outer layer already has this call, join it and decide again.
2. Put the call in the policy's terms, with its arguments encoded once.
3. Decide and charge, in one atomic step. If that needs a store, an async call waits for it on a thread.
4. Start the span, carrying the decision.
5. If a rule says so, await approval and decide again. A denial returns through `call.refuse`.
6. Resolve secrets. Run the tool, or take an interceptor's result in its place.
7. Check the result: conceal secrets, apply the manifest, mark taint.
8. Settle the state, and end the span. If a model has asked for a tool that no hook will see, decide that.

What differs by kind of call is in `tools.py`, `models.py`, `agents.py` and `fetching.py`.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, TypeVar

from mawl import approvals, semconv
from mawl._internal import clock, event_loop
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained, report
from mawl._internal.endings import Ending, ending_of
from mawl.content import encode
from mawl.content.plain import reads_alike
from mawl.decisions import PolicyDenied, denial_in, engine_error
from mawl.gate import approval, conversations, interceptors, models, runtime, timeouts
from mawl.gate.abridging import abridge_attributes
from mawl.gate.action import Action, PendingDelegation, Undecided, leave_for_sibling, nearest
from mawl.gate.agents import AgentAction, WorkflowAction
from mawl.gate.calls import (
    AgentCall,
    Call,
    HandedOver,
    McpCall,
    ModelCall,
    RequestedCall,
    ToolCall,
    WorkflowCall,
)
from mawl.gate.current import Tokens, claim, current, enter, leave
from mawl.gate.fetching import McpAction
from mawl.gate.generators import continued
from mawl.gate.hosts import Host, hosts
from mawl.gate.interceptors import Hindrance, Substitute, is_staged
from mawl.gate.passage import OFF, Passage, StillRunning
from mawl.gate.span_writer import error_type
from mawl.gate.tools import RequestedAction, ToolAction
from mawl.policy.request import Request

T = TypeVar("T")
_STREAMS = frozenset({GeneratorType, AsyncGeneratorType})
_UNDONE = _STREAMS | {CoroutineType}
_ACTIONS: dict[type[Call], type[Action[Any]]] = {
    ToolCall: ToolAction,
    RequestedCall: RequestedAction,
    ModelCall: models.ModelAction,
    AgentCall: AgentAction,
    WorkflowCall: WorkflowAction,
    McpCall: McpAction,
}


def run(call: Call, proceed: Callable[[], T]) -> T:
    """Take a call through the gate. `proceed` really makes it, and is not called if it is refused."""
    result: Any
    try:
        passage = begin(call)  # steps 1 to 5
    except Exception as error:
        return refuse(call, error)  # type: ignore[no-any-return]
    try:
        tokens = passage.activate()
        try:  # step 6
            if interceptors.installed and (found := passage.substitute()):
                result = found.result
            else:
                result = timeouts.in_time(passage.action, proceed) if passage.timeout else proceed()
        finally:
            if tokens:
                leave(tokens)
        if type(result) in _UNDONE and (later := _continue_later(call, passage, result)):
            return later  # type: ignore[no-any-return]
        return passage.finish(result)  # type: ignore[no-any-return]  # steps 7 and 8
    except BaseException as error:
        raised = passage.fail(error)
        if raised is error and not _is_for_the_model(call, error):
            del raised  # its traceback holds this frame, and the cycle would hold the call's arguments
            raise
    return refuse(call, raised)  # type: ignore[no-any-return]


async def arun(call: Call, proceed: Callable[[], Awaitable[T]]) -> T:
    """As `run`, for a coroutine."""
    try:
        passage = await abegin(call)
    except Exception as error:
        return refuse(call, error)  # type: ignore[no-any-return]
    return await _await(call, passage, proceed, may_substitute=True)


async def _await(
    call: Call, passage: Passage, proceed: Callable[[], Awaitable[T]], may_substitute: bool
) -> T:
    try:
        tokens = passage.activate()
        try:
            if may_substitute and interceptors.installed and (found := await passage.asubstitute()):
                result = found.result
            else:
                result = await (
                    timeouts.await_in_time(passage.action, proceed) if passage.timeout else proceed()
                )
        finally:
            if tokens:
                leave(tokens)
        if (
            type(result) in _STREAMS
            and isinstance(call, ToolCall)
            and (later := _continue_later(call, passage, result))
        ):
            return later  # type: ignore[no-any-return]
        result = await passage.afinish(result)
        if passage.action and (writing := passage.action.task.actor.run.state.writing) and not writing.done():
            await _written(writing)  # or another worker could act on the result before the store knew of it
        return result  # type: ignore[no-any-return]
    except StillRunning as running:
        running.passage = passage
        raise
    except BaseException as error:
        raised = passage.fail(error)
        if raised is error and not _is_for_the_model(call, error):
            del raised
            raise
    return refuse(call, raised)  # type: ignore[no-any-return]


def begin(call: Call) -> Passage:
    """Open and decide a call that ends elsewhere. Raises `PolicyDenied` if it is refused."""
    passage = _decide(call)
    if action := passage.action:
        try:
            for host in hosts.get()[::-1]:
                host.review(action)
            for interceptor in interceptors.installed:
                interceptor.arrived(action, call)
            if action.awaits_approval:
                _seek_approval(action)
            _raise_if_refused(action)
            for seconds, error in passage.prepare_to_run():  # what interceptors put in its way
                time.sleep(seconds)
                if error:
                    raise error
        except BaseException as error:
            passage.turn_away(error)
            raise
    return passage


async def abegin(call: Call) -> Passage:
    """As `begin`, without blocking the event loop."""
    passage = await _adecide(call)
    if action := passage.action:
        try:
            for host in hosts.get()[::-1]:
                await host.areview(action)
            for interceptor in interceptors.installed:
                interceptor.arrived(action, call)
            if action.awaits_approval:
                await _await_approval(action)
            _raise_if_refused(action)
            for seconds, error in passage.prepare_to_run():
                if seconds:
                    await event_loop.sleep(seconds)
                if error:
                    raise error
        except BaseException as error:
            passage.turn_away(error)
            raise
    return passage


# Steps 1 to 4.


def _decide(call: Call) -> Passage:
    setup = runtime.setup
    if setup and setup.is_behind():
        setup = setup.catch_up()
    if setup is None:
        return OFF
    parent = None
    try:
        passage = _open(setup, call, parent := current.get())
        action = passage.action
        if action.task.actor.stored and action.wants_stored():
            action.load()
        if request := passage.prepare():
            passage.decide(request)
    except Exception as error:
        return _undecided(setup, call, parent, error)
    return passage.started()


async def _adecide(call: Call) -> Passage:
    setup = runtime.setup
    if setup and setup.is_behind():
        setup = await _catch_up(setup)
    if setup is None:
        return OFF
    parent = None
    try:
        passage = _open(setup, call, parent := current.get())
        action = passage.action
        if action.task.actor.stored and action.wants_stored():
            await _off_the_loop(action, action.load)
        if request := passage.prepare():
            if setup.enforcer and setup.enforcer.needs_store(request, action.admission):
                await _off_the_loop(action, partial(passage.decide, request))
            else:
                passage.decide(request)
    except Exception as error:
        return _undecided(setup, call, parent, error)
    return passage.started()


def _open(setup: runtime.Setup, call: Call, parent: Action[Any] | None) -> OpenCall | Joined:
    kind = _action_for(type(call))  # type: ignore[arg-type]
    outer = parent if kind is ToolAction else _outer_layer(call, parent)
    conversation = call.conversation if isinstance(call, (AgentCall, WorkflowCall)) else None
    if outer and not outer.ended and outer.joins(call):
        if conversation:
            conversations.in_turn(outer, conversation, copy=False)
        return Joined(outer, call)
    action = kind(setup, call, parent)
    if (
        conversation
        and (actor := conversations.in_turn(action, conversation, copy=True)) is not action.task.actor
    ):
        action.task = replace(action.task, actor=actor)
    for host in hosts.get():
        host.adopt(action)
        _use_enforcer_of(host, action)
    return OpenCall(action)


def _use_enforcer_of(host: Host, action: Action[Any]) -> None:
    if enforcer := action.setup.enforcer:
        action.setup = replace(action.setup, enforcer=host.enforcer(action, enforcer))


async def _off_the_loop(action: Action[Any], step: Callable[[], T]) -> T:
    """Take a step that may wait for the state store."""
    store = action.setup.store
    if not (store.shared and all(host.awaits_threads for host in hosts.get())):
        return step()
    work = store.in_thread(step)
    try:
        await event_loop.finished(work)
    except BaseException:  # the call is cancelled, and will not run though the step may still charge for it
        if not work.cancel():
            work.add_done_callback(lambda _: action.refund())
        raise
    return work.result()


async def _catch_up(setup: runtime.Setup) -> runtime.Setup | None:
    if not all(host.awaits_threads for host in hosts.get()):
        return setup.catch_up()
    await event_loop.finished(work := setup.store.in_thread(setup.catch_up))
    return work.result()


async def _written(writing: Future[None]) -> None:
    if all(host.awaits_threads for host in hosts.get()):
        await event_loop.finished(writing)


def _undecided(setup: runtime.Setup, call: Call, parent: Action[Any] | None, error: Exception) -> Passage:
    """A policy that cannot be applied has not said yes."""
    if runtime.enforcing() or any(interceptor.fails_closed for interceptor in interceptors.installed):
        report("deciding a call", error, outcome="the call is refused")
        denied = engine_error(error, call.name)
        record_refusal(setup, call, parent, denied)
        raise denied from error
    report("deciding a call", error, outcome="the call runs with no span")
    return OFF


def record_refusal(
    setup: runtime.Setup, call: Call, parent: Action[Any] | None, denied: PolicyDenied
) -> None:
    """Give a span to a call that is refused because the gate has failed on it, or would not see it."""
    with contained("recording a refusal"):
        action = Undecided(setup, call, parent)
        action.decision = denied.decision
        action.start_span()
        action.keep_on_record()
        action.span.log(denied.decision, (), call=call.name, agent=action.task.agent)
        OpenCall(action).fail(denied if denied.decision.blocks else HandedOver())


@cache
def _action_for(kind: type) -> type[Action[Any]]:
    return next(_ACTIONS[base] for base in kind.__mro__ if base in _ACTIONS)


def _outer_layer(call: Call, parent: Action[Any] | None) -> Action[Any] | None:
    """The call that this one may be another layer of."""
    if isinstance(call, ModelCall):
        return models.in_progress()
    while parent and isinstance(call, AgentCall) and type(parent) is WorkflowAction:
        parent = parent.parent  # a framework may put its own workflow between the two layers
    return parent


# Step 5.


def _seek_approval(action: Action[Any]) -> None:
    shown = shown_to_approver(action)
    with action.waiting():
        answer = _intercepted_answer(action) or approval.ask(action, action.approval_request())
    decide_after(answer, action, shown)


async def _await_approval(action: Action[Any]) -> None:
    shown = shown_to_approver(action)
    with action.waiting():
        answer = _intercepted_answer(action) or await approval.ask_async(action, action.approval_request())
    await _off_the_loop(action, partial(decide_after, answer, action, shown))


def shown_to_approver(action: Action[Any]) -> bytes:
    return encode(action.admission and action.admission.request.arguments)


def _intercepted_answer(action: Action[Any]) -> approvals.Answer | None:
    return next(filter(None, (interceptor.answer(action) for interceptor in interceptors.installed)), None)


def decide_after(answer: approvals.Answer, action: Action[Any], shown: bytes) -> None:
    """Act on an approver's answer. The policy and its totals may have changed meanwhile, so decide again."""
    assert action.admission
    if answer.outcome == "approved" and not reads_alike(shown_to_approver(action), shown):
        answer = answer._replace(outcome="error")  # the arguments changed while the approver looked
    action.note_approval(answer)
    if answer.outcome != "approved":
        if action.decision.blocks:  # while it waited
            action.report_decision()
        raise PolicyDenied(
            action.decision, f"{action.subject()} (approval: {answer.outcome.replace('_', ' ')})"
        )
    if (setup := runtime.setup) and setup.enforcer and setup.engines is not action.setup.engines:
        action.setup = setup
        for host in hosts.get():
            _use_enforcer_of(host, action)
        action.replan()
    action.admission.request.at = clock.now()
    action.decide(action.admission.request, approved=True, again=True)
    if action.decision.blocks:
        action.report_decision()


def _raise_if_refused(action: Action[Any]) -> None:
    """This is where a denied call stops. In audit mode no decision blocks."""
    if action.decision.verdict != "allow" and (action.decision.blocks or action.awaits_approval):
        raise PolicyDenied(action.decision, action.subject())


def refuse(call: Call, error: BaseException) -> Any:
    """Show a refusal, or an injected fault, as the call's framework shows it to the model."""
    if denied := denial_in(error):
        return call.refuse(denied)
    if isinstance(error, Exception) and is_staged(error):
        return call.report(error)
    raise error


def _is_for_the_model(call: Call, error: BaseException) -> bool:
    """A refusal inside a framework's tool, such as a late-named delegate's, becomes that tool's error."""
    return type(call).refuse is not Call.refuse and (denial_in(error) is not None or is_staged(error))


class OpenCall(Passage):
    """Steps 2 to 8, for the layer that brought the call to the gate."""

    __slots__ = ()
    action: Action[Any]

    def __init__(self, action: Action[Any]) -> None:
        self.action, self.timeout = action, None

    @property
    def own_action(self) -> Action[Any]:
        return self.action

    def prepare(self) -> Request | None:
        return self.action.prepare()

    def decide(self, request: Request) -> None:
        self.action.decide(request)

    def started(self) -> Passage:
        try:
            self.action.start_span()
        except Exception as error:  # telemetry never stops a call
            report("starting a span", error)
        self.action.report_decision()
        return self

    def prepare_to_run(self) -> Iterator[Hindrance] | tuple[()]:
        action = self.action
        try:
            action.before_running()
        except PolicyDenied:
            raise
        except Exception as error:  # the app's own source of secrets, say
            raise engine_error(error, action.call.name) from error
        self.timeout = action.timeout
        if not interceptors.installed:
            return ()
        return filter(None, (interceptor.hinder(action) for interceptor in interceptors.installed))

    def turn_away(self, error: BaseException) -> None:
        super().turn_away(error)
        self.fail(error)

    def activate(self) -> Tokens:
        return enter(self.action, self.action.inside())

    def substitute(self) -> Substitute | None:
        return next(filter(None, (found.before(self.action) for found in interceptors.installed)), None)

    def saw(self, item: object, is_progress: bool = False) -> None:
        if not self.action.ended:
            self.action.check_item(item, is_progress)

    def holds_back(self, item: object) -> bool:
        return self.action.holds_back(item)

    def finish(self, result: Any = None) -> Any:
        result = self._finish(result)
        if self.action.requested:
            with _handing_over(self.action) as (calls, passages):
                for call in calls:
                    passages.append(begin(call))
        return result

    async def afinish(self, result: Any = None) -> Any:
        result = self._finish(result)
        if self.action.requested:
            with _handing_over(self.action) as (calls, passages):
                for call in calls:
                    passages.append(await abegin(call))
        return result

    def _finish(self, result: Any) -> Any:
        action = self.action
        if action.ended:
            return result
        try:  # step 7
            for interceptor in interceptors.installed:
                result = interceptor.after(action, result)
            result, outcome = action.check_result(result)
        except BaseException as error:
            self.fail(error)
            raise
        if action.is_described:
            try:
                if outcome.error:
                    action.span.failure(outcome.error)
                action.record_result(result, outcome)
            except Exception as error:
                report("recording a result", error)
        self._end("interrupted" if outcome.paused else "failed" if outcome.error else "ok")
        return result

    def fail(self, error: BaseException) -> BaseException:
        action = self.action
        if action.ended:
            return error
        error = action.check_error(error)
        ending, denied = ending_of(error), denial_in(error)
        if action.call.hands_over(error):
            action.span.add({semconv.HANDED_OVER: True})
            if action.admission:
                action.admission.charged = False  # so that nothing is refunded
        with contained("recording an error"):
            if denied:
                action.span.failure(semconv.POLICY_DENIED)
            elif ending == "failed":
                action.span.failure(error_type(error), error)
            if action.replay_record:
                action.replay_record.error(error, denied)
        self._end(ending)
        return error

    def _end(self, ending: Ending) -> None:
        """Step 8."""
        action = self.action
        action.ended = True
        try:
            try:
                action.before_ending(ending)
            finally:
                if action.admission and action.admission.charged and action.setup.enforcer:
                    action.setup.enforcer.settle(action.admission, ending, clock.now())
        except Exception as error:  # the call has run, and its caller must get what came of it
            report("settling a call", error)
        try:
            if ending in (semconv.INTERRUPTED, semconv.CANCELLED):
                action.span.add({semconv.STOPPED: ending})
            if action.replay_record:
                action.replay_record.end(ending, action.decision, action.approval, action.place())
                for interceptor in interceptors.installed:
                    interceptor.ended(action)
            if action.setup.capture.level == "replay":
                abridge_attributes(action.span, action.place())
            action.span.end()
        except Exception as error:
            report("ending a span", error)
        action.release()


class Joined(Passage):
    """For an inner layer of a call that is already open. It is held to the decision, and records nothing."""

    __slots__ = ("call",)
    action: Action[Any]

    def __init__(self, outer: Action[Any], call: Call) -> None:
        self.action, self.call, self.timeout = outer, call, None

    def prepare(self) -> Request | None:
        return self.action.rejoin(self.call)

    def decide(self, request: Request) -> None:
        self.action.decide_again(request)

    def started(self) -> Passage:
        return self

    def turn_away(self, error: BaseException) -> None:
        super().turn_away(error)
        if isinstance(error, PolicyDenied):
            self.action.refusal = error

    def finish(self, result: Any = None) -> Any:
        if isinstance(self.action, ToolAction) and isinstance(self.call, ToolCall) and self.call.server:
            outcome = self.call.read(result)
            self.action.server_error = outcome.error
            if outcome.paused:  # an MCP call's next round is still the same call
                self.action.layers.pop(self.call.layer, None)
        elif isinstance(self.action, models.ModelAction) and isinstance(self.call, ModelCall):
            self.action.note_reply(self.call, result)
        return result

    def fail(self, error: BaseException) -> BaseException:
        if isinstance(self.call, ModelCall):
            self.action.layers.pop(self.call.layer, None)  # the framework's retry is still the same call
        return error


@contextmanager
def _handing_over(reply: Action[Any]) -> Iterator[tuple[Sequence[ToolCall], list[Passage]]]:
    """A block that decides what a reply asks for. If one call is refused, so is the reply, and none runs."""
    assert isinstance(reply, models.ModelAction)
    calls, reply.requested, passages = reply.requested, (), list[Passage]()
    tokens = claim(reply.parent, reply.outside)
    try:
        yield calls, passages
    except BaseException:
        for passage in passages:
            if passage.action:
                passage.action.refund()
            passage.fail(GeneratorExit())
        raise
    finally:
        leave(tokens)
    for passage in passages:
        passage.fail(HandedOver())


def _continue_later(call: Call, passage: Passage, work: Any) -> Any:
    """A plain function has handed back its work undone. A tool's generator matters only if it is checked."""
    if type(work) is CoroutineType:
        return _await(call, passage, lambda: work, may_substitute=False)
    checked = isinstance(action := passage.own_action, ToolAction) and action.watches_result
    return continued(call, passage, work) if checked or isinstance(call, AgentCall) else None


# A hand-off that shows only once its tool is running takes steps 3 and 5 again.


def hand_off(target: str) -> None:
    """Say, from inside a tool call or an agent, that control passes to `target`, which starts next.

    Inside a tool call this raises `PolicyDenied` if the hand-off is refused. Outside one there is no
    call to answer, so it is the target's start that is refused.
    """
    if action := _hand_off(target):
        for host in hosts.get()[::-1]:
            host.review(action)
        if action.awaits_approval:
            _seek_approval(action)
        _raise_if_refused(action)
        action.let_hand_off_through(target)


async def ahand_off(target: str) -> None:
    """As `hand_off`, without blocking the event loop."""
    here = current.get()
    waits = here and here.setup.enforcer and (here.task.actor.stored or here.setup.enforcer.needs.store)
    if (
        action := await _off_the_loop(here, partial(_hand_off, target))
        if here and waits
        else _hand_off(target)
    ):
        for host in hosts.get()[::-1]:
            await host.areview(action)
        if action.awaits_approval:
            await _await_approval(action)
        _raise_if_refused(action)
        action.let_hand_off_through(target)


def _hand_off(target: str) -> ToolAction | None:
    action = nearest(current.get())
    if isinstance(action, ToolAction):
        action.hand_off(target)
        return action
    if isinstance(action, AgentAction):
        leave_for_sibling(action, target, PendingDelegation(action.task, None, handed_off=True, asked=None))
    return None
