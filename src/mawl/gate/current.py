"""The call that the running code is inside.

That is a context variable, except where a context says more than is true:

- A generator shares its consumer's context, so a scope that it opens is tied to its frame.
- A worker keeps the context of the request that started it, while it does the jobs of others.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from opentelemetry import context, trace

from mawl._internal import frames
from mawl._internal.event_loop import running_task
from mawl.context.actors import Actor, Authority
from mawl.context.tasks import Task
from mawl.decisions import Check
from mawl.gate import runtime
from mawl.gate.action import Action
from mawl.gate.calls import Call

T = TypeVar("T")
Tokens = tuple[Token[Any], Token[Any] | None]
_Value: TypeAlias = "Action[Any] | _Entry | GeneratorScope | None"
_WHY_UNKNOWN = (
    "Its caller is unknown: it comes from a loop in a thread or task that one request started, "
    "and may be another request's job. "
    "Open mawl.scope(user=...) for each job, or mawl.scope() around a loop that is all one job."
)

# Kept apart from OpenTelemetry's context, which apps reset freely: authority must not go with it.
_value: ContextVar[_Value] = ContextVar("mawl.current", default=None)
_generators: dict[FrameType, GeneratorScope] = {}  # the innermost open scope of each
_senders: WeakKeyDictionary[object, _Senders] = WeakKeyDictionary()  # by queue
_thread = threading.local()


@dataclass(slots=True, eq=False)
class _Senders:
    """Who has put items on one queue."""

    values: dict[str, set[str]] = field(default_factory=dict)  # up to two of each scope value
    is_pool: bool = False  # those who take from it put back, so its items are not jobs

    def differ_from(self, action: Action[Any]) -> bool:
        return not self.is_pool and any(
            self.values.get(name, set()) - {str(value)} for name, value in action.task.scope.items()
        )


@dataclass(slots=True, eq=False)
class _Entry:
    """A current call, with how it came to be."""

    action: Action[Any] | None
    inside: GeneratorScope | None = None
    made_by: int | None = None  # the thread or task that entered it; any other has inherited it
    start: CodeType | None = None  # where the work of a thread that was given it begins
    jobs: _Senders | None = None  # of the queue that a loop here takes from


class GeneratorScope:
    """A scope that is in force only while the generator that opened it is running."""

    def __init__(self, frame: FrameType, action: Action[Any], spans: context.Context) -> None:
        self.action, self._shadowed = action, _generators.get(frame)
        self.frame: FrameType | None = frame  # until it closes
        self._spans, self._span = spans, trace.get_current_span(spans)
        self._outside, self._outer_span = context.get_current(), trace.get_current_span()
        self.around: _Value = _value.get()
        while isinstance(self.around, GeneratorScope) and self.around.frame is None:
            self.around = self.around.around
        _generators[frame] = self
        _value.set(self)  # for the copies of this context that the generator hands to other threads
        context.attach(self._spans)

    def close(self) -> None:
        """No token is reset: the context may since have left the calls that it was in at the start."""
        assert self.frame
        frame, self.frame = self.frame, None
        if self._shadowed:
            _generators[frame] = self._shadowed
        else:
            _generators.pop(frame, None)
        if _value.get() is self:
            _value.set(self.around)
        self.leave_span()

    def enter_span(self) -> None:
        """Unless the code is in that span, or in one that was started below it."""
        here = trace.get_current_span()
        is_elsewhere = here.get_span_context().trace_id != self._span.get_span_context().trace_id
        if here is not self._span and (is_elsewhere or here is self._outer_span):
            context.attach(self._spans)

    def leave_span(self) -> None:
        if trace.get_current_span() is self._span is not self._outer_span:
            context.attach(self._outside)


class UnknownCaller(Action[Call]):
    """Stands for whoever a worker's job is from. Its run is stopped, so a policy refuses all that it does."""

    __slots__ = ("doubted",)

    def __init__(self, setup: runtime.Setup, doubted: Action[Any]) -> None:
        super().__init__(setup, Call("scope"), None)
        self.doubted = doubted
        # The lowest ceiling is what goes along if the job calls another process.
        self.task = Task(Actor(self.task.actor.run, Authority(ceilings=((),))), {})
        if setup.engines:
            answers = (engine.answer("deny", Check.ENGINE_ERROR, _WHY_UNKNOWN) for engine in setup.engines)
            self.task.actor.run.stopped = max(answers, key=lambda decision: decision.enforced)


class _Current:
    __slots__ = ()

    @staticmethod
    def get() -> Action[Any] | None:
        value = _value.get()
        action = value.action if type(value) is _Entry and not value.jobs else value
        if not _generators and (action is None or (isinstance(action, Action) and not action.ended)):
            return action
        return _checked(_entry_here()).action


current = _Current()


def _generator_here() -> GeneratorScope | None:
    frame: FrameType | None = sys._getframe(1) if _generators else None
    while frame and frame not in _generators:
        frame = frame.f_back
    return frame and _generators.get(frame)


