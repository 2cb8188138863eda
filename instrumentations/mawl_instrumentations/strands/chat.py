"""Gives an agent, a swarm or a graph its recorded turns, with sessions in a temporary folder."""

from __future__ import annotations

import tempfile
from functools import cache
from typing import Any

from mawl import adapters
from mawl.adapters import NotRebuilt, Stores, Turn, is_a
from mawl.gate import field, listed

_MANAGER = "strands.session.session_manager:SessionManager"
_IN_REPOSITORY = "strands.session.repository_session_manager:RepositorySessionManager"
_REPOSITORY = "strands.session.session_repository:SessionRepository"
_STORAGES = "local_file_storage:LocalFileStorage", "s3_storage:S3Storage"


class Chat(adapters.Chat):
    kinds = "strands.agent.agent:Agent", "strands.multiagent.base:MultiAgentBase"
    passes = "an `invocation_state`"
    _waiting: Any = ()

    @staticmethod
    def isolate(stores: Stores) -> None:
        stores.redirect(_REPOSITORY, _repository)
        for storage in _STORAGES:
            stores.redirect(f"strands.storage.{storage}", _storage, ["write", "read", "delete", "list"])
        stores.forbid(_MANAGER, "register_hooks", unless=_is_redirected)
        stores.forbid("strands.memory.memory_manager:MemoryManager", "init_agent")

    async def say(self, turn: Turn) -> None:
        given: Any
        if turn.passed and "answer" in turn.passed:
            given = turn.passed["answer"]
            answered = {field(block, "interruptResponse", "interruptId") for block in listed(given)}
            if not answered <= {interrupt.id for interrupt in self._waiting or ()}:
                raise NotRebuilt("the interrupt that it answers, which the last turn did not raise")
        elif turn.passed is None and self._waiting and turn.answers_a_pause:
            # A tool that asked is served, and does not read the answer. A hook does.
            answers = {i.id: turn.stand_in(f"the answer to the interrupt {i.name}") for i in self._waiting}
            given = [{"interruptResponse": {"interruptId": i, "response": a}} for i, a in answers.items()]
        else:
            given = turn.text
            if not turn.continues and hasattr(self.agent, "messages"):
                self.agent.messages.clear()
        self._waiting = (await self.agent.invoke_async(given, **turn.options("invocation_state"))).interrupts


def _is_redirected(manager: Any) -> bool:
    if is_a(manager, _IN_REPOSITORY):
        return type(manager).__module__.startswith("strands.") or is_a(manager, _REPOSITORY)
    storage = field(manager, "_storage")
    while (inner := field(storage, "_storage")) is not None:  # a view of it, under a prefix
        storage = inner
    known = (*_STORAGES, "in_memory_storage:InMemoryStorage")
    return any(is_a(storage, f"strands.storage.{kind}") for kind in known)


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mawl-")


def _repository(repository: Any) -> Any:
    return repository if field(repository, "storage_dir") == _folder().name else _files()


@cache
def _files() -> Any:
    from strands.session.file_session_manager import FileSessionManager

    return FileSessionManager("mawl", _folder().name)


@cache
def _memory() -> Any:
    from strands.storage import InMemoryStorage

    return InMemoryStorage()


def _storage(_: Any) -> Any:
    return _memory()
