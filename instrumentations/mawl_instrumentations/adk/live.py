"""Live sessions of older releases, which call a tool's function without its `run_async`."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from mawl.patching import Patcher, Proceed
from mawl_instrumentations.adk.tools import Arguments, gated


async def _in_thread(proceed: Proceed, tool: Any, args: Arguments, tool_context: Any) -> Any:
    return await gated(proceed, tool, args, tool_context, "thread")


async def _streaming(
    proceed: Proceed, self: Any, args: Arguments, tool_context: Any
) -> AsyncGenerator[Any, None]:
    async def start(args: Arguments) -> Any:
        return proceed(args=args)

    items = await gated(start, self, args, tool_context, converts=False)
    if not isinstance(items, AsyncGenerator):
        yield items  # a refusal
        return
    async with aclosing(items):
        async for item in items:
            yield item


def install(patch: Patcher) -> None:
    patch.intercept("google.adk.flows.llm_flows.functions:_call_tool_in_thread_pool", _in_thread)
    patch.intercept("google.adk.tools.function_tool:FunctionTool._call_live", _streaming)