def _entry_here() -> _Entry:
    value, generator = _value.get(), _generator_here()
    while isinstance(value, GeneratorScope) and not (value.frame and frames.is_mid_step(value.frame)):
        value.leave_span()
        value = value.around
    if generator and not (isinstance(value, _Entry) and value.inside is generator):
        generator.enter_span()
        return _Entry(generator.action, generator)
    if isinstance(value, _Entry):
        return value
    return _Entry(value.action if isinstance(value, GeneratorScope) else value)


def _checked(entry: _Entry) -> _Entry:
    if entry.action and runtime.setup and _may_be_anothers_job(entry, entry.action):
        return _Entry(UnknownCaller(runtime.setup, entry.action), entry.inside)
    return entry


def _may_be_anothers_job(entry: _Entry, action: Action[Any]) -> bool:
    """Whether the code is in a worker that has outlived its request, or that others feed."""
    if not (action.ended or entry.jobs) or entry.made_by == running_task():
        return False
    if getattr(_thread, "doubted", None) is action:  # a worker has sent a copy of its context here
        return True
    has_outlived = _has_ended(action)
    if entry.jobs and (has_outlived or entry.made_by is not None) and entry.jobs.differ_from(action):
        return True
    return has_outlived and frames.in_worker_loop(sys._getframe(), entry.start)


def _has_ended(action: Action[Any]) -> bool:
    """Whether the agent or scope that a call belongs to has ended too."""
    for around in action.lineage():
        if not around.ended or around.noun in ("agent", "scope"):
            break
    return around.ended


def enter(action: Action[Any] | None, spans: context.Context | None) -> Tokens:
    """Make a call current, with this context of OpenTelemetry's. Give the result to `leave`."""
    value = _Entry(action, _generator_here()) if _generators else action
    return _value.set(value), None if spans is None else context.attach(spans)


def claim(action: Action[Any] | None, spans: context.Context | None) -> Tokens:
    """As `enter`, for a thread or task that is known to work for this call, even once it has ended."""
    entry = _Entry(action, _generator_here(), running_task())
    return _value.set(entry), None if spans is None else context.attach(spans)


def inherit(action: Action[Any], spans: context.Context, start: CodeType) -> Tokens:
    """As `enter`, for a thread that was started inside this call. Its own work begins in `start`."""
    _thread.doubted = action.doubted if isinstance(action, UnknownCaller) else None
    return _value.set(_Entry(action, _generator_here(), 0, start)), context.attach(spans)


def leave(tokens: Tokens) -> None:
    """A block can end in another context than it began in, as when the garbage collector closes it."""
    try:
        _value.reset(tokens[0])
    except ValueError:
        return  # this context was never changed, so there is nothing to put back
    if tokens[1]:
        context.detach(tokens[1])


class Place:
    """The current call and span, for a stream. Each `with` block goes on from where the last one left off."""

    __slots__ = ("_action", "_generators", "_spans", "_tokens")

    def __init__(self) -> None:
        self._action, self._spans = current.get(), context.get_current()
        self._generators: list[GeneratorScope] = []  # those that the stream has open, innermost first

    def __enter__(self) -> None:
        action = self._action
        self._tokens = (claim if action and action.ended else enter)(action, self._spans)
        while self._generators:
            scope = self._generators.pop()
            scope.around = _value.get()
            _value.set(scope)

    def __exit__(self, *_: object) -> None:
        value = _value.get()
        while isinstance(value, GeneratorScope):
            self._generators += [value] if value.frame else []
            value = value.around
        self._spans = context.get_current()
        self._action = value.action if isinstance(value, _Entry) else value
        leave(self._tokens)


def settled(start_task: Callable[..., T], _: object, args: Any, kwargs: Any) -> T:
    """A wrapper that gives a new task the current call, which its own stack will not show."""
    value = _value.get()
    if not _generators and (value is None or (isinstance(value, Action) and not value.ended)):
        return start_task(*args, **kwargs)
    token = _value.set(_checked(_entry_here()))
    try:
        return start_task(*args, **kwargs)
    finally:
        _value.reset(token)


def note_taking(queue: object, taker: FrameType) -> None:
    """That frame takes an item from a queue. It matters only in a loop that has inherited a scope."""
    entry = _entry_here()
    if entry.action is None or entry.inside or entry.made_by == running_task():
        return
    senders = _senders_to(queue)
    if entry.jobs is senders or (entry.jobs and entry.jobs.differ_from(entry.action)):
        return  # a job may use a queue of its own, and is still another's
    if frames.in_loop(taker):
        _value.set(replace(entry, jobs=senders))


def note_sending(queue: object) -> None:
    entry = _entry_here()
    if entry.action is None:
        return
    senders = _senders_to(queue)
    senders.is_pool |= entry.jobs is senders
    for name, value in entry.action.task.scope.items():
        if len(seen := senders.values.setdefault(name, set())) < 2:
            seen.add(str(value))


def _senders_to(queue: object) -> _Senders:
    return _senders.get(queue) or _senders.setdefault(queue, _Senders())
