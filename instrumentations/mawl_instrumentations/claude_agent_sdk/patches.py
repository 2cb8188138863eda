"""The patches on the SDK."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from mawl import gate
from mawl.diagnostics import contained
from mawl.errors import InstrumentationError
from mawl.gate import hops, runtime, secrets
from mawl.gate.messages import field
from mawl.patching import Patcher
from mawl_instrumentations.claude_agent_sdk import hooks
from mawl_instrumentations.claude_agent_sdk.calls import Json
from mawl_instrumentations.claude_agent_sdk.session import Session
from mawl_instrumentations.mcp import addresses, wire

Args = tuple[Any, ...]
_QUERY = "claude_agent_sdk._internal.query:Query"
_UNSEEN = "the Claude Agent SDK's model calls, their tokens and their cost"

_sessions: WeakKeyDictionary[object, Session] = WeakKeyDictionary()


def install(patch: Patcher) -> None:
    patch.wrap(f"{_QUERY}.start", _start)
    patch.wrap(f"{_QUERY}.close", _close)
    patch.wrap(f"{_QUERY}._handle_sdk_mcp_request", _in_process)
    patch.wrap("claude_agent_sdk.client:ClaudeSDKClient.query", _turn)


def _enforcing() -> bool:
    return bool(field(runtime.setup, "referee", "enforcing"))


async def _start(wrapped: Callable[..., Any], query: Any, args: Args, kwargs: Json) -> Any:
    if query not in _sessions:
        gate.unseen(_UNSEEN)
        options = field(query.transport, "_options")
        _check_for_hooks(options)
        servers = field(options, "mcp_servers")
        session = Session(servers if isinstance(servers, Mapping) else {}, query.sdk_mcp_servers)
        await session.open()
        _sessions[query] = session
        query.hooks = hooks.added(session, query.hooks, enforcing=_enforcing())
        query.can_use_tool = query.can_use_tool and partial(hooks.permitting, session, query.can_use_tool)
        query._message_send.send = partial(_noting, session, query._message_send.send)
    return await wrapped(*args, **kwargs)


def _check_for_hooks(options: Any) -> None:
    """In its bare mode Claude Code accepts hooks, and then calls none."""
    simple = {**os.environ, **(field(options, "env") or {})}.get("CLAUDE_CODE_SIMPLE", "")
    if "bare" in (field(options, "extra_args") or ()) or simple.lower() not in ("", "0", "false"):
        _cannot_enforce("Claude Code calls no hooks with --bare or CLAUDE_CODE_SIMPLE. Leave that out.")


def _cannot_enforce(why: str) -> None:
    if _enforcing():
        raise InstrumentationError(f"The policy cannot be enforced: {why}")


async def _noting(session: Session, send: Callable[[Json], Any], frame: Json) -> None:
    """Here messages are in step with the hooks. The app may read them much later, or never."""
    with contained("reading a message from Claude Code"):
        session.note(frame)
    # Raised here, it ends the session, and comes back as the error message that tells the app.
    if session.is_bypassed and frame.get("type") != "error":
        _cannot_enforce("Claude Code has run a tool without calling its hooks.")
    await send(frame)


async def _close(wrapped: Callable[..., Any], query: Any, args: Args, kwargs: Json) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    finally:
        if session := _sessions.pop(query, None):
            with contained("ending a Claude session"):
                session.close()


async def _turn(wrapped: Callable[..., Any], client: Any, args: Args, kwargs: Json) -> Any:
    if client._query:
        gate.unseen(_UNSEEN)
        if session := _sessions.get(client._query):
            session.next_turn()
        else:
            _cannot_enforce(
                "this ClaudeSDKClient was connected before mawl.instrument(), and a session takes hooks "
                "only as it starts. Connect it afterwards."
            )
    return await wrapped(*args, **kwargs)


async def _in_process(wrapped: Callable[..., Any], query: Any, args: Args, kwargs: Json) -> Any:
    """The server runs in a task of its own, so the request tells it which call it is a part of."""
    server, message = args
    meta, session = field(message, "params", "_meta"), _sessions.get(query)
    use = session and session.uses.get(field(meta, "claudecode/toolUseId"))
    if not use or message.get("method") != wire.CALL:
        return await wrapped(*args, **kwargs)
    params, purpose = message["params"], wire.purpose(wire.CALL, message["params"])
    # Not around the request itself: the first one starts the server's task, which would inherit the call.
    with use.passage.active(), hops.sending(meta, purpose, addresses.IN_PROCESS.text, nearby=True) as ours:
        params = {**params, "_meta": {**meta, **ours}, "arguments": use.call.reveal(params.get("arguments"))}
    reply = await wrapped(server, {**message, "params": params})
    return secrets.conceal(reply, use.call.secrets) if use.call.secrets else reply
