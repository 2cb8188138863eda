"""Notices that a policy's file has changed."""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from mawl._internal import diagnostics, documents
from mawl.errors import PolicyError
from mawl.policy.loading import load
from mawl.policy.schema import Policy

POLL_SECONDS = 0.5
_SETTLE_SECONDS = 0.4  # the first half of a file that is being written may load, without its last rules


class PolicyFile(NamedTuple):
    path: Path  # with its links unresolved, since a deploy may point them elsewhere
    text: str

    @classmethod
    def read(cls, path: Path) -> PolicyFile:
        return cls(path, documents.read_text(path, error=PolicyError))


class Watcher:
    def __init__(self) -> None:
        self._rejected: dict[Path, object] = {}  # what was last wrong with each file, to be logged once

    def changed(self, loaded: PolicyFile) -> tuple[Policy, PolicyFile] | None:
        """The file's new policy, if it has one that loads."""
        path, file = loaded.path, None
        try:
            if (file := PolicyFile.read(path)) == loaded:
                self._rejected.pop(path, None)
            elif file != self._rejected.get(path):
                time.sleep(_SETTLE_SECONDS)
                policy = load(path) if PolicyFile.read(path) == file else None
                if policy and PolicyFile.read(path) == file:
                    return policy, file
        except PolicyError as error:
            self.reject(file or PolicyFile(path, ""), error)
        return None

    def reject(self, file: PolicyFile, error: Exception) -> None:
        if self._rejected.get(file.path) != file:
            self._rejected[file.path] = file
            diagnostics.logger().error("mawl keeps the policy that it had", cause=str(error))
