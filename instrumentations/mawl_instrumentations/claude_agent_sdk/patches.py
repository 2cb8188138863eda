"""The patches on the SDK."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from claude_agent_sdk._internal.transport import Transport
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from mawl import InstrumentationError, gate
from mawl.gate import contained, field, hops
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.claude_agent_sdk import hooks
from mawl_instrumentations.claude_agent_sdk.calls import Json
from mawl_instrumentations.claude_agent_sdk.session import Session
from mawl_instrumentations.claude_agent_sdk.stdin import Stdin
from mawl_instrumentations.mcp import addresses, wire

_QUERY = "claude_agent_sdk._internal.query:Query"
_UNSEEN = "the Claude Agent SDK's model calls, their tokens and their cost"

_WATCH = "_mawl_watch"  # an attribute of the `Query`, so that one which is never closed is freed all the same
_SESSION = "_mawl_session"  # one of its transport


class _Watch(NamedTuple):
    session: Session
    stdin: Stdin | None


def install(patch: Patcher) -> None:
    patch.intercept(f"{_QUERY}.start", partial(_start, not patch.since("0.2.177")))
    patch.intercept_overrides(Transport, "write", _write)
    patch.intercept(f"{_QUERY}.close", _close)
    patch.intercept(f"{_QUERY}._handle_sdk_mcp_request", partial(_in_process, patch.since("0.2.140")))
    patch.intercept("claude_agent_sdk.client:ClaudeSDKClient.query", _turn)


def _watch_of(query: Any) -> _Watch | None:
    return vars(query).get(_WATCH)  # type: ignore[no-any-return]


def _enforcing() -> bool:
    return gate.enforcing()


async def _start(hooks_fail_open: bool, proceed: Proceed, self: Any) -> Any:
    if _watch_of(self) is None:
        gate.unseen(_UNSEEN)
        transport = self.transport
        is_local = isinstance(transport, SubprocessCLITransport)
        options = transport._options if is_local else field(transport, "_options")
        _check_for_hooks(options)
        servers = field(options, "mcp_servers")
        servers = servers if isinstance(servers, Mapping) else {}
        session = Session(servers, self.sdk_mcp_servers, enforcing=_enforcing())
        await session.open()
        stdin = Stdin(transport, session, is_local and transport._process) if hooks_fail_open else None
        watch = vars(self)[_WATCH] = _Watch(session, stdin)
        vars(transport)[_SESSION] = session
        self.hooks = hooks.added(session, self.hooks)
        self.can_use_tool = self.can_use_tool and partial(hooks.permitting, session, self.can_use_tool)
        self._message_send.send = partial(_noting, watch, self._message_send.send)
    return await proceed()


async def _write(proceed: Proceed, self: Any, data: str) -> Any:
    """Every prompt goes this way. The hook for prompts also gets what background agents report."""
    if (session := vars(self).get(_SESSION)) and '"user"' in data:
        with contained("reading a prompt"):
            if (frame := json.loads(data)).get("type") == "user":
                session.hear(frame["message"])
    return await proceed()


def _check_for_hooks(options: Any) -> None:
    """In its bare mode Claude Code accepts hooks, and then calls none."""
    simple = {**os.environ, **(field(options, "env") or {})}.get("CLAUDE_CODE_SIMPLE", "")
    if "bare" in (field(options, "extra_args") or ()) or simple.lower() not in ("", "0", "false"):
        _cannot_enforce("Claude Code calls no hooks with --bare or CLAUDE_CODE_SIMPLE. Leave that out.")


def _cannot_enforce(why: str) -> None:
    if _enforcing():
        raise InstrumentationError(f"The policy cannot be enforced: {why}")


async def _noting(watch: _Watch, send: Callable[[Json], Any], frame: Json) -> None:
    """Here messages are in step with the hooks. The app may read them much later, or never."""
    session, stdin = watch
    with contained("reading a message from Claude Code"):
        session.note(frame)
        if stdin:
            stdin.note(frame)
    # Raised here, an error ends the session, and comes back as the message that tells the app.
    if frame.get("type") not in ("error", "end") and _enforcing():
        if stdin and stdin.works_unhooked:
            await stdin.stop()
            _cannot_enforce("Claude Code has begun a turn after its input closed, and so can call no hooks.")
        if session.is_bypassed:
            _cannot_enforce("Claude Code has run a tool without calling its hooks.")
    await send(frame)


async def _close(proceed: Proceed, self: Any) -> Any:
    if (watch := vars(self).pop(_WATCH, None)) is None:
        return await proceed()
    try:
        try:
            if watch.stdin and watch.stdin.may_work and _enforcing():
                with contained("ending a Claude session"):
                    watch.session.close()  # now, or what the process says as it dies would count as results
                await watch.stdin.stop()
        finally:
            await proceed()
    finally:
        with contained("ending a Claude session"):
            watch.session.close()
            del self._message_send.send  # a reference cycle
            if watch.stdin:
                watch.stdin.release()


async def _turn(proceed: Proceed, self: Any) -> Any:
    if self._query:
        gate.unseen(_UNSEEN)
        if watch := _watch_of(self._query):
            watch.session.next_turn()
        else:
            _cannot_enforce(
                "this ClaudeSDKClient was connected before mawl.instrument(), and a session takes hooks "
                "only as it starts. Connect it afterwards."
            )
    return await proceed()


async def _in_process(has_own_task: bool, proceed: Proceed, self: Any, message: Json) -> Any:
    """A tool runs inside its call. If its server has a task of its own, the request tells it which call."""
    meta, watch = field(message, "params", "_meta"), _watch_of(self)
    use = watch and watch.session.uses.get(field(meta, "claudecode/toolUseId"))
    if not use or message.get("method") != wire.CALL:
        return await proceed()
    params = {**message["params"], "arguments": use.call.reveal(message["params"].get("arguments"))}
    if has_own_task:
        # Not around the request itself: the first one starts the server's task, which would inherit the call.
        purpose = wire.purpose(wire.CALL, params)
        with (
            use.passage.active(),
            hops.sending(meta, purpose, addresses.IN_PROCESS.text, nearby=True) as ours,
        ):
            params["_meta"] = {**meta, **ours}
    with nullcontext() if has_own_task else use.passage.active():
        reply = await proceed(message={**message, "params": params})
    return gate.conceal(reply, use.call.secrets) if use.call.secrets else reply
