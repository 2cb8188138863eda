"""What the two ends of an MCP request need of the gate, besides the call itself."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.baggage.propagation import W3CBaggagePropagator

from mawl import semconv
from mawl.gate import remote, runtime
from mawl.gate.calls import ToolCall
from mawl.gate.scopes import serving

if TYPE_CHECKING:
    from mawl.policy.engine import Engine

__all__ = ["has_policy", "in_run", "pins", "sending", "serving", "taint", "take_taint"]


def _engines() -> list[Engine]:
    setup = runtime.setup
    return setup.referee.engines if setup and setup.referee else []


def has_policy() -> bool:
    return bool(_engines())


def in_run() -> bool:
    return runtime.current.get() is not None


def pins(tool: str) -> set[str]:
    """The digests that a tool is pinned to, under its server's name for it or its framework's."""
    outer = runtime.current.get()
    names = [tool, outer.call.name] if outer and isinstance(outer.call, ToolCall) else [tool]
    return {pin for engine in _engines() for name in names if (pin := engine.directory.tool(name).pin)}


@contextmanager
def sending(
    carrier: Mapping[str, Any], purpose: str, server: str, *, nearby: bool
) -> Iterator[dict[str, str]]:
    """Entries to add to a request's `carrier`. They are current too, for a library that injects its own.

    Only a `nearby` server can be this very process, so no other is told how to join the call.
    """
    engines = _engines()
    trusted = bool(engines) and all(engine.directory.trusts(server) for engine in engines)
    theirs = {name: value for name, value in carrier.items() if isinstance(value, str)}
    base = W3CBaggagePropagator().extract(theirs, context.get_current())
    sent = remote.outgoing(purpose, with_scope=trusted, joinable=nearby, base=base)
    token = context.attach(sent)
    try:
        yield remote.to_headers(sent)
    finally:
        context.detach(token)


def taint() -> str | None:
    """How far the current caller is tainted, in the form that `take_taint` reads at the other end."""
    action = runtime.current.get()
    if action is None or not action.task.actor.tainted:
        return None
    return "injected" if action.task.actor.injected else "tainted"


def take_taint(level: object) -> None:
    """A server has said that it read untrusted data. That only narrows, so any server is believed."""
    if action := runtime.current.get():
        action.task.actor.taint(injected=level == "injected")
        action.recording.add({semconv.OUTPUT_UNTRUSTED: True})
