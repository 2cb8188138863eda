"""Function tools before 0.10.4, where `on_invoke_tool` is a closure with no class to patch.

It is gated when it is read. The tool keeps its own, so one that was built before mawl was on is gated too.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from types import CellType, FunctionType
from typing import Any

from agents import FunctionTool

from mawl_instrumentations.openai_agents import internals, tools

# Before 0.9 these run a model's call with no function between them and `on_invoke_tool`.
_RUNNERS = frozenset({"agents._run_impl", "agents.run_internal.tool_execution", "agents.realtime.session"})
_OURS = frozenset({internals.__name__, tools.__name__})


@dataclass(frozen=True)
class _Invoker:
    closure: Any
    tool: FunctionTool = field(compare=False, repr=False)

    async def __call__(self, ctx: Any, input: str) -> Any:
        send = partial(_noting_failures(self.closure), ctx)
        return await tools.invoke_directly(send, self.tool, self.closure, ctx, input)


def read(tool: FunctionTool, invoker: Any, reader: str) -> Any:
    if isinstance(invoker, _Invoker):  # `dataclasses.replace` has taken it from another tool
        invoker = invoker.closure
    if internals.is_sdks(invoker) and reader not in _OURS:
        invoker = _Invoker(invoker, tool)
    return partial(_invoke, tool, invoker) if reader in _RUNNERS else invoker


async def _invoke(tool: FunctionTool, invoker: Any, context: Any, written: str) -> Any:
    return await tools.invoke(lambda arguments: invoker(context, arguments), tool, context, written)


def _noting_failures(closure: Any) -> Any:
    """A copy of the closure that shows the gate an error before it turns that into text for the model."""
    describe = internals.failure_function_of(closure)
    if describe is None:
        return closure

    def note(context: Any, error: Exception) -> Any:
        tools.note_failure(error)
        return describe(context, error)

    variables = zip(closure.__code__.co_freevars, closure.__closure__, strict=True)
    cells = tuple(CellType(note) if name in internals.FAILURE_FUNCTIONS else cell for name, cell in variables)
    return FunctionType(closure.__code__, closure.__globals__, closure=cells)
