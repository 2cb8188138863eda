"""Runs ACCORD and CONCORD among a workflow's agents."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from mawl.workflows.protocols import merging
from mawl.workflows.protocols.accord import Accord, Contract
from mawl.workflows.protocols.concord import Concord, Decision
from mawl.workflows.protocols.members import Member, Question
from mawl.workflows.protocols.settings import ProtocolSettings

Ask = Callable[[str, str], Awaitable[str]]  # runs an agent once on a text


class Team:
    """One run's protocols, and what they have settled. The first of the `agents` is the lead."""

    def __init__(
        self, settings: ProtocolSettings, agents: Sequence[str], ask: Ask, folder: Path = Path()
    ) -> None:
        self._settings, self._agents, self._ask, self._folder = settings, agents, ask, folder
        self._members: dict[str, Member] = {
            name: functools.partial(self._put, name) for name in settings.members_among(agents)
        }
        self._task = ""
        self._contract: Contract | None = None
        self._decision: Decision | None = None

    async def start(self, task: str) -> None:
        """Call it before the first step, so that nothing is done before it is agreed."""
        self._task, settings = task, self._settings
        if settings.accord:
            accord = Accord(
                terms=settings.terms,
                action=settings.action,
                frame_rounds=settings.frame_rounds,
                similarity=merging.similarity(settings.similarity, self._folder),
            )
            contract = await accord.agree(task, self._members)
            self._contract = contract if contract.locked else None
        if settings.concord == "always":
            self._decision = await self._decide(task)

    def tools(self, agent: str) -> list[Callable[..., Awaitable[object]]]:
        async def concord(question: str) -> str:
            """Have your specialists agree on one decision. Use it when they disagree, or much is at stake.

            Args:
                question: What is to be decided, with all that you have learned so far.
            """
            return str(await self._decide(f"{self._task}\n\n{agent} asks the team to decide: {question}"))

        return [concord] if self._settings.may_request(agent, self._agents) else []

    def notes(self) -> str:
        """What goes with every task: the contract, and the decision that was made before the first step."""
        return "\n\n".join(str(note) for note in (self._contract, self._decision) if note)

    async def _decide(self, task: str) -> Decision:
        rules = self._settings.model_dump(include=set(Concord.__dataclass_fields__))
        return await Concord(**rules).decide(task, self._members)

    async def _put(self, agent: str, question: Question[Any]) -> str:
        contract = f"{self._contract}\n\n" if self._contract else ""
        return await self._ask(agent, contract + question.prompt())
