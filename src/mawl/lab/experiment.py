"""A lab from start to end: plan, run, measure, analyse, publish."""

from __future__ import annotations

import fcntl
import inspect
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.lab import captured, steps
from mawl.lab.analysis import Analysis, Exhibits
from mawl.lab.answer_checks import check_for
from mawl.lab.content_reads import ContentReads
from mawl.lab.execution.cache import Cache, write
from mawl.lab.execution.runner import Runner, RunProgress
from mawl.lab.jobs import RunRequest
from mawl.lab.metrics import BUILT_IN, Meter, meters_for
from mawl.lab.output import page, tables
from mawl.lab.results import FILE, PAGE, DryRun, PlannedRuns, Results, Study
from mawl.lab.session import Session
from mawl.lab.spec import discovery
from mawl.lab.spec.folder import Lab, errors_located_at
from mawl.lab.spec.plan import Plan, Slice
from mawl.lab.spec.schema import Endpoint, Model, StepUse

_LOCK = ".lock"  # it also marks a folder as one that labs may write in


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `mawl lab run`."""

    overrides: Sequence[str] = ()
    max_runs: int | None = None
    limit: int | None = None
    only: Sequence[str] = ()
    model: str | None = None
    model_url: str | None = None
    model_key_env: str | None = None
    judge: str | None = None
    judge_url: str | None = None
    output_dir: str | os.PathLike[str] | None = None
    workers: int | None = None
    dask: str | None = None
    retry_failed: bool = False
    fresh: bool = False
    content: bool = False

    def departures(self) -> list[str]:
        """The flags that make the results differ from what the file alone would give."""
        given = [("override", one) for one in self.overrides] + [("only", one) for one in self.only]
        single = {"max-runs": self.max_runs, "limit": self.limit, "model": self.model, "judge": self.judge}
        return [f"--{flag} {value}" for flag, value in (*given, *single.items()) if value]


class Prepared:
    """An experiment that is loaded, validated and planned, and has not yet run."""

    def __init__(self, lab: Lab, options: Options) -> None:
        self.lab, self._options = lab, options
        chosen = {
            "model": _model(lab.experiment.model, options),
            "judge": _endpoint(lab.experiment.judge, options.judge, options.judge_url, "judge"),
        }
        lab.experiment = lab.experiment.model_copy(update=chosen)
        self.output = Path(options.output_dir or discovery.default_output(lab.folder)).expanduser().resolve()
        self._cache = Cache(self.output, lab.folder)
        self._plan = Plan(lab, Slice(options.max_runs, options.limit, options.only))
        self._meters = {study.name: meters_for(lab, study) for study in self._plan.studies}
        written = lab.experiment.analysis
        uses = [StepUse(use=name) for name in steps.DEFAULT] if written is None else written
        self._steps = [(use, self._step(use, lab.place("analysis", n))) for n, use in enumerate(uses)]
        self._plan.build_requests(self.output)
        self._check_expected()

    def dry_run(self) -> DryRun:
        runner, cells = self._runner(None), []
        missing: dict[str, RunRequest] = {}
        for planned in self._plan.cells:
            absent = [run.request for run in planned.runs if not runner.lookup(run.request)]
            missing |= {self._cache.key(request): request for request in absent}
            overlays, count = [layer.name for layer in planned.arm.layers], len(planned.runs)
            cells.append(
                PlannedRuns(
                    planned.cell.name,
                    overlays,
                    len(planned.items),
                    planned.n_runs,
                    count,
                    count - len(absent),
                )
            )
        stale = Counter(filter(None, map(self._cache.why_missing, missing.values())))
        return DryRun(
            self.lab.name,
            cells,
            sum(cell.runs for cell in cells),
            len(missing),
            dict(stale),
            self._cell_problems(),
        )

    def run(
        self,
        progress: Callable[[RunProgress], object] | None = None,
        say: Callable[[str], object] = lambda _: None,
    ) -> Results:
        exhibits, content = Exhibits(), self._options.content
        with _claimed(self.output):
            with self._runner(progress) as runner:
                session = Session(self._plan, self._meters, runner, self.output, say)
                session.run()
                session.measure()
                cells = [planned.cell for planned in self._plan.cells]
                cells = cells if content else captured.cells_without_content(cells)
                for rows in (tables.summary_rows, tables.comparison_rows, tables.trial_rows):
                    exhibits.keep("tables", _TABLES[rows], csv=tables.as_csv(list(rows(cells))))
                for use, step in self._steps:
                    say(f"analysing: {use.use}")
                    self._analyse(use, step, session, exhibits)
            results = self._results(session, runner, exhibits)
            _publish(results if content else captured.without_content(results), exhibits, self.output)
        return results

    def _analyse(self, use: StepUse, step: Callable[..., Any], session: Session, exhibits: Exhibits) -> None:
        reads, earlier = ContentReads(), len(exhibits.listed)
        for study in self._studies_for(use):
            with errors_located_at(use.use):
                step(Analysis(session, exhibits, study, reads), **use.arguments)
        why = f"The step {use.use} read content (`{reads.first}`), and is not marked `shareable: true`."
        for exhibit in exhibits.listed[earlier:]:
            exhibit.content = why if reads.first and not use.shareable else ""

    def _runner(self, progress: Callable[[RunProgress], object] | None) -> Runner:
        options = self._options
        return Runner(
            self._cache,
            workers=options.workers,
            dask=options.dask,
            again=lambda outcome: options.fresh or (options.retry_failed and outcome.failure is not None),
            progress=progress,
        )

    def _studies_for(self, use: StepUse) -> list[str | None]:
        if use.study is not None:
            return [use.study] if use.study in self._meters else []  # --only may have left it out
        return list(self._meters) if use.use in steps.STEPS else [None]

    def _step(self, use: StepUse, place: str) -> Callable[..., Any]:
        studies = self.lab.experiment.studies
        if use.study is not None and use.study not in studies:
            advice = suggest(use.study, studies) if studies else "this lab has no `studies`"
            raise MawlError(f"{place}: there is no study {use.study!r}; {advice}")
        if ":" not in use.use and use.use not in steps.STEPS:
            advice = suggest(use.use, steps.STEPS)
            raise MawlError(f"{place}: there is no step {use.use!r} (your own is FILE.py:FUNCTION); {advice}")
        step = steps.STEPS.get(use.use) or self.lab.function(use.use, place)
        try:
            inspect.signature(step).bind(None, **use.arguments)
        except TypeError as error:
            takes = ", ".join(list(inspect.signature(step).parameters)[1:]) or "nothing more"
            raise MawlError(f"{place}: {use.use}: {error}; it takes {takes}") from None
        if use.use in steps.STEPS and not self._options.only:
            known = {m.metric.name: m for study in self._studies_for(use) for m in self._meters[study or ""]}
            steps.check_arguments(use.arguments, known, place)
        return step

    def _check_expected(self) -> None:
        for planned in self._plan.cells:
            if _has_goal_success(self._meters[planned.cell.study]):
                for item in (item for item in planned.items if item.expected is not None):
                    try:
                        check_for(item.expected)
                    except Invalid as problem:
                        raise MawlError(f"{item.place}: expected: {problem}") from None

    def _cell_problems(self) -> list[str]:
        return [f"{p.cell.name}: {problem}." for p in self._plan.cells for problem in p.cell.problems]

    def _results(self, session: Session, runner: Runner, exhibits: Exhibits) -> Results:
        cells = [planned.cell for planned in self._plan.cells]
        unstable = [
            f"{name} changed after a run had read it, so runs may affect one another and are not reused."
            for name in sorted(runner.unstable)[:3]
        ]
        return Results(
            name=self.lab.name,
            description=self.lab.experiment.description,
            experiment=str(self.lab.file.resolve()),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            mawl=metadata.version("mawl"),
            options=self._options.departures(),
            models=sorted(session.models),
            scripted=any(getattr(one, "scripted", False) for one in (*cells, *exhibits.listed)),
            ran=runner.ran,
            cached=runner.cached,
            studies=[
                Study(
                    settings.name, settings.study.description, [m.metric for m in self._meters[settings.name]]
                )
                for settings in self._plan.studies
            ],
            cells=cells,
            exhibits=exhibits.listed,
            problems=[*self._cell_problems(), *session.problems, *unstable],
            files=list(exhibits.files),
        )


_TABLES = {tables.summary_rows: "summary", tables.comparison_rows: "comparisons", tables.trial_rows: "trials"}


@contextmanager
def prepared(path: str | os.PathLike[str], options: Options) -> Iterator[Prepared]:
    lab = Lab(path, options.overrides)
    with lab.running_its_code():
        yield Prepared(lab, options)


def run(path: str | os.PathLike[str], **options: Any) -> Results:
    """Run the lab in a folder. It takes the flags of `mawl lab run` as keywords, with `overrides` a list."""
    with prepared(path, Options(**options)) as experiment:
        return experiment.run()


def _has_goal_success(meters: list[Meter]) -> bool:
    return any(meter.measure is BUILT_IN["goal_success"][1] for meter in meters)


def _model(written: Model | None, options: Options) -> Model | None:
    chosen, key_env = _endpoint(written, options.model, options.model_url, "model"), options.model_key_env
    if chosen is None:
        if key_env:
            raise MawlError("--model-key-env needs --model too")
        return None
    if written and written.url == chosen.url and (chosen.url or written.name == chosen.name):
        key_env = key_env or written.key_env  # the file's key goes only where the file would send it
    return Model.model_construct(name=chosen.name, url=chosen.url, key_env=key_env)


def _endpoint(written: Endpoint | None, name: str | None, url: str | None, flag: str) -> Endpoint | None:
    if not (name or url):
        return written
    if written:
        name, url = name or written.name, url or written.url
    if flag == "judge":
        url = url or os.environ.get("MAWL_JUDGE_URL")
    if not name or (flag == "judge" and not url):
        raise MawlError(f"--{flag}{'-url' if url else ''} needs --{flag}{'' if url else '-url'} too")
    return Endpoint.model_construct(name=name, url=url)


@contextmanager
def _claimed(output: Path) -> Iterator[None]:
    try:
        if (
            output.is_dir()
            and not (output / _LOCK).exists()
            and any(not p.name.startswith(".") for p in output.iterdir())
        ):
            raise MawlError(f"{output} holds other files; give --output-dir an empty or a new folder")
        discovery.make_ignored(output)
        lock = (output / _LOCK).open("w")
    except OSError as error:
        raise MawlError(
            f"cannot write in {output}: {error.strerror}; --output-dir names another folder"
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MawlError(f"another lab is running in {output}; wait, or give --output-dir") from None
        yield


def _publish(results: Results, exhibits: Exhibits, output: Path) -> None:
    earlier: list[str] = []
    with suppress(MawlError):
        earlier = discovery.read_results(output).files
    for name in results.files:
        write(output / name, exhibits.files[name])
    write(output / PAGE, page.render(results, output).encode())
    write(output / FILE, msgspec.json.encode(results))
    for path in (*output.glob("figures/*"), *output.glob("tables/*")):
        if (name := path.relative_to(output).as_posix()) in earlier and name not in results.files:
            path.unlink()
