"""Logs an agent's tool calls during one task, so that a later turn or attempt need not repeat them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from pydantic_ai import messages

from mawl.workflows.execution.failures import describe
from mawl.workflows.spec.inputs import as_text

T = TypeVar("T")
_CUT_OFF = "It was interrupted, and may or may not have had its effect."
# For each tool call that this code is inside, the tools with side effects that were begun within it.
_begun: ContextVar[tuple[list[str], ...]] = ContextVar("begun", default=())


class LoggedCall(NamedTuple):
    tool: str
    arguments: str
    result: str
    succeeded: bool


class CallLog:
    def __init__(self) -> None:
        self.done: list[LoggedCall] = []
        self.in_doubt: list[str] = []  # tools with side effects, its delegates' too, whose end it never heard
        self._ended: dict[str, tuple[str, bool]] = {}  # by call id

    async def watch(
        self, call: messages.ToolCallPart, run: Callable[[], Awaitable[T]], *, harmless: bool
    ) -> T:
        """Runs a call and notes its end. Pydantic AI records none until all of a turn's calls have ended."""
        begun: list[str] = []
        around = (*_begun.get(), begun)
        for tools in () if harmless else around:
            tools.append(call.tool_name)
        token = _begun.set(around)
        try:
            result = await run()
        except asyncio.CancelledError:
            self.in_doubt += begun
            raise
        except Exception as error:
            self._ended[call.tool_call_id] = describe(error), False
            raise
        finally:
            _begun.reset(token)
        self._ended[call.tool_call_id] = as_text(result), True
        return result

    def enter(self, parts: Sequence[object]) -> None:
        """Logs a turn's calls in the order of asking, which unlike that of finishing survives a replay."""
        ended, self._ended = self._ended, {}
        for part in parts:
            if isinstance(part, messages.ToolReturnPart | messages.RetryPromptPart):
                worked = isinstance(part, messages.ToolReturnPart) and part.outcome == "success"
                ended[part.tool_call_id] = as_text(part.content), worked
        for call in (part for part in parts if isinstance(part, messages.ToolCallPart)):
            arguments = " ".join(as_text(call.args).splitlines())
            self.done.append(
                LoggedCall(call.tool_name, arguments, *ended.get(call.tool_call_id, (_CUT_OFF, False)))
            )
