"""Gives an agent, an app or a runner its recorded turns, with ADK's services in memory."""

from __future__ import annotations

import pkgutil
from functools import cache, partial
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn, is_a
from mawl_instrumentations.conversations import new_id

_SERVICES = {
    "sessions.base_session_service:BaseSessionService": "sessions:InMemorySessionService",
    "artifacts.base_artifact_service:BaseArtifactService": "artifacts:InMemoryArtifactService",
    "memory.base_memory_service:BaseMemoryService": "memory:InMemoryMemoryService",
}
_RUNNER, _APP = "google.adk.runners:Runner", "google.adk.apps.app:App"


class Chat(adapters.Chat):
    kinds = _RUNNER, _APP, "google.adk.agents.base_agent:BaseAgent", "google.adk.workflow:Workflow"
    passes, unrecorded = "a `state_delta`", "the state that a session was created with"

    def __init__(self, agent: Any) -> None:
        from google.adk.runners import InMemoryRunner

        if not is_a(agent, _RUNNER):
            agent = InMemoryRunner(app=agent) if is_a(agent, _APP) else InMemoryRunner(agent)
        self.agent = agent
        self._ids: dict[str, str] = {}
        self._waiting: list[Any] = []  # the function calls that the last turn paused on

    @staticmethod
    def isolate(stores: Stores) -> None:
        for base, in_memory in _SERVICES.items():
            stores.redirect(f"google.adk.{base}", partial(_service, f"google.adk.{in_memory}"))

    async def say(self, turn: Turn) -> None:
        from google.genai import types

        is_resume = self._waiting and turn.answers_a_pause
        parts = [types.Part(function_response=a) for a in self._answers(turn)] if is_resume else turn.text
        if not self._ids or not (turn.session or turn.continues):
            self._ids = {"user_id": turn.scope.get("user", "user"), "session_id": turn.session or new_id()}
            await self.agent.session_service.create_session(app_name=self.agent.app_name, **self._ids)
        self._waiting = []
        given = {"new_message": types.UserContent(parts), **turn.options("state_delta")}
        async for event in self.agent.run_async(**self._ids, **given):
            paused = event.long_running_tool_ids or ()
            self._waiting += [call for call in event.get_function_calls() if call.id in paused]

    def _answers(self, turn: Turn) -> list[Any]:
        asked = {call.id: (call.args or {}).get("originalFunctionCall") for call in self._waiting}
        approved = turn.approvals({call["id"]: call["name"] for call in asked.values() if call})
        said = [
            part["response"] for message in turn.prompt for part in message["parts"] if "response" in part
        ]

        def response(call: Any) -> Any:
            if original := asked[call.id]:
                return {"confirmed": approved[original["id"]]}
            if (found := turn.response_to(call.id)) is not None:
                return found
            if len(asked) > 1 or not said:  # the model is not shown an id that ADK has made up
                raise NotRebuilt(f"the response that the app gave to {call.name}")
            return said[-1]

        return [{"id": call.id, "name": call.name, "response": response(call)} for call in self._waiting]


def _service(in_memory: str, service: Any) -> Any:
    private = _made(in_memory)
    return service if type(service) is type(private) else private


@cache
def _made(kind: str) -> Any:
    return pkgutil.resolve_name(kind)()
