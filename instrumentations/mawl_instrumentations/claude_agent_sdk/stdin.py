"""Keeps Claude Code from working once its input has closed, in the releases that have no `on_failure`.

Hooks are answered over that input, and those releases take an unanswered hook for one with no objection.
The SDK closes it at the first result, though a queued prompt or a background agent may follow, and also when
the app leaves in the middle of a turn.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import anyio

from mawl_instrumentations.claude_agent_sdk.calls import Json
from mawl_instrumentations.claude_agent_sdk.session import Session

_QUIET = 2.0  # seconds without a new turn, after which none is expected
_POLL = 0.02
_TIME_TO_EXIT = 5.0


class Stdin:
    """Takes the place of a transport's `write` and `end_input`, until `release`."""

    def __init__(self, transport: Any, session: Session, process: Any) -> None:
        self._transport, self._session, self._process = transport, session, process
        self._write, self._end_input = transport.write, transport.end_input
        self._in_turn = self._may_resume = self._closed = False
        transport.write, transport.end_input = self._noting_prompts, self._end_when_idle

    @property
    def _is_working(self) -> bool:
        return self._in_turn or self._session.has_agents

    @property
    def works_unhooked(self) -> bool:
        return self._closed and self._in_turn

    @property
    def may_work(self) -> bool:
        """If not, the process will exit by itself once its input closes."""
        return self._is_working or self._may_resume

    def note(self, frame: Json) -> None:
        match frame:
            case {"type": "system", "subtype": "init"}:
                self._in_turn = True
            case {"type": "system", "subtype": "task_notification"}:  # a background task's starts a turn
                self._may_resume |= frame.get("tool_use_id") not in self._session.uses
            case {"type": "result"}:
                self._in_turn = False
                self._may_resume |= self._session.has_agents

    async def stop(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.terminate()
                with anyio.move_on_after(_TIME_TO_EXIT, shield=True) as waiting:
                    await self._process.wait()
                if waiting.cancelled_caught:
                    self._process.kill()

    def release(self) -> None:
        for name, method in (("write", self._write), ("end_input", self._end_input)):
            delattr(self._transport, name)
            if getattr(self._transport, name, None) != method:  # the app had set one on the object
                setattr(self._transport, name, method)

    async def _noting_prompts(self, data: str) -> None:
        if json.loads(data).get("type") == "user":
            self._may_resume |= self._in_turn  # it is queued, and may or may not get a turn of its own
            self._in_turn = True
        await self._write(data)

    async def _end_when_idle(self) -> None:
        quiet = 0.0
        while self._is_working or (self._may_resume and quiet < _QUIET):
            await anyio.sleep(_POLL)
            quiet = 0.0 if self._is_working else quiet + _POLL
        self._may_resume, self._closed = False, True
        await self._end_input()
