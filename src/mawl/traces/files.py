"""Finds trace files in folders, globs and standard input."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from msgspec.structs import replace

from mawl import store
from mawl.traces import formats, remote
from mawl.traces.documents import Documents
from mawl.traces.source import Source as Source
from mawl.traces.span import TraceError

SUFFIXES = {".json", ".jsonl", ".ndjson", ".otlp", ".pb", ".binpb", ".proto", ".bin", ".gz", ".zst", ".zstd"}

_ROTATED_LOG = re.compile(r"\.(log|txt|out|err)[-.\d]*\.(gz|zstd?)$", re.IGNORECASE)
_NO_TRACE_FILES = f"no trace files in this folder (looked for {' '.join(sorted(SUFFIXES))})"


def find(sources: Sequence[str | Path], cleanup: ExitStack) -> list[Source]:
    """Each file that `sources` stand for, once."""
    found: dict[Path | remote.RemoteFile, Source] = {}
    for given in map(str, sources):
        try:
            for source in _find_remote(given) if remote.is_url(given) else _find(given, cleanup):
                path = source.path.resolve() if isinstance(source.path, Path) else source.path
                found.setdefault(path, replace(source, path=path))  # absolute, for other processes
        except OSError as error:
            raise TraceError(f"{shown(given)}: {error.strerror or error}") from None
    return list(found.values())


def among(path: Path, sources: Sequence[str | Path]) -> bool:
    """Whether `path` holds spans, and is one of the local files that `sources` stand for."""
    if not path.is_file():
        return False
    local = (given.removeprefix("file://") for given in map(str, sources))
    paths = (_path(given) for given in local if not remote.is_url(given))
    found = (file for given in paths for file in _files_in(_matches(given)))
    if not any(file.is_file() and path.samefile(file) for file in found):
        return False
    documents = Documents(Source(str(path), path, path.stat().st_size, named=True), formats.trace_ids)
    return any(trace_ids for _, trace_ids in documents)


def shown(given: str | Path) -> str:
    return remote.shown(str(given)) if remote.is_url(str(given)) else str(given)


def is_rotated_log(source: Source) -> bool:
    """Whether a file was opened only for being compressed, as `app.log.1.gz` is. It need not hold spans."""
    return not source.named and _ROTATED_LOG.search(source.name) is not None


def _find_remote(url: str) -> list[Source]:
    found, named = remote.find(url)
    wanted = [one for one in found if not one.in_folder or _is_trace_file(PurePosixPath(one.file.path))]
    if not wanted:
        raise OSError(_NO_TRACE_FILES if found else "no such file or folder")
    return [Source(one.name, one.file, one.size, named) for one in wanted]


def _find(given: str, cleanup: ExitStack) -> list[Source]:
    path = _path(given)
    if given == "-":
        return [_spool("standard input", sys.stdin.buffer, cleanup)]
    if path.is_file():
        return [Source(given, path, path.stat().st_size, named=True)]
    if path.exists() and not path.is_dir():  # a pipe, such as the shell's <(...)
        return [_spool(given, cleanup.enter_context(path.open("rb")), cleanup)]
    if not (files := _files_in(_matches(path))):
        raise TraceError(f"{given}: {_NO_TRACE_FILES if _matches(path) else 'no such file or folder'}")
    return [Source(str(file), file, _size(file), named=False) for file in files]


def _size(file: Path) -> int:
    with suppress(OSError):  # opening it will say what is wrong
        return file.stat().st_size
    return 0


def _path(given: str) -> Path:
    return Path(given).expanduser() if given.startswith("~/") else Path(given)


def _matches(path: Path) -> list[Path]:
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _files_in(matches: list[Path]) -> list[Path]:
    found = (file for match in matches for file in (sorted(_walk(match)) if match.is_dir() else [match]))
    return [file for file in found if not store.is_note(file)]


def _walk(top: Path) -> Iterator[Path]:
    """Trace files at every depth. A folder that cannot be listed is among them, so that it is reported."""
    closed: list[OSError] = []
    for folder, inner, names in os.walk(top, onerror=closed.append):
        if "version" in names and "traces" in inner:
            inner[:] = set(inner) - store.FOLDERS_WITHOUT_RUNS
        files = filter(_is_trace_file, (Path(folder, name) for name in names))
        yield from (
            file for file in files if file.is_file() or not file.exists()
        )  # as a broken link does not
    yield from (Path(error.filename) for error in closed)


def _is_trace_file(path: PurePath) -> bool:
    hidden = path.name.startswith(".") or store.is_note(path)
    return not hidden and not SUFFIXES.isdisjoint(map(str.lower, path.suffixes))


def _spool(name: str, stream: IO[bytes], cleanup: ExitStack) -> Source:
    """Large inputs are read twice, which a pipe does not allow."""
    import shutil
    import tempfile

    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="mawl-"))) / "input"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return Source(name, path, path.stat().st_size, named=True)
