"""The local store: a folder of OTLP JSON Lines files, each written by one process.

.mawl/version                      the format version
.mawl/traces/NAME.jsonl            a segment
.mawl/traces/NAME.unsent.jsonl     a segment that an endpoint has yet to receive
.mawl/traces/NAME.received.jsonl   a segment that `mawl serve` wrote
.mawl/traces/NAME.command.json     the command that `mawl run` ran to make the segment
.mawl/traces/max_bytes             the size to prune to, if `mawl serve` was ever given one
.mawl/traces/index                 where each trace is in the segments; readers make it, and can make it again
.mawl/serve/                       the index of `mawl serve`, which it can make again from the segments
"""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import ClassVar, NamedTuple, Protocol
from weakref import WeakSet

from mawl._internal import diagnostics
from mawl.errors import MawlError

_ENCODING = codecs.lookup("utf-8-sig").name  # imported now, and not by a thread that a fork may cut short
FORMAT_VERSION = 1
MAX_AGE_DAYS = 30
MAX_BYTES = 512 * 2**20
SEGMENT_BYTES = 32 * 2**20
FOLDERS_WITHOUT_RUNS = {"judge", "labs", "serve", "state"}

_SEGMENT = ".jsonl"
_UNSENT = ".unsent.jsonl"
_RECEIVED = ".received.jsonl"
_COMMAND = ".command.json"
_STEM = r"\d{8}T\d{6}-\d{9}-[0-9a-f]{8}"
_SEGMENT_NAME = re.compile(rf"{_STEM}(\.unsent|\.received)?\.jsonl")
_NOTE_NAME = re.compile(rf"{_STEM}\.(command\.json|.*\.tmp)")


class Command(NamedTuple):
    argv: tuple[str, ...]
    cwd: str


class Writer(Protocol):
    def catch_up(self, timeout: float) -> bool: ...


writers: WeakSet[Writer] = WeakSet()  # those of this process that may have spans waiting for a file


def wait_for_writers() -> None:
    """Let this process's ended spans reach their files, before it reads them."""
    for writer in list(writers):
        writer.catch_up(1.5)


