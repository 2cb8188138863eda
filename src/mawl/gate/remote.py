"""An agent's chain and authority, carried to another process in W3C baggage.

Anyone can write baggage. So unsigned, it only narrows what the receiver's own policy allows; signed with
the shared key in MAWL_BAGGAGE_KEY, it also names the caller.
"""

from __future__ import annotations

import base64
import hmac
import os
import time
import weakref
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from opentelemetry import baggage, context
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mawl._internal import clock
from mawl.content import encode
from mawl.context import items
from mawl.context.actors import Actor, Authority
from mawl.context.runs import APP, RunState, new_id
from mawl.context.tasks import Task
from mawl.gate.action import Action
from mawl.gate.current import current

CHAIN, SIGNATURE = "mawl.chain", "mawl.signature"
VALID_SECONDS = 300
_LONGEST_ENTRY = 4000  # the propagator drops a longer one
_LARGEST_UNPACKED = 2**16
_PROPAGATORS = (TraceContextTextMapPropagator(), W3CBaggagePropagator())

# Calls now waiting on a server. If that server is in this process, its side is the same call.
_waiting: weakref.WeakValueDictionary[tuple[str, str], Action[Any]] = weakref.WeakValueDictionary()


class Caller(msgspec.Struct, omit_defaults=True):
    version: Literal[1]
    chain: Annotated[tuple[str, ...], msgspec.Meta(max_length=256)] = ()
    ceilings: tuple[tuple[str, ...], ...] = ()
    passes: tuple[tuple[str, ...], ...] = ()
    budget: dict[str, float] = {}
    tainted: bool = False
    injected: bool = False
    public: dict[str, Any] = {}
    # The rest is believed only if it is signed.
    verified: bool = False  # false if the chain was itself only a claim
    scope: dict[str, Any] = {}
    workflow: str | None = None
    task: str | None = None
    expires: float = 0.0
    call: str | None = None


def describe(action: Action[Any], *, with_scope: bool) -> Caller:
    task, actor = action.task, action.task.actor
    chain, claimed, ceilings, passes, _ = actor.authority
    budget = actor.run.allowance or {}
    if enforcer := action.setup.enforcer:
        from mawl.policy import grants

        directories = [engine.directory for engine in enforcer.engines if engine.enforcing]
        found = (ceiling for d in directories for _, ceiling in d.ceilings(actor.authority))
        ceilings = tuple(dict.fromkeys((*ceilings, *found)))
        passes += tuple(own for d in directories if (own := d.passes(actor.name)) is not None)
        budget = grants.budget_left([e for e in enforcer.engines if e.enforcing], task, clock.now())
    public = {item.name: item.value for item in actor.items() if item.kind == "public"}
    return Caller(
        version=1,
        chain=(*claimed, *chain[1:]),
        ceilings=ceilings,
        passes=passes,
        budget=budget,
        tainted=actor.tainted,
        injected=actor.injected,
        public=msgspec.json.decode(encode(public)),
        verified=not claimed,
        scope=msgspec.json.decode(encode(task.scope)) if with_scope else {},
        workflow=actor.run.id,
        task=task.id,
    )


def stand_in(caller: Caller, *, trusted: bool) -> Task:
    """The task that a caller in another process has in this one."""
    verified = trusted and caller.verified
    run = RunState(allowance=dict(caller.budget) or None, known_id=caller.workflow if verified else None)
    run.state.tainted, run.state.injected = caller.tainted or caller.injected, caller.injected
    if verified:
        authority = Authority((APP, *caller.chain), (), caller.ceilings, caller.passes)
        task = Task(Actor(run, authority), caller.scope, caller.task)
    else:
        task = Task(Actor(run, Authority((APP,), caller.chain, caller.ceilings, caller.passes)), {})
    if trusted:
        for name, value in caller.public.items():
            task.actor.keep(items.Item(name, value, "public", task.actor.name, task.id))
    return task


