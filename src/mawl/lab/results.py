"""The types of a lab's `results.json` and of its dry run. `None` always means "not measured"."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

SCHEMA = 1  # rises when a field goes or changes its meaning
FILE = "results.json"
PAGE = "index.html"
SCRIPTED = "Scripted model: this shows that the machinery works, and says nothing about models."
_UNCHECKED = "The version of mawl that ran this lab did not check its analysis for captured content."

Better = Literal["higher", "lower"]
Value = str | int | float | bool | None


class Metric(Struct, frozen=True):
    name: str
    title: str
    better: Better | None = None
    unit: str | None = None
    rate: bool = False  # each run gives 0 or 1
    largest: float = 0.0  # of its cells' means, by size; it sets how many digits are shown


class Estimate(Struct, frozen=True):
    """A mean over items, each of which is the mean of its repetitions, and its 95% interval."""

    mean: float | None
    low: float | None = None
    high: float | None = None
    items: int = 0  # that were measured
    runs: int = 0


class Difference(Struct, frozen=True):
    """A scenario less its baseline, over the items that were measured in both."""

    mean: float | None
    low: float | None = None
    high: float | None = None
    items: int = 0
    relative: float | None = None  # as a share of the baseline's mean on those items
    p: float | None = None
    p_holm: float | None = None  # corrected for the study's other comparisons on this metric

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < 0.05


class TrialRecord(Struct, frozen=True):
    item: str
    repetition: int
    trace: str  # an OTLP file, relative to the output folder
    runs: list[str]  # the trace ids in it
    failure: str | None
    metrics: dict[str, float | None]
    item_file: str = ""  # the item's input and `expected`, relative to the output folder


class Cell(Struct, kw_only=True):
    """One scenario in one group."""

    study: str  # empty in a lab without studies
    factors: dict[str, str]
    scenario: str
    is_baseline: bool
    description: str = ""
    scripted: bool = False
    problems: list[str] = []  # overlays that did not take effect
    estimates: dict[str, Estimate] = {}
    differences: dict[str, Difference] = {}
    trials: list[TrialRecord] = []

    @property
    def group(self) -> str:
        return "/".join(self.factors.values())

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.study, self.group, self.scenario)))

    @property
    def failed(self) -> int:
        return sum(trial.failure is not None for trial in self.trials)


class Figure(Struct, tag="figure", tag_field="kind"):
    title: str
    file: str  # an SVG file, relative to the output folder, with a PNG beside it
    note: str = ""
    scripted: bool = False
    content: str = _UNCHECKED  # why it may hold captured content; empty if it holds none


class Table(Struct, tag="table", tag_field="kind"):
    title: str
    file: str  # a CSV file, which has every row
    columns: list[str]
    rows: list[list[Value]]  # the first ones
    count: int
    note: str = ""
    scripted: bool = False
    content: str = _UNCHECKED


class Note(Struct, tag="note", tag_field="kind"):
    text: str
    content: str = _UNCHECKED


Exhibit = Figure | Table | Note


class Study(Struct):
    name: str
    description: str
    metrics: list[Metric]


class Results(Struct, kw_only=True):
    """All that a lab has measured."""

    schema: int = SCHEMA
    name: str
    description: str
    experiment: str  # the file's path when it was run
    finished: str  # ISO 8601, UTC
    mawl: str
    options: list[str]  # the flags that made this run differ from the file
    models: list[str]  # that the spans name
    scripted: bool
    ran: int
    cached: int
    studies: list[Study]
    cells: list[Cell]
    exhibits: list[Exhibit]
    problems: list[str]  # what makes a result doubtful or leaves it out
    files: list[str] = []  # every table and figure, relative to the output folder

    @property
    def runs(self) -> int:
        return sum(len(cell.trials) for cell in self.cells)

    @property
    def failed(self) -> int:
        return sum(cell.failed for cell in self.cells)


class PlannedRuns(Struct):
    cell: str
    overlays: list[str]
    items: int
    repetitions: int
    runs: int
    cached: int


class DryRun(Struct):
    """What a lab would run, as `--dry-run` prints it. It is not stored."""

    name: str
    cells: list[PlannedRuns]
    runs: int
    to_run: int  # equal runs of several cells count once
    stale: dict[str, int]  # why runs that were made before are to be made again, and how many
    problems: list[str]
