"""Validates a tool's arguments once, before the decision, and has CrewAI use that outcome.

CrewAI validates inside the very method that runs the tool. A second validation there would run the app's
validators twice, and could give the tool other arguments than the policy saw.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self

from crewai.tools.base_tool import BaseTool
from crewai.tools.structured_tool import CrewStructuredTool

from mawl import gate
from mawl.patching import Patcher, Proceed

_latest: ContextVar[Validation | None] = ContextVar("mawl.crewai.validation", default=None)


class Validation:
    """A context manager around one call. Invalid arguments are decided as written, and then raise."""

    def __init__(self, tool: Any, written: Any, validate: Callable[[Any], Any] | None) -> None:
        self._tool, self._written = tool, written
        self._call: gate.ToolCall | None = None
        self._error: ValueError | None = None
        try:
            self.arguments = validate(written) if validate else written
        except ValueError as error:
            self._error = error
            # Early releases add the ids of the agent and the task, which would make equal calls look unequal.
            items = written.items() if isinstance(written, dict) else ()
            self.arguments = {key: value for key, value in items if key != "security_context"}

    def __enter__(self) -> Self:
        self._token = _latest.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _latest.reset(self._token)
        self._error = None  # its traceback leads back here

    def written(self, call: gate.ToolCall) -> Any:
        """What to give CrewAI, once the call has been allowed."""
        self._call, self._written = call, call.reveal(self._written)
        return self._written

    def outcome(self, proceed: Proceed, tool: Any, given: Any) -> Any:
        call = self._call
        if call is None or tool is not self._tool or not _identical(given, self._written):
            return proceed()
        self._call = None
        if self._error:
            raise self._error
        return call.reveal(self.arguments)


def _identical(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(one[key] is other[key] for key in one)
    return one is other


def _parse_args(proceed: Proceed, self: Any, raw_args: Any) -> Any:
    latest = _latest.get()
    return latest.outcome(proceed, self, raw_args) if latest else proceed()


def _validate_kwargs(proceed: Proceed, self: Any, kwargs: Any) -> Any:
    return _parse_args(proceed, self, kwargs)


def install(patch: Patcher) -> None:
    patch.intercept_overrides(CrewStructuredTool, "_parse_args", _parse_args)
    if patch.since("1.10"):
        patch.intercept_overrides(BaseTool, "_validate_kwargs", _validate_kwargs)