class TraceStore:
    """Nothing is created on disk until there is a span to keep."""

    command: ClassVar[Command | None] = None  # what this process was launched to run

    def __init__(self, root: str | os.PathLike[str], *, max_bytes: int | None = None) -> None:
        self.root = Path(root).expanduser().absolute()  # the app may change folder later
        self._given_bytes = max_bytes
        self._traces = self.root / "traces"

    @classmethod
    def default(cls) -> TraceStore:
        return cls(os.environ.get("MAWL_STORE") or ".mawl")

    @property
    def max_bytes(self) -> int:
        """A size that was given once holds for every process that writes here."""
        with suppress(OSError, ValueError):
            return self._given_bytes or int((self._traces / "max_bytes").read_bytes())
        return MAX_BYTES

    def segments(self) -> list[Path]:
        """Every file of spans, oldest first."""
        self._check_version()
        try:
            return sorted(path for path in self._traces.iterdir() if path.suffix == _SEGMENT)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise MawlError(f"cannot read the store {self.root}: {error.strerror}") from error

    def segment(self, name: str) -> Path:
        return self._traces / name

    def sizes(self) -> dict[Path, int]:
        return {segment: stat.st_size for segment, stat in self.stats()}

    def read_index(self) -> bytes:
        with suppress(OSError):
            return (self._traces / "index").read_bytes()
        return b""

    def write_index(self, index: bytes) -> None:
        with suppress(OSError):  # a store that is full or read-only is only slower to read
            _write(self._traces / "index", index)

    def unsent(self) -> list[Path]:
        return [path for path in self.segments() if is_unsent(path)]

    def mark_sent(self, segment: Path) -> None:
        with suppress(FileNotFoundError):  # pruned meanwhile, or sent by another process
            segment.replace(_sibling(segment, _SEGMENT))

    def mark_partly_sent(self, segment: Path, sent: bytes, left: bytes) -> None:
        _write(self.new_segment(), sent)
        _write(segment, left)

    @classmethod
    def note_command(cls, argv: Sequence[str], cwd: str | os.PathLike[str] | None = None) -> None:
        """Keep this command beside every segment that this process goes on to write."""
        cls.command = Command(tuple(argv), os.fspath(Path.cwd() if cwd is None else cwd))

    def command_of(self, segment: Path) -> Command | None:
        """The command that made a segment, if `mawl run` made it."""
        path = _sibling(segment, _COMMAND)
        try:
            noted = json.loads(path.read_bytes())
            return Command(tuple(noted["argv"]), noted["cwd"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise MawlError(f"{path} does not hold a recorded command") from error

    def new_segment(self) -> Path:
        """Make room for a segment, and name it. The caller creates the file."""
        self._create()
        self.prune(room=SEGMENT_BYTES)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        segment = self._traces / f"{moment}-{nanoseconds:09}-{os.urandom(4).hex()}{_SEGMENT}"
        if self.command:
            with suppress(OSError):  # on a full disk, spans may fit again a moment later
                _write(_sibling(segment, _COMMAND), json.dumps(self.command._asdict()).encode())
        return segment

    def new_received_segment(self) -> Path:
        return _sibling(self.new_segment(), _RECEIVED)

    def folder(self, name: str) -> Path:
        """A folder for something other than spans, which is private and ignores itself in git."""
        self._create()
        folder = self.root / name
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (folder / ".gitignore").exists():
            _write(folder / ".gitignore", b"*\n")
        return folder

    def keep_unsent(self, lines: bytes) -> Path:
        """Keep spans for `mawl export`, which never sees the file until it is whole."""
        segment = _sibling(self.new_segment(), _UNSENT)
        _write(segment, lines)
        return segment

    def prune(self, room: int = 0) -> None:
        """Delete the segments written longest ago, until the rest are within both limits."""
        oldest_kept = time.time() - MAX_AGE_DAYS * 86400
        total, max_bytes = room, self.max_bytes
        for segment, stat in sorted(self.stats(), key=lambda pair: pair[1].st_mtime, reverse=True):
            total += stat.st_size
            if total > max_bytes or stat.st_mtime < oldest_kept:
                self._delete(segment)

    def stats(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for segment in self.segments():
            with suppress(FileNotFoundError):  # another process is pruning
                found.append((segment, segment.stat()))
        return found

    def _delete(self, segment: Path) -> None:
        with suppress(FileNotFoundError):
            unsent = segment.read_bytes().count(b"\n") if is_unsent(segment) else 0
            segment.unlink()
            if unsent:
                diagnostics.logger().warning(
                    "mawl's store is at its limit, and dropped spans that were never delivered", spans=unsent
                )
            _sibling(segment, _COMMAND).unlink()

    def _create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._check_version()
        self._traces.mkdir(mode=0o700, exist_ok=True)
        # MAWL_STORE may name a folder that holds other things, so only mawl's own are ignored.
        ignored = b"/.gitignore\n/traces/\n/version\n"
        for name, content in (".gitignore", ignored), ("version", b"%d\n" % FORMAT_VERSION):
            if not (self.root / name).exists():
                _write(self.root / name, content)
        if self._given_bytes:
            _write(self._traces / "max_bytes", b"%d\n" % self._given_bytes)

    def _check_version(self) -> None:
        try:
            version = (self.root / "version").read_text(_ENCODING, "replace").strip()
        except FileNotFoundError:
            return
        except OSError as error:
            raise MawlError(f"cannot read the store {self.root}: {error.strerror}") from error
        if version != str(FORMAT_VERSION):
            raise MawlError(
                f"the store {self.root} has format {version[:20]!r}, and this mawl knows format "
                f"{FORMAT_VERSION}: upgrade mawl, or point MAWL_STORE at another folder"
            )


def is_unsent(segment: Path) -> bool:
    return segment.name.endswith(_UNSENT)


def is_received(segment: Path) -> bool:
    return segment.name.endswith(_RECEIVED)


def is_segment(path: PurePath) -> bool:
    return path.parent.name == "traces" and _SEGMENT_NAME.fullmatch(path.name) is not None


def is_note(path: PurePath) -> bool:
    """Whether a file is one that a store keeps beside its segments, or has yet to finish writing."""
    return _NOTE_NAME.fullmatch(path.name) is not None


def open_segment(segment: Path) -> io.FileIO:
    """A segment may be marked as sent, and so renamed, between being listed and being read."""
    try:
        return io.FileIO(segment)
    except FileNotFoundError:
        return io.FileIO(_sibling(segment, _SEGMENT))


def _sibling(segment: Path, suffix: str) -> Path:
    return segment.with_name(segment.name.partition(".")[0] + suffix)


def _write(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read, and that appears whole or not at all."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
