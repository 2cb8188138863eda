"""The patches on the client's tool runners."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from mawl import gate, semconv
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.anthropic.tools import Gated, GatedAsync, Member, prepare, whole

_RUNNER = "anthropic.lib.tools._beta_runner"
_TOOLSETS = "anthropic.lib.tools._toolsets._runnable"


def install(patch: Patcher) -> None:
    patch.intercept(f"{_RUNNER}:BaseToolRunner.__init__", _note_tools)
    patch.intercept(f"{_RUNNER}:BaseSyncToolRunner.__run__", partial(_as_one_run, gate.stream))
    patch.intercept(f"{_RUNNER}:BaseAsyncToolRunner.__run__", partial(_as_one_run, gate.astream))
    if patch.since("1.8"):
        patch.intercept(f"{_RUNNER}:BaseToolRunner.add_tools", _note_added)
    if patch.since("1.9"):  # from here a tool may also run while its reply streams
        patch.intercept(f"{_RUNNER}:BaseSyncToolRunner._run_tool", _run_tool)
        patch.intercept(f"{_RUNNER}:BaseAsyncToolRunner._run_tool", _run_tool_async)
    else:
        patch.intercept(f"{_RUNNER}:BaseSyncToolRunner.generate_tool_call_response", _run_tools)
        patch.intercept(f"{_RUNNER}:BaseAsyncToolRunner.generate_tool_call_response", _run_tools_async)
    if patch.since("0.103"):
        patch.intercept("anthropic.lib.tools._beta_session_runner:run_runnable_tool", _session_tool)
    if patch.since("1.12"):
        patch.intercept(f"{_TOOLSETS}:BetaRunnableToolset.tool_result", _member)
        patch.intercept(f"{_TOOLSETS}:BetaAsyncRunnableToolset.tool_result", _member_async)
    if patch.since("1.14"):
        patch.intercept(f"{_RUNNER}:BaseToolRunner._start_tool_runner_span", _runner_span)


class _Loop(gate.WorkflowCall):
    layer = "anthropic"


def _as_one_run(stream: Callable[..., Any], proceed: Proceed) -> Any:
    """Outside any run, each call of the loop would be a run of its own, with totals of its own."""
    return stream(_Loop("tool_runner", traced=False), proceed, gate.Last())


def _note_tools(proceed: Proceed, self: Any, tools: Any) -> None:
    proceed(tools=(tools := list(tools)))
    _note([*tools, *(gate.field(self, "_thread", "_state", "runnable_tools") or {}).values()])


def _note_added(proceed: Proceed) -> Any:
    _note(proceed.args)
    return proceed()


def _note(tools: Iterable[Any]) -> None:
    for tool in tools:
        if not isinstance(tool, dict):  # that is only a schema
            gate.gated_tools.note(gate.field(tool, "name"))


def _run_tool(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    return proceed(tool=Gated(tool, [tool_use]))


async def _run_tool_async(proceed: Proceed, tool: Any, tool_use: Any) -> Any:
    return await proceed(tool=GatedAsync(tool, [tool_use]))


class _Registry(dict[str, Any]):
    """A runner's tools, each gated as it is looked up to be run. One tool may add another meanwhile."""

    def __init__(self, tools: dict[str, Any], gated: Callable[[Any], Gated]) -> None:
        super().__init__(tools)
        self._gated = gated

    def get(self, name: str, default: Any = None, /) -> Any:
        return self._gated(self[name]) if name in self else default


def _run_tools(proceed: Proceed, self: Any) -> Any:
    blocks = self._get_last_assistant_message_content() or ()
    self._tools_by_name = _Registry(self._tools_by_name, lambda tool: Gated(tool, blocks))
    return proceed()


async def _run_tools_async(proceed: Proceed, self: Any) -> Any:
    blocks = await self._get_last_assistant_message_content() or ()
    self._tools_by_name = _Registry(self._tools_by_name, lambda tool: GatedAsync(tool, blocks))
    return await proceed()


async def _session_tool(proceed: Proceed, tool: Any, input: Any) -> Any:
    call, ready = prepare(tool, input)

    async def run() -> Any:
        return whole(await proceed(tool=ready, input=call.reveal(input)))

    return await gate.arun(call, run)


def _member(proceed: Proceed, tool_use: Any) -> Any:
    call = Member(tool_use.name, tool_use.input, tool_use.id, use=tool_use)
    return gate.run(call, lambda: proceed(tool_use=call.revealed()))


async def _member_async(proceed: Proceed, tool_use: Any) -> Any:
    call = Member(tool_use.name, tool_use.input, tool_use.id, use=tool_use)
    return await gate.arun(call, lambda: proceed(tool_use=call.revealed()))


def _runner_span(proceed: Proceed) -> Any:
    """The client's own span calls a runner an agent. In a run it is only the loop of the agent around it."""
    span = proceed()
    if span is not None and gate.hops.in_traced_run():
        span.set_attribute(semconv.OPERATION, semconv.INVOKE_WORKFLOW)
    return span
