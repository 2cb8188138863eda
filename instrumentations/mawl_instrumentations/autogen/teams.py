"""Teams. Members speak in tasks of the runtime's, so what ties their turns together is kept here."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

from autogen_core import MessageHandlerContext

from mawl import gate
from mawl.gate import Last, PolicyDenied, Position, Task
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.autogen import histories

_chats: dict[str, Chat] = {}  # by the id of the team that is running
# How control came to each member. A Swarm's next run goes on with whoever had it last.
_routes: WeakKeyDictionary[Any, dict[str, tuple[str, ...]]] = WeakKeyDictionary()


class Chat:
    """One run of a team."""

    def __init__(self, team: Any) -> None:
        self.team = team
        self.position = Position()
        self.denied: PolicyDenied | None = None
        self._routes = _routes.setdefault(team, {})
        self._handed: dict[str, Task] = {}

    def hand(self, target: str, by: Task) -> None:
        self._handed[target] = by
        self._routes[target] = self.position.route_to(by)

    def handed_by(self, name: str) -> Task | None:
        """A member keeps the authority that it was handed for all its turns, not only the first."""
        if name not in self._handed and name in self._routes:
            self._handed[name] = self.position.retrace(self._routes[name])
        return self._handed.get(name)

    def place(self) -> gate.Passage:
        """A runtime that the app started itself knows nothing of where the team was called."""
        return gate.Passage() if self.position.is_current else self.position


def _running() -> Chat | None:
    try:
        return _chats.get(MessageHandlerContext.agent_id().key)
    except RuntimeError:  # outside any runtime
        return None


def chat_of(speaker: Any) -> Chat | None:
    chat = _running()
    return chat if chat and any(speaker is member for member in chat.team._participants) else None


async def _chat(team: Any, source: Any) -> AsyncIterator[Any]:
    chat = Chat(team)
    _chats.setdefault(team._team_id, chat)  # if it is running already, AutoGen is about to say so
    try:
        async with aclosing(source):
            async for item in source:
                yield item
    except RuntimeError:
        if chat.denied:
            raise chat.denied from None
        raise
    finally:
        chat.denied = None  # its traceback holds this frame, and so the chat
        if _chats.get(team._team_id) is chat:
            del _chats[team._team_id]


def said_by_user(messages: Any) -> str:
    """Only a message's `source` tells a person's from an agent's."""
    said = (m for m in gate.listed(messages) if str(gate.field(m, "source")).lower() in ("user", "human"))
    contents = (gate.field(message, "content") for message in said)
    return "\n".join(part for it in contents for part in gate.listed(it) or [it] if isinstance(part, str))


def _run_stream(proceed: Proceed, self: Any, task: Any) -> Any:
    source, around = proceed(), chat_of(self)
    place = around.place() if around else gate.Passage()
    call = gate.WorkflowCall(getattr(self, "name", type(self).__name__))  # teams have names from 0.7
    call.conversation = histories.conversation(self, resumed=task is None)
    call.human = task if isinstance(task, str) else said_by_user(gate.listed(task) or [task])
    return gate.astream(call, lambda: _chat(self, source), Last(), at=place)


def _serialise(proceed: Proceed, exc: BaseException) -> Any:
    """An error leaves a team as text in a RuntimeError. A refusal is to leave it as itself."""
    if isinstance(exc, PolicyDenied) and (chat := _running()):
        chat.denied = exc
    return proceed()


async def _reset(proceed: Proceed, self: Any) -> None:
    await histories.reset(proceed, self)
    _routes.pop(self, None)


def install(patch: Patcher) -> None:
    teams = "autogen_agentchat.teams"
    patch.intercept(f"{teams}:BaseGroupChat.run_stream", _run_stream)
    patch.intercept(f"{teams}:BaseGroupChat.reset", _reset)
    patch.intercept(f"{teams}:BaseGroupChat.save_state", histories.save)
    patch.intercept(f"{teams}:BaseGroupChat.load_state", histories.load)
    patch.intercept(f"{teams}._group_chat._events:SerializableException.from_exception", _serialise)
