"""What the two ends of an MCP or A2A request need of the gate, besides the call itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from mawl import semconv
from mawl._internal.contextmanagers import contextmanager
from mawl.gate import conversations, remote, runtime, scopes
from mawl.gate.action import nearest
from mawl.gate.agents import AgentAction
from mawl.gate.calls import ToolCall, WorkflowCall
from mawl.gate.current import current
from mawl.gate.scopes import acting_as
from mawl.gate.tools import ToolAction

if TYPE_CHECKING:
    from mawl.policy.engine import Engine

__all__ = [
    "delegate_asked_for",
    "delegating",
    "has_policy",
    "has_rules_on_tools",
    "in_run",
    "in_traced_run",
    "pins",
    "sending",
    "serving",
    "take_taint",
]


def _engines() -> list[Engine]:
    return runtime.setup.engines if runtime.setup else []


def has_policy() -> bool:
    return bool(_engines())


def in_run() -> bool:
    return current.get() is not None


def in_traced_run() -> bool:
    """Whether there is more around this code than workflows that have no span."""
    around = (action.call for action in here.lineage()) if (here := current.get()) else ()
    return any(not isinstance(call, WorkflowCall) or call.traced for call in around)


def has_rules_on_tools() -> bool:
    return bool(runtime.setup and runtime.setup.enforcer and runtime.setup.enforcer.restricts_tools)


def pins(tool: str) -> set[str]:
    """The digests that a tool is pinned to, under its server's name for it or its framework's."""
    outer = current.get()
    names = [tool, outer.call.name] if outer and isinstance(outer.call, ToolCall) else [tool]
    return {pin for engine in _engines() for name in names if (pin := engine.directory.tool(name).pin)}


@contextmanager
def serving(
    carrier: Mapping[str, Any], purpose: str = "", *, session: object = None
) -> Iterator[Callable[[], str | None]]:
    """Handle a request in its caller's trace and authority. Requests with the same `session` are one run.

    Yields a function that says what taint the request has met, for a caller that can `take_taint`.
    """
    with scopes.serving(carrier, purpose), ExitStack() as stack:
        caller = current.get()
        task = caller.task if caller else None
        # Any other is a call of this very process, which has a run already.
        if session is not None and (caller is None or isinstance(caller, scopes.ScopeAction)):
            stack.enter_context(acting_as(task := conversations.in_session(session, task)))
        reads = task.actor.run.state.untrusted_reads if task else 0

        def taint() -> str | None:
            if not (caller and task and task.actor.tainted) or task.actor.run.state.untrusted_reads == reads:
                return None
            return "injected" if task.actor.injected else "tainted"

        yield taint


@contextmanager
def sending(
    carrier: Mapping[str, Any], purpose: str, server: str, *, nearby: bool
) -> Iterator[dict[str, str]]:
    """Entries to add to a request's `carrier`. They are current too, for a library that injects its own.

    Only a `nearby` server can be this very process, so no other is told how to join the call.
    """
    engines = _engines()
    trusted = bool(engines) and all(engine.directory.trusts(server) for engine in engines)
    with _carrying(carrier, purpose, with_scope=trusted, joinable=nearby) as entries:
        yield entries


@contextmanager
def delegating(carrier: Mapping[str, Any], purpose: str) -> Iterator[dict[str, str]]:
    """As `sending`, inside an agent that runs elsewhere. Its server starts it for the same caller."""
    agent = nearest(current.get())
    with ExitStack() as stack:
        with acting_as(agent.delegation.caller if isinstance(agent, AgentAction) else agent):
            entries = stack.enter_context(_carrying(carrier, purpose, with_scope=False, joinable=False))
        yield entries


def delegate_asked_for() -> str | None:
    """The agent that the tool call around this code is declared to start."""
    tool = nearest(current.get())
    return tool.request.name if isinstance(tool, ToolAction) and tool.request.kind == "delegate" else None


@contextmanager
def _carrying(
    carrier: Mapping[str, Any], purpose: str, *, with_scope: bool, joinable: bool
) -> Iterator[dict[str, str]]:
    theirs = {name: value for name, value in carrier.items() if isinstance(value, str)}
    base = W3CBaggagePropagator().extract(theirs, context.get_current())
    sent = remote.outgoing(purpose, with_scope=with_scope, joinable=joinable, base=base)
    token = context.attach(sent)
    try:
        yield remote.to_headers(sent)
    finally:
        context.detach(token)


def take_taint(level: object) -> None:
    """A server has said that it read untrusted data. That only narrows, so any server is believed."""
    if action := current.get():
        action.task.actor.taint(injected=level == "injected")
        action.span.add({semconv.OUTPUT_UNTRUSTED: True})
