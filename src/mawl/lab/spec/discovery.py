"""Finding labs and reading their results. Nothing here runs a lab's code or needs the `lab` extra."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from mawl._internal import documents
from mawl.errors import MawlError
from mawl.lab.results import FILE, SCHEMA, Results
from mawl.lab.spec.schema import Experiment
from mawl.store import TraceStore

EXPERIMENT = "experiment.yaml"
_DEPTH = 4  # folders below a workspace in which labs are looked for
_PASSED_OVER = frozenset({"node_modules", "site-packages", "__pycache__"})


@dataclass(frozen=True)
class Found:
    name: str
    description: str
    folder: Path
    output: Path
    results: Results | None  # None if it has not been run, or if there is a problem
    problem: str | None = None


class _Versioned(msgspec.Struct):
    schema: int


def default_output(folder: Path) -> Path:
    return folder / ".mawl" / "lab"


def default_name(folder: Path) -> str:
    return folder.name.removesuffix(".lab")


def read_results(output: Path) -> Results:
    path = output / FILE
    try:
        data = path.read_bytes()
        if (schema := msgspec.json.decode(data, type=_Versioned).schema) > SCHEMA:
            raise MawlError(f"{path} has results of version {schema}; upgrade mawl to read them")
        return msgspec.json.decode(data, type=Results)
    except OSError as error:
        raise MawlError(f"{path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise MawlError(f"{path} does not hold a lab's results ({error}); run the lab again") from None


def find_labs(folders: Iterable[str | os.PathLike[str]] = ()) -> list[Found]:
    """The labs in these folders and on MAWL_LAB_PATH, and the results that `--output-dir` put there."""
    searched = [*folders, *filter(None, os.environ.get("MAWL_LAB_PATH", "").split(os.pathsep))]
    places = {place for root in searched for place in _places(Path(root).expanduser().resolve(), _DEPTH)}
    return sorted(filter(None, map(_found, places)), key=lambda lab: (lab.name, lab.output))


def output_of(given: str) -> Path:
    """Where the results are of `last`, a lab's folder or file, an output folder, or a lab's name."""
    if given == "last":
        try:
            return Path(os.fsdecode(_last().read_bytes()))
        except OSError:
            raise MawlError("no lab has been run from this folder; name the lab's folder") from None
    path = Path(given).expanduser()
    if not path.exists():
        named = [lab.output for lab in find_labs(["."]) if lab.name == given]
        if len(named) != 1:
            raise MawlError(f"{given}: {'several labs have this name' if named else 'no such lab'}")
        path = named[0]
    folder = path.parent if path.is_file() else path
    for output in (folder, default_output(folder)):
        if (output / FILE).exists():
            return output
    raise MawlError(f"{given} has no results yet; `mawl lab run` makes them")


def note_last(output: Path) -> None:
    with suppress(OSError):  # a read-only working folder costs only the shorthand
        make_ignored(_last().parent)
        _last().write_bytes(os.fsencode(output))


def make_ignored(folder: Path) -> None:
    """Make a folder that git passes over. One that is already in use keeps its own rules."""
    folder.mkdir(parents=True, exist_ok=True)
    if not any(folder.iterdir()):
        (folder / ".gitignore").write_text("*\n")


def _last() -> Path:
    return TraceStore.default().root / "labs" / "last"


def _places(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        if (folder / EXPERIMENT).is_file() or (folder / FILE).is_file():
            yield folder
        for child in folder.iterdir() if depth else ():
            if child.is_dir() and not child.name.startswith(".") and child.name not in _PASSED_OVER:
                yield from _places(child.resolve(), depth - 1)


def _found(folder: Path) -> Found | None:
    if not (folder / EXPERIMENT).is_file():
        with suppress(MawlError):  # other programs write a results.json too
            moved = read_results(folder)
            return Found(moved.name, moved.description, Path(moved.experiment).parent, folder, moved)
        return None
    name, output = default_name(folder), default_output(folder)
    try:
        results = read_results(output) if (output / FILE).exists() else None
        heading = results or documents.load(folder / EXPERIMENT, Experiment)
    except MawlError as error:
        return Found(name, "", folder, output, None, str(error))
    return Found(heading.name or name, heading.description, folder, output, results)
