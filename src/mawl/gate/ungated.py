"""What an agent can use that does not pass the gate, such as a tool that the model's provider runs."""

from __future__ import annotations

import re
from collections.abc import Iterable

from mawl._internal import clock
from mawl._internal.diagnostics import warn_once
from mawl.context.tasks import Task
from mawl.decisions import PolicyDenied
from mawl.gate import interceptors, models, path, runtime
from mawl.gate.calls import ModelCall, ToolCall
from mawl.gate.current import current
from mawl.gate.fields import field, listed
from mawl.policy.request import Request

_RELEASE = re.compile(r"(_preview)?(_\d{4}_?\d\d_?\d\d)?$")  # as in `web_search_preview_2025_03_11`


def unseen(
    what: str,
    *,
    hosted: str | None = None,
    definition: object = None,
    tools: Iterable[str] = (),
    models: Iterable[str] = (),
) -> None:
    """Something is about to be used that does not pass the gate. When enforcing, say so once.

    `hosted` is its name if it is a tool that the model's provider runs, and `definition` is that tool as the
    provider gets it. Anything else stops a replay. Raises `PolicyDenied` if a deny or approve rule is for
    that tool, or for one of the `tools` or `models` that it would use.
    """
    action = current.get()
    task = action.task if action else Task.outermost()
    asked = [("tool", name, None) for name in tools] + [("model", name, None) for name in models]
    if hosted:
        server = field(definition, "server_url") or field(definition, "url")
        names = hosted, _RELEASE.sub("", hosted, count=1), *_allowed_at_server(definition)
        asked += [("tool", name, server) for name in dict.fromkeys(names)]
    for kind, name, server in asked:
        _refuse_if_ruled(Request(kind, name, task.actor, {}, None, clock.now(), task.scope, server))  # type: ignore[arg-type]
    for interceptor in interceptors.installed:
        interceptor.unseen(what, hosted)
    if not hosted and action and action.replay_record:
        action.replay_record.escaped = True
    if runtime.enforcing():
        warn_once(f"the policy cannot be enforced on {what}")


def _allowed_at_server(definition: object) -> list[str]:
    """The tools that a provider may call at an MCP server, if the app has listed them."""
    allowed = field(definition, "allowed_tools") or field(definition, "tool_configuration", "allowed_tools")
    return [name for name in listed(field(allowed, "tool_names") or allowed) if isinstance(name, str)]


def _refuse_if_ruled(request: Request) -> None:
    setup = runtime.setup
    request.ungated = "unseen"
    decision = setup.enforcer.refusal(request) if setup and setup.enforcer else None
    # In audit mode the framework above a client has recorded it already.
    if setup and decision and (decision.blocks or not models.in_progress()):
        call = ModelCall(request.name) if request.kind == "model" else ToolCall(request.name, {})
        denied = PolicyDenied(decision, f"The request that offers {request.name}")
        path.record_refusal(setup, call, current.get(), denied)
        if decision.blocks:
            raise denied