def outgoing(
    purpose: str = "", *, with_scope: bool = True, joinable: bool = True, base: Context | None = None
) -> Context:
    """The current context with the chain in its baggage. A signature holds only for the same `purpose`."""
    sent = baggage.remove_baggage(SIGNATURE, baggage.remove_baggage(CHAIN, base))
    action = current.get()
    if action is None:
        return sent
    key = _key()
    caller = describe(action, with_scope=with_scope and key is not None)
    caller.expires, caller.call = time.time() + VALID_SECONDS, new_id()
    if joinable:
        _waiting[caller.call, purpose] = action
    packed = _pack(caller)
    if len(packed) > _LONGEST_ENTRY:
        packed = _pack(msgspec.structs.replace(caller, public={}))
    if len(packed) > _LONGEST_ENTRY:  # to send nothing would lift every ceiling, so send the lowest
        packed = _pack(Caller(1, ceilings=((),), tainted=True, call=caller.call))
    sent = baggage.set_baggage(CHAIN, packed, sent)
    return baggage.set_baggage(SIGNATURE, _sign(key, purpose, packed), sent) if key else sent


def headers(purpose: str = "") -> dict[str, str]:
    """Headers that carry the current trace, agent and authority to `mawl.scope(headers=...)` elsewhere.

    With MAWL_BAGGAGE_KEY they are signed. A signature lasts five minutes, and over MCP it holds for one
    method and tool; after that they count as unsigned. They are not encrypted: the receiver can read agents'
    names and ceilings, and the scope's values if they are signed. They never undo what the receiver has set
    up: an enclosing scope keeps its conversation, and an agent stays itself, with the caller's ceilings and
    taint added.
    """
    return to_headers(outgoing(purpose))


def to_headers(sent: Context) -> dict[str, str]:
    carrier: dict[str, str] = {}
    for propagator in _PROPAGATORS:
        propagator.inject(carrier, sent)
    return carrier


def incoming(carrier: Mapping[str, Any], purpose: str = "") -> tuple[Context, Task | Action[Any] | None]:
    """The context that headers describe, and who is calling: a stand-in, or a call of this very process."""
    lowered = {str(name).lower(): value for name, value in carrier.items() if isinstance(value, str)}
    received = baggage.remove_baggage(SIGNATURE, baggage.remove_baggage(CHAIN, context.get_current()))
    for propagator in _PROPAGATORS:
        received = propagator.extract(lowered, received)
    packed, signature = (str(baggage.get_baggage(name, received) or "") for name in (CHAIN, SIGNATURE))
    received = baggage.remove_baggage(SIGNATURE, baggage.remove_baggage(CHAIN, received))
    caller = _unpack(packed)
    if caller is None:
        return received, None
    if (action := _waiting.pop((caller.call or "", purpose), None)) and not action.ended and purpose:
        return received, action
    key = _key()
    signed = key is not None and hmac.compare_digest(signature.encode(), _sign(key, purpose, packed).encode())
    return received, stand_in(caller, trusted=signed and time.time() < caller.expires)


def signs() -> bool:
    return _key() is not None


def signature(purpose: str, packed: str) -> str:
    """Empty if there is no key."""
    return _sign(key, purpose, packed) if (key := _key()) else ""


def _key() -> bytes | None:
    return os.fsencode(os.environ.get("MAWL_BAGGAGE_KEY", "")) or None


def _sign(key: bytes, purpose: str, packed: str) -> str:
    return hmac.new(key, encode([purpose, packed]), "sha256").hexdigest()


def _pack(caller: Caller) -> str:
    return base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(caller))).decode().rstrip("=")


def _unpack(packed: str) -> Caller | None:
    try:
        data = zlib.decompressobj().decompress(base64.urlsafe_b64decode(packed + "=="), _LARGEST_UNPACKED)
        return msgspec.json.decode(data, type=Caller)
    except (ValueError, RecursionError, zlib.error, msgspec.MsgspecError):
        return None  # no worse than baggage that was never sent
