"""A worker's copy of the system's folder, in which each of its runs starts afresh.

The copy of /home/ann/desk is ROOT/home/ann/desk. The folders above it hold a link to each of the real ones'
entries, so that a path such as ../library still leads where it did.
"""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

MOST_COPIED = 512 * 2**20  # bytes; past it, the largest files are linked
MOST_KEPT = 64 * 2**20  # bytes of the files that one run writes
PREFIX = "mawl-lab-"
_LINKED = frozenset({".git", ".mawl", "node_modules", "__pycache__"})


class _Entry(NamedTuple):
    kind: Literal["folder", "file", "link"]
    version: object = None  # equal for as long as the entry is unchanged
    size: int = 0


class WorkingFolder:
    """Paths are the real ones, and `root` in front of one makes it its copy's."""

    def __init__(self, real: str, linked: Collection[str]) -> None:
        self.root = os.path.realpath(tempfile.mkdtemp(prefix=PREFIX))
        self._real, self._linked = real, frozenset(linked)
        self._above = {str(folder) for folder in Path(real).parents}
        self._way = {real, *self._above} - {os.sep}
        self._made: dict[str, tuple[_Entry, _Entry]] = {}  # each as it really was, and as it was copied

    def enter(self) -> None:
        """Brings the copy up to date and moves into it. Only what differs is copied again."""
        wanted, present = dict(self._listing("")), dict(self._listing(self.root))
        room = MOST_COPIED
        for size, path in sorted((entry.size, path) for path, entry in wanted.items() if entry.size):
            if (room := room - size) < 0:
                wanted[path] = _Entry("link", path)
        for path, entry in present.items():
            if self._made.get(path) != (wanted.get(path), entry):
                _remove(Path(self.root + path))
                self._made.pop(path, None)
        for path, entry in wanted.items():
            if not (path in present and path in self._made):
                with suppress(FileNotFoundError):  # it has just gone
                    self._made[path] = entry, self._copy(path, entry)
        os.chdir(self.root + self._real)
        os.environ["PWD"] = self.root + self._real

    def collect(self) -> dict[bytes, bytes] | None:
        """The files that a run has made or changed in its folder, by name. None if they are too large."""
        written = []
        for path, entry in list(self._listing(self.root)):
            if path in self._made and self._made[path][1] == entry:
                continue
            if str(Path(path).parent) in self._above and path != self._real:
                _move_out(Path(self.root + path), Path(path), is_new=path not in self._made)
            elif entry.kind == "file" and Path(path).is_relative_to(self._real):
                written.append(Path(self.root + path))
        if sum(file.stat().st_size for file in written) > MOST_KEPT:
            return None
        folder = self.root + self._real
        readable = (file for file in written if os.access(file, os.R_OK) and "__pycache__" not in file.parts)
        return {os.fsencode(file.relative_to(folder)): file.read_bytes() for file in readable}

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def _listing(self, root: str, folder: str = os.sep) -> Iterator[tuple[str, _Entry]]:
        """The entries under `root`, each folder before its own. With no root, those that a copy needs."""
        way = (
            [path for path in self._way if str(Path(path).parent) == folder] if folder in self._above else []
        )
        paths = dict.fromkeys(way)  # even through a folder that cannot be listed
        with suppress(OSError):
            paths |= dict.fromkeys(entry.path[len(root) :] for entry in os.scandir(root + folder))
        for path in paths:
            with suppress(FileNotFoundError):
                entry = _described(root + path) if root else self._wanted(path, folder, path in way)
                yield path, entry
                if entry.kind == "folder":
                    yield from self._listing(root, path)

    def _wanted(self, path: str, folder: str, is_on_the_way: bool) -> _Entry:
        if is_on_the_way:
            return _Entry("folder")
        if folder in self._above:
            return _Entry("link", path)
        entry = _described(path)
        return _Entry("link", path) if entry.kind == "folder" and self._is_tooling(Path(path)) else entry

    def _is_tooling(self, folder: Path) -> bool:
        is_environment = any(os.access(folder / name, os.F_OK) for name in ("pyvenv.cfg", "conda-meta"))
        is_ours = folder.name.startswith(PREFIX) or str(folder) in self._linked
        return is_environment or is_ours or folder.name in _LINKED

    def _copy(self, path: str, entry: _Entry) -> _Entry:
        copy = Path(self.root + path)
        if entry.kind == "folder":
            copy.mkdir()
        elif entry.kind == "link":
            copy.symlink_to(str(entry.version))
        elif os.access(path, os.R_OK):
            shutil.copy2(path, copy)
        else:
            copy.symlink_to(path)
        return _described(str(copy))


def _described(path: str) -> _Entry:
    status = os.lstat(path)
    if stat.S_ISDIR(status.st_mode):
        return _Entry("folder")
    if stat.S_ISREG(status.st_mode):
        return _Entry("file", (status.st_ino, status.st_mtime_ns, status.st_ctime_ns), status.st_size)
    # A socket or a pipe cannot be copied.
    return _Entry("link", os.readlink(path) if stat.S_ISLNK(status.st_mode) else path)  # noqa: PTH115


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path)


def _move_out(made: Path, real: Path, *, is_new: bool) -> None:
    """Only its own folder is a run's alone, so what it has made above that goes to the real place."""
    with suppress(OSError):
        if made.is_symlink():
            real.symlink_to(made.readlink())
        elif made.is_dir():
            shutil.copytree(made, real, symlinks=True, dirs_exist_ok=True)
        elif made.is_file():
            # If another worker's run has made a new one too, it is most likely a log of both.
            with made.open("rb") as source, real.open("ab" if is_new else "wb") as target:
                shutil.copyfileobj(source, target)
