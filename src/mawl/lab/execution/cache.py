"""The cache of finished runs, keyed by their inputs and dependencies.

runs/INPUTS/READS.jsonl    a run's spans
runs/INPUTS/READS/         the files that it wrote, if any
runs/INPUTS/READS.json     its outcome, written last, so that a run is either whole or absent

INPUTS is a digest of what is known before a run, and READS of the files and libraries that it then used.
"""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from mawl.errors import MawlError
from mawl.lab.dependencies import Versions, digest
from mawl.lab.jobs import RunOutcome, RunRequest

FORMAT_VERSION = 1  # part of every key


class CachedRun(NamedTuple):
    outcome: RunOutcome
    trace: Path


class Cache:
    def __init__(self, output: Path, lab: Path) -> None:
        self._root, self._lab = output / "runs", lab
        self._setting = [FORMAT_VERSION, platform.python_version()]
        self.versions = Versions()
        self._digests: dict[tuple[object, ...], str | None] = {}

    def key(self, request: RunRequest) -> str:
        return _digest([self._setting, os.path.relpath(request.cwd, self._lab), request.inputs])

    def find(self, request: RunRequest) -> CachedRun | None:
        return next((kept for kept in self._all(request) if not self._why_not(request, kept)), None)

    def why_missing(self, request: RunRequest) -> str | None:
        """What has changed since these inputs were last run, if they ever were."""
        return next((self._why_not(request, kept) for kept in self._all(request)), None)

    def keep(
        self, request: RunRequest, outcome: RunOutcome, trace: bytes, files: dict[bytes, bytes]
    ) -> CachedRun:
        name = self._root / self.key(request) / _digest([outcome.reads, outcome.libraries])[:12]
        with suppress(FileNotFoundError):  # an earlier run's outcome must not describe this trace
            name.with_suffix(".json").unlink()
        shutil.rmtree(name, ignore_errors=True)
        for file, content in files.items():
            write(name / os.fsdecode(file), content)
        write(name.with_suffix(".jsonl"), trace)
        write(name.with_suffix(".json"), msgspec.json.encode(outcome))
        return CachedRun(outcome, name.with_suffix(".jsonl"))

    def changed_file(self, request: RunRequest, outcome: RunOutcome) -> str | None:
        """The name of a file that the run read and that has changed since, if there is one."""
        now = ((name, self._digest_of(Path(request.cwd, name))) for name in outcome.reads)
        return next((name for name, found in now if found != outcome.reads[name]), None)

    def _all(self, request: RunRequest) -> Iterator[CachedRun]:
        for path in sorted(
            (self._root / self.key(request)).glob("*.json"), key=os.path.getmtime, reverse=True
        ):
            with suppress(OSError, ValueError, msgspec.DecodeError):  # damaged, so it is run again
                if (trace := path.with_suffix(".jsonl")).is_file():
                    yield CachedRun(msgspec.json.decode(path.read_bytes(), type=RunOutcome), trace)

    def _why_not(self, request: RunRequest, kept: CachedRun) -> str | None:
        outcome = kept.outcome
        if name := self.changed_file(request, outcome):
            return f"{name} has changed"
        for module, version in outcome.libraries.items():
            if self.versions[module] != version:
                return f"the version of {module} has changed"
        if outcome.exceeded == "time":
            return "the timeout has changed" if request.timeout != outcome.timeout else None
        if outcome.failure and not kept.trace.stat().st_size:
            return "it failed before its first call"  # a missing key or module, say: cheap to try again
        return "the timeout is shorter" if request.timeout < min(outcome.seconds, outcome.timeout) else None

    def _digest_of(self, path: Path) -> str | None:
        try:
            status = path.stat()
        except OSError:
            return None
        seen = (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if seen not in self._digests:
            self._digests[seen] = digest(str(path))
        return self._digests[seen]


def write(path: Path, content: bytes) -> None:
    """Writes a file atomically."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise MawlError(f"cannot write {path}: {error.strerror}") from None


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:32]
