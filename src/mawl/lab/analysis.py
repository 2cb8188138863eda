"""`Analysis`, which an analysis step receives: the trials, and methods that add figures and tables."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.lab import statistics
from mawl.lab.captured import cells_without_content
from mawl.lab.content_reads import ContentReads, unwatched
from mawl.lab.metrics import Measure, reading
from mawl.lab.output import charts, tables
from mawl.lab.results import Cell, Estimate, Exhibit, Figure, Metric, Note, Table
from mawl.lab.trials import Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mawl.lab.output.charts import Amount
    from mawl.lab.session import Session

_SHOWN = 200  # rows of a table on the page


class Exhibits:
    """Figures, tables and notes. Their files are written only once the whole analysis has succeeded."""

    def __init__(self) -> None:
        self.listed: list[Exhibit] = []
        self.files: dict[str, bytes] = {}

    def keep(self, folder: str, name: str, **contents: bytes) -> str:
        """Returns the first file's path."""
        stem = base = f"{folder}/{re.sub(r'[^0-9a-z_]+', '-', name.lower()).strip('-')[:80] or 'untitled'}"
        number, first = 1, next(iter(contents))
        while f"{stem}.{first}" in self.files:
            stem = f"{base}-{(number := number + 1)}"
        self.files |= {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        return f"{stem}.{first}"


class Analysis:
    """An analysis step's argument. Each chart takes a `name` for its file, a `title`, and a `note`.

    A value is a number, an `Estimate` (drawn with its interval), or None. `rate` shows values as percentages.
    """

    def __init__(self, session: Session, exhibits: Exhibits, study: str | None, reads: ContentReads) -> None:
        self._session, self._exhibits, self._reads = session, exhibits, reads
        self.folder: Path = session.lab.folder
        self.model = session.lab.experiment.model
        cells = (planned.cell for planned in session.plan.cells if study in (None, planned.cell.study))
        self.cells: list[Cell] = cells_without_content(cells)
        self.trials: list[Trial] = [reads.watch(t) for cell in self.cells for t in session.trials[cell.name]]
        meters = (
            meter for name, meters in session.meters.items() if study in (None, name) for meter in meters
        )
        self.metrics: dict[str, Metric] = {meter.metric.name: meter.metric for meter in meters}
        self.scripted = any(cell.scripted for cell in self.cells)

    def estimate(self, trials: Iterable[Trial], measure: str | Measure) -> Estimate:
        """Of a metric, or a function of a trial: the mean over items, with its 95% interval."""
        if isinstance(measure, str) and measure not in self.metrics:
            raise MawlError(f"there is no metric {measure!r}; {suggest(measure, self.metrics)}")
        readings: dict[str, list[float]] = defaultdict(list)
        for trial in map(unwatched, trials):  # like a metric, a measure may read anything to give its number
            value = (
                trial.metrics.get(measure)
                if isinstance(measure, str)
                else reading(measure, trial, "a measure")
            )
            if value is not None:
                readings[f"{trial.item.source}:{trial.item.id}"].append(value)
        every = (value for values in readings.values() for value in values)
        rate = (
            self.metrics[measure].rate
            if isinstance(measure, str)
            else all(isinstance(v, bool) for v in every)
        )
        return statistics.estimate(readings, rate=rate)

    def run(
        self,
        like: Trial,
        *,
        input: Any = None,
        overlays: Sequence[str | Mapping[str, Any]] = (),
        system: str | Mapping[str, Any] | None = None,
    ) -> Trial:
        """One further run, cached as all are, and no part of the statistics.

        It is `like` but for its input, and overlays on top. Another system gets none of the cell's overlays.
        """
        trial = self._session.further(unwatched(like), input, overlays, system)
        self.scripted |= trial.scripted
        return self._reads.watch(trial)

    def note(self, text: str) -> None:
        """A paragraph on the page."""
        self._exhibits.listed.append(Note(str(text)))

    def table(self, name: str, rows: Iterable[Mapping[str, Any]], *, title: str = "", note: str = "") -> None:
        """Each row is a dict. In the CSV file, text that a spreadsheet would run starts with `'`."""
        plain = [tables.plain_row(row) for row in rows]
        columns = tables.columns_of(plain)
        file = self._exhibits.keep(
            "tables",
            name,
            csv=tables.as_csv([row | {"scripted": True} for row in plain] if self.scripted else plain),
        )
        shown = [[row.get(column) for column in columns] for row in plain[:_SHOWN]]
        table = Table(title or name, file, columns, shown, len(plain), note, self.scripted)
        self._exhibits.listed.append(table)

    @contextmanager
    def figure(self, name: str, *, title: str = "", note: str = "") -> Iterator[Axes]:
        """A `with` block that gives the axes of a matplotlib figure, in the style of the others."""
        with charts.styled() as axes:
            yield axes
            svg, png = charts.finish(axes, title or name, note, scripted=self.scripted)
        file = self._exhibits.keep("figures", name, svg=svg, png=png)
        self._exhibits.listed.append(Figure(title or name, file, note, self.scripted))

    def bars(
        self,
        name: str,
        values: Mapping[str, Amount],
        *,
        title: str = "",
        axis: str = "",
        rate: bool = False,
        note: str = "",
    ) -> None:
        with self.figure(name, title=title, note=note) as axes:
            charts.bars(axes, {"": values}, axis, rate=rate)

    def heatmap(
        self,
        name: str,
        grid: Mapping[str, Mapping[str, Amount]],
        *,
        title: str = "",
        axis: str = "",
        rate: bool = False,
        marked: Collection[tuple[str, str]] = (),
        note: str = "",
    ) -> None:
        """`grid` has rows, and each row columns. The `marked` cells get a frame."""
        with self.figure(name, title=title, note=note) as axes:
            charts.heatmap(axes, grid, axis, rate=rate, marked=marked)

    def scatter(
        self,
        name: str,
        points: Mapping[str, tuple[Amount, Amount]],
        *,
        title: str = "",
        x: str = "",
        y: str = "",
        rates: tuple[bool, bool] = (False, False),
        note: str = "",
    ) -> None:
        with self.figure(name, title=title, note=note) as axes:
            charts.scatter(axes, points, x, y, rates=rates)

    def lines(
        self,
        name: str,
        series: Mapping[str, Mapping[Any, Amount]],
        *,
        title: str = "",
        x: str = "",
        y: str = "",
        rate: bool = False,
        note: str = "",
    ) -> None:
        with self.figure(name, title=title, note=note) as axes:
            charts.lines(axes, series, x, y, rate=rate)
