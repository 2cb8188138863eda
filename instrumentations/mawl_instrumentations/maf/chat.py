"""Gives an agent or a workflow its recorded turns, with histories and checkpoints in memory."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn, is_a
from mawl.patching import Proceed

_WORKFLOW = "agent_framework:Workflow"
_SESSIONS, _CHECKPOINTS = "agent_framework._sessions", "agent_framework._workflows._checkpoint"
_KEEP_NOTHING = ("ContextProvider", "HistoryProvider", "CompactionProvider")  # in their `after_run`


class Chat(adapters.Chat):
    kinds = "agent_framework:BaseAgent", _WORKFLOW
    unrecorded = "a run's options or a session's state"
    _session: Any = None
    _waiting: Any = ()

    @staticmethod
    def isolate(stores: Stores) -> None:
        def run(proceed: Proceed, self: Any, checkpoint_storage: Any) -> Any:
            storage = checkpoint_storage or self._runner.context._checkpoint_storage
            if storage is None or type(storage).__module__ == _CHECKPOINTS:
                return proceed()
            return proceed(checkpoint_storage=_checkpoints())

        stores.redirect(f"{_SESSIONS}:HistoryProvider", _history, ["get_messages", "save_messages"])
        stores.forbid(f"{_SESSIONS}:ContextProvider", "after_run", unless=_keeps_nothing)
        stores.redirect(f"{_CHECKPOINTS}:FileCheckpointStorage", lambda _: _checkpoints())
        stores.intercept("agent_framework._workflows._workflow:Workflow._run_core", run)

    async def say(self, turn: Turn) -> None:
        from agent_framework import Message

        if is_a(self.agent, _WORKFLOW):
            given_back = _responses([event.data for event in self._waiting], turn)
            answers = dict(zip((event.request_id for event in self._waiting), given_back, strict=True))
            given = {"responses": answers} if answers else {"message": turn.text}
            self._waiting = (await self.agent.run(**given)).get_request_info_events()
            return
        is_resume = self._waiting and turn.answers_a_pause
        said = Message("user", _responses(self._waiting, turn)) if is_resume else turn.text
        if self._session is None or not turn.continues:
            self._session = self.agent.create_session()
        self._waiting = (await self.agent.run(said, session=self._session)).user_input_requests


def _responses(requests: Any, turn: Turn) -> list[Any]:
    calls = filter(None, (getattr(asked, "function_call", None) for asked in requests))
    approved = turn.approvals({call.call_id: call.name for call in calls})
    return [_response(asked, approved, turn) for asked in requests]


def _response(asked: Any, approved: dict[str, bool], turn: Turn) -> Any:
    if call := getattr(asked, "function_call", None):
        return asked.to_function_approval_response(approved[call.call_id])
    if type(asked).__name__ != "HandoffAgentUserRequest":
        raise NotRebuilt(f"the response to a {type(asked).__name__}")
    said = next(message["parts"] for message in reversed(turn.prompt) if message["role"] == "user")
    return asked.create_response(said[0]["content"])


class _History:
    def __init__(self) -> None:
        self._messages: dict[object, list[Any]] = defaultdict(list)

    async def get_messages(self, session_id: str | None, **_: Any) -> list[Any]:
        return list(self._messages[session_id])

    async def save_messages(self, session_id: str | None, messages: Any, **_: Any) -> None:
        self._messages[session_id] += messages


_histories: dict[str, _History] = defaultdict(_History)


def _history(provider: Any) -> Any:
    return (
        provider if type(provider).__name__ == "InMemoryHistoryProvider" else _histories[provider.source_id]
    )


def _keeps_nothing(provider: Any) -> bool:
    definer = next(kind for kind in type(provider).__mro__ if "after_run" in vars(kind))
    return definer.__module__.startswith("agent_framework.") and definer.__name__ in _KEEP_NOTHING


@cache
def _checkpoints() -> Any:
    from agent_framework import InMemoryCheckpointStorage

    return InMemoryCheckpointStorage()
