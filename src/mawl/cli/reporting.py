"""What the commands that read traces share: options, progress and where their output goes."""

from __future__ import annotations

import atexit
import gc
import io
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from mawl.errors import MawlError

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console

    from mawl.evaluation import Evaluator
    from mawl.evaluation.results import Summary
    from mawl.traces import Run


class TextOrJson(StrEnum):
    text = "text"
    json = "json"


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Spare the garbage collector from going over imported modules, both during the work and at exit."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(5000)  # by then most runs are finished with, so each is looked at once
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
        atexit.register(gc.freeze)


def evaluator_for(
    policy: Path | None, thresholds: list[str] | None, ignore: list[str] | None, **more: Any
) -> Evaluator:
    from mawl.evaluation import Evaluator
    from mawl.evaluation.thresholds import parse_thresholds

    return Evaluator(
        policy=policy, thresholds=parse_thresholds(split(thresholds)), ignore=split(ignore), **more
    )


def split(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold a list with commas."""
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


class Progress:
    """Counts on stderr, once the work has taken long enough for someone to wonder."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._pause = 0.5 if self._live else 10.0
        self._due = time.monotonic() + self._pause
        self._shown = False

    def __call__(self, spans: int) -> None:
        self.say(f"{spans:,} spans read")

    def say(self, state: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._pause
            self._shown = True
            sys.stderr.write(f"\x1b[Kmawl: {state}\r" if self._live else f"mawl: {state}\n")
            sys.stderr.flush()

    def clear(self) -> None:
        if self._shown and self._live:
            sys.stderr.write("\x1b[K")
            sys.stderr.flush()

    def over(self, runs: Iterable[Run]) -> Iterator[Run]:
        """The runs, with the count wiped before whatever is printed after them."""
        try:
            yield from runs
        finally:
            self.clear()


def read_runs(names: Sequence[str], summary: Summary | None = None) -> Iterator[Run]:
    """Each run once. What the input lacks is said on stderr, and goes into `summary`."""
    from mawl.evaluation.evaluator import each_run, open_sources
    from mawl.evaluation.results import Summary

    progress = Progress()
    summary = Summary() if summary is None else summary
    yield from progress.over(each_run(open_sources(dict.fromkeys(names).keys(), progress), summary))
    warn_of(summary)


def narrowed(run: str, only: str | None) -> tuple[str, str | None]:
    """A RUN and a `--run`. If the latter names a conversation, the RUN is where to look for it."""
    if only and only.startswith("conversation:"):
        return only if run == "last" else f"{run}#{only}", None
    return run, only


def only(runs: Iterable[Run], prefix: str | None) -> Iterator[Run]:
    found = False
    for run in runs:
        if prefix is None or run.id.startswith(prefix.lower()):
            found = True
            yield run
    if not found:
        raise MawlError(f"no run's id starts with {prefix}; `mawl runs FILE` lists them")


def warn(problems: Iterable[object], most: int = 10) -> None:
    from mawl.report.phrases import clean

    said = [clean(problem) for problem in problems]
    for problem in said[:most]:
        print(f"mawl: skipped {problem}", file=sys.stderr)
    if len(said) > most:
        print(f"mawl: skipped {len(said) - most:,} more", file=sys.stderr)


def warn_of(summary: Summary) -> None:
    from mawl.report.phrases import clean

    warn(summary.problems)
    if summary.incomplete:
        others = f"; so are {summary.incomplete_runs - 1:,} more" if summary.incomplete_runs > 1 else ""
        print(f"mawl: {clean(summary.incomplete[0])}{others}", file=sys.stderr)


@contextmanager
def writing(path: Path | None) -> Iterator[IO[str]]:
    """Standard output, or a file that is replaced only once there is a whole result to put in it."""
    if path is None or str(path) == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield sys.stdout
        return
    import shutil
    import tempfile

    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as draft:
        yield draft
        draft.seek(0)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("w", encoding="utf-8") as out:
                shutil.copyfileobj(draft, out)
        except OSError as error:
            raise MawlError(f"cannot write {path}: {error.strerror}") from None


def emit(view: Callable[[Console, dict[str, Any]], None], data: dict[str, Any], format: TextOrJson) -> None:
    """Print data as JSON, or for a terminal through `view`."""
    from mawl.report.terminal import console_for

    with writing(None) as out:
        if format is TextOrJson.json:
            print(json.dumps({"schema": 1, **data}, indent=2, default=str), file=out)
        else:
            view(console_for(out), data)


def print_schema(model: type[BaseModel]) -> None:
    from mawl._internal.documents import json_schema

    print(json.dumps(json_schema(model), indent=2))


def refuse_to_overwrite(path: Path | None, inputs: Iterable[str | Path]) -> None:
    if (
        path is not None
        and path.is_file()
        and any(Path(one).is_file() and path.samefile(one) for one in inputs)
    ):
        raise MawlError(f"{path} is also an input; write the result to another file")
