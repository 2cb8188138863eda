"""Gives a crew, a flow or an agent its recorded turns, with CrewAI's files in a temporary folder."""

from __future__ import annotations

import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn, is_a
from mawl.gate import field
from mawl.patching import Patcher, Proceed

_CREW, _FLOW = "crewai:Crew", "crewai.flow.flow:Flow"
# It is made just before a provider is asked, which may write to a person.
_FEEDBACK = "crewai.flow.async_feedback.types:PendingFeedbackContext.__init__"


class Chat(adapters.Chat):
    kinds = _CREW, _FLOW, "crewai:Agent"
    passes = "an input that was false or empty"

    @classmethod
    def takes(cls, agent: object) -> bool:
        bases = agent.__mro__ if isinstance(agent, type) else ()
        return super().takes(agent) or any(_is_flow_class(base) for base in bases)

    @staticmethod
    def isolate(stores: Stores) -> None:
        def kickoff(proceed: Proceed, self: Any) -> Any:
            holders = [self, *(field(self, "agents") or ())]
            if any(field(holder, name) for holder in holders for name in ("memory", "external_memory")):
                stores.refuse("CrewAI memory")
            if any(field(holder, "checkpoint") for holder in holders):
                stores.refuse("CrewAI checkpoints")
            return proceed()

        os.environ["CREWAI_STORAGE_DIR"] = _folder().name  # where each kickoff writes its tasks' outputs
        stores.redirect("crewai.flow.persistence.base:FlowPersistence", _persistence)
        stores.intercept("crewai.crew:Crew.kickoff", kickoff)
        stores.forbid("crewai.memory.unified_memory:Memory", "remember", "remember_many", "forget", "reset")

    def say(self, turn: Turn) -> object:
        said = turn.said[0] if isinstance(turn.said, list) and turn.said else turn.said
        inputs = (turn.passed or {}).get("input", said if isinstance(said, dict) else None)
        if is_a(self.agent, _CREW):
            return self.agent.kickoff(inputs=inputs)
        if is_a(self.agent, self.kinds[-1]):
            return self.agent.kickoff(turn.text)
        if turn.resumed:
            raise NotRebuilt("the flow that was waiting for feedback")
        flow = self.agent
        if isinstance(flow, type):
            flow = flow()
        elif persistence := field(flow, "persistence") or field(flow, "_persistence"):
            flow = type(flow)(
                persistence=persistence
            )  # one that has run would skip the steps that it has done
        patch = Patcher()
        if _FEEDBACK.partition(":")[0] in sys.modules:
            patch.intercept(_FEEDBACK, _refuse_to_ask)
        try:
            return flow.kickoff(inputs=inputs)
        finally:
            patch.undo()


def _refuse_to_ask(proceed: Proceed, method_name: str) -> None:
    raise NotRebuilt(f"a person's feedback on {method_name}, which a replay does not ask for")


def _is_flow_class(kind: type) -> bool:
    return kind.__name__ == "Flow" and kind.__module__.startswith("crewai.")


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mawl-", ignore_cleanup_errors=True)


def _persistence(persistence: Any) -> Any:
    return persistence if str(field(persistence, "db_path")).startswith(_folder().name) else _sqlite()


@cache
def _sqlite() -> Any:
    from crewai.flow.persistence import SQLiteFlowPersistence

    return SQLiteFlowPersistence(str(Path(_folder().name, "flows.db")))
