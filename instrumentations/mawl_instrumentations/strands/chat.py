"""Gives an agent, a swarm or a graph its recorded turns, with sessions in a temporary folder."""

from __future__ import annotations

import tempfile
from functools import cache
from typing import Any

from mawl import adapters
from mawl.adapters import Stores, Turn, is_a
from mawl.gate import field

_MANAGER = "strands.session.session_manager:SessionManager"
_IN_REPOSITORY = "strands.session.repository_session_manager:RepositorySessionManager"
_REPOSITORY = "strands.session.session_repository:SessionRepository"
_STORAGES = "local_file_storage:LocalFileStorage", "s3_storage:S3Storage"


class Chat(adapters.Chat):
    kinds = "strands.agent.agent:Agent", "strands.multiagent.base:MultiAgentBase"
    unrecorded = "an `invocation_state`"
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
        if self._waiting and turn.answers_a_pause:
            # The answer is not recorded. A tool that asked for it is served, and does not read it.
            answer = "yes" if turn.calls_before_prompt else "no"
            given = [{"interruptResponse": {"interruptId": i.id, "response": answer}} for i in self._waiting]
        else:
            given = turn.text
            if not turn.continues and hasattr(self.agent, "messages"):
                self.agent.messages.clear()
        self._waiting = (await self.agent.invoke_async(given)).interrupts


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
