"""Tools and models whose methods the app has replaced, or that are no subclasses of Strands' own."""

from __future__ import annotations

from functools import partial
from typing import Any

from strands.hooks import BeforeInvocationEvent, BeforeModelCallEvent, BeforeToolCallEvent

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.strands import denials, models, tools


async def _after_hooks(patch: Patcher, proceed: Proceed, event: Any) -> Any:
    outcome = await denials.invoke_hooks(proceed, event)
    if isinstance(event, BeforeToolCallEvent):
        # From its new name, Strands looks up a tool that a hook has renamed.
        named = event.agent.tool_registry.registry.get(event.tool_use["name"])
        for tool in filter(None, (event.selected_tool, named)):
            tools.cover(patch, tool)
    elif isinstance(event, BeforeInvocationEvent | BeforeModelCallEvent):
        models.cover(patch, event.agent.model)
    return outcome


def _with_middleware(patch: Patcher, proceed: Proceed, terminal: Any) -> Any:
    def after_middleware(context: Any) -> Any:
        if (tool := getattr(context, "tool", None)) is not None:
            tools.cover(patch, tool)
        elif (model := getattr(context, "model", None)) is not None:
            models.cover(patch, model)
        return terminal(context)

    return proceed(terminal=after_middleware)


def install(patch: Patcher) -> None:
    patch.intercept("strands.hooks:HookRegistry.invoke_callbacks_async", partial(_after_hooks, patch))
    if patch.since("1.62"):  # the first in which an app can add middleware
        invoke = "strands.middleware._registry:MiddlewareRegistry.invoke"
        patch.intercept(invoke, partial(_with_middleware, patch))
