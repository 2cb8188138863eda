"""Draws a lab's charts with matplotlib, without touching pyplot or a program's own settings."""

from __future__ import annotations

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter

from mawl.lab.output import formatting
from mawl.lab.results import SCRIPTED, Estimate
from mawl.report.phrases import clean

Amount = float | Estimate | None
Spell = Callable[[float], str]

INK, MUTED, RULE, GREY, BLANK = "#191d27", "#5d6678", "#e2e5ec", "#a9b0bf", "#f4f5f8"
ACCENT, WARNING, HARM = "#6670e0", "#946000", "#c42b3a"
PALETTE = (
    ACCENT,
    "#e08a1e",
    "#0f9c8a",
    "#cc5a9b",
    "#3aa5dc",
    "#8a6d3b",
    "#7a9b1f",
    "#5d6678",
    HARM,
    "#7b3fb0",
)
WIDTH = 7.2  # inches
_MARKERS = "osD^vP"
_MARGIN, _LINE = 0.16, 0.165  # inches
_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": RULE,
    "legend.frameon": False,
    "svg.hashsalt": "mawl",  # so that equal figures are equal files
    "text.color": INK,
    "text.parse_math": False,  # names are text, whatever dollar signs they hold
    "xtick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}
_SCALE = LinearSegmentedColormap.from_list("scale", ["#f1f2fd", "#97a0f0", "#323c9e"])
_EITHER_WAY = LinearSegmentedColormap.from_list(
    "change", ["#e0673f", "#f8d3c2", "#fbfbfc", "#c9cef7", "#5560d8"]
)


@contextmanager
def styled() -> Iterator[Axes]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(WIDTH, 3.6), layout="constrained").add_subplot()


def finish(axes: Axes, title: str, note: str, *, scripted: bool) -> tuple[bytes, bytes]:
    """SVG and PNG. The title and the notes are in the picture, since pictures travel without their page."""
    figure: Any = axes.get_figure()
    width, height = figure.get_size_inches()
    head = textwrap.wrap(clean(title), int(width * 9.5))
    notes = textwrap.wrap(clean(note), int(width * 15.5))
    top = _MARGIN + 0.22 * len(head) + (0.24 if scripted else 0)
    bottom = _MARGIN / 2 + _LINE * len(notes)
    height += top + bottom
    figure.set_size_inches(width, height)
    left = _MARGIN / width
    figure.text(left, 1 - _MARGIN / height, "\n".join(head), size=11.5, weight="bold", va="top")
    if scripted:
        figure.text(
            left, 1 - (top - 0.2) / height, SCRIPTED, size=8.5, color=WARNING, weight="bold", va="top"
        )
    figure.text(
        left, _MARGIN / 2 / height, "\n".join(notes), size=8, color=MUTED, va="bottom", linespacing=1.4
    )
    box = (left / 2, (bottom + 0.04) / height, 1 - 1.5 * left, 1 - (top + bottom + 0.1) / height)
    figure.get_layout_engine().set(rect=box)
    png, svg = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=150, metadata={"Software": None})
    figure.set_layout_engine("none")  # it is laid out, which is most of the work
    about = {
        "Date": None,
        "Creator": None,
        "Title": clean(title),
        "Description": SCRIPTED if scripted else None,
    }
    figure.savefig(svg, format="svg", metadata=about)
    return svg.getvalue(), png.getvalue()


def bars(
    axes: Axes,
    groups: Mapping[str, Mapping[str, Amount]],
    axis: str,
    *,
    rate: bool,
    grey: Collection[str] = (),
) -> None:
    """One row for each value, under its group's name if it has one."""
    spell: Spell = formatting.percent if rate else formatting.number
    ticks: dict[float, str] = {}
    place, headings = 0.0, []
    for group, values in groups.items():
        if group:
            place += 0.35 if ticks else 0
            ticks[place] = _short(group)
            headings.append(len(ticks) - 1)
            place += 0.9
        for label, amount in values.items():
            _bar(axes, place, _estimate(amount), spell, GREY if label in grey else ACCENT)
            ticks[place] = _short(label)
            place += 1
    axes.set_yticks(list(ticks), list(ticks.values()))
    for index in headings:
        axes.get_yticklabels()[index].set(fontweight="bold")
    axes.set_ylim(place - 0.4, -0.6)
    _scale(axes.xaxis, axis, spell)
    if rate:
        axes.set(xlim=(0, 1), xticks=[0, 0.25, 0.5, 0.75, 1])
    elif not axes.dataLim.width > 0:
        axes.set_xlim(0, 1)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.axvline(0, color=GREY, linewidth=0.8)
    _resize(axes, WIDTH, 0.65 + 0.29 * place)


def _bar(axes: Axes, place: float, value: Estimate, spell: Spell, colour: str) -> None:
    beside: dict[str, Any] = {
        "xycoords": ("axes fraction", "data"),
        "textcoords": "offset points",
        "va": "center",
    }
    if value.mean is None:
        axes.annotate(formatting.UNMEASURED, (0, place), (6, 0), color=MUTED, style="italic", **beside)
        return
    axes.barh(place, value.mean, height=0.64, color=colour)
    said = spell(value.mean)
    if value.low is not None and value.high is not None:
        axes.plot([value.low, value.high], [place] * 2, color=INK, linewidth=1.1, marker="|", clip_on=False)
    axes.annotate(said, (1, place), (9, 0), **beside)


def heatmap(
    axes: Axes,
    grid: Mapping[str, Mapping[str, Amount]],
    axis: str,
    *,
    rate: bool,
    marked: Collection[tuple[str, str]] = (),
    changes: Mapping[tuple[str, str], str] | None = None,
) -> None:
    """With `changes`, which are the cells' texts, values run from -1 for much worse to 1 for much better."""
    columns = list(dict.fromkeys(column for row in grid.values() for column in row))
    means = {(row, column): _estimate(grid[row].get(column)).mean for row in grid for column in columns}
    known = [mean for mean in means.values() if mean is not None] or [0.0]
    spell: Spell = formatting.percent if rate else formatting.number
    colours, norm = (
        _SCALE,
        Normalize(0, 1) if rate else Normalize(min(0, *known), max(known) if max(known) > 0 else 1),
    )
    if changes:
        colours, norm = _EITHER_WAY, Normalize(-1, 1, clip=True)
    for y, row in enumerate(grid):
        for x, column in enumerate(columns):
            mean = means[row, column]
            fill = None if mean is None else colours(norm(mean))
            axes.add_patch(
                Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=fill or BLANK, edgecolor="white", linewidth=2.5)
            )
            if (row, column) in marked:
                axes.add_patch(
                    Rectangle(
                        (x - 0.47, y - 0.42), 0.94, 0.84, fill=False, edgecolor=INK, linewidth=1.6, zorder=2
                    )
                )
            text = (changes or {}).get((row, column)) or (
                formatting.UNMEASURED if mean is None else spell(mean)
            )
            ink = (
                MUTED
                if fill is None
                else "white"
                if 0.3 * fill[0] + 0.59 * fill[1] + 0.11 * fill[2] < 0.5
                else INK
            )
            weight = "bold" if (row, column) in marked else "normal"
            axes.text(
                x, y, text, ha="center", va="center", color=ink, size=8 if fill is None else 9, weight=weight
            )
    heads = [
        "\n".join(textwrap.wrap(_short(column).replace("/", " / "), 13, break_long_words=False))
        for column in columns
    ]
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(grid) - 0.5, -0.5))
    axes.set_xticks(range(len(columns)), heads)
    axes.set_yticks(range(len(grid)), [_short(row) for row in grid])
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelcolor=INK)
    axes.spines[:].set_visible(False)
    figure: Any = axes.get_figure()
    key = figure.colorbar(
        matplotlib.cm.ScalarMappable(norm, colours), cax=axes.inset_axes((1.025, 0.02, 0.025, 0.96))
    )
    key.outline.set_visible(False)
    key.formatter = FuncFormatter(lambda value, _: spell(value))
    if changes:
        key.set_ticks([-0.9, 0, 0.9], labels=["worse", "same", "better"])
    key.ax.tick_params(length=0, labelsize=8, labelcolor=MUTED)
    axes.set_xlabel(clean(axis))
    longest = max((len(word) for head in heads for word in head.split("\n")), default=0)
    across = (
        1.1
        + 0.075 * max((len(_short(row)) for row in grid), default=0)
        + len(columns) * max(0.95, 0.08 * longest)
    )
    _resize(
        axes,
        max(WIDTH, across),
        0.5 + 0.17 * max((head.count("\n") + 1 for head in heads), default=1) + 0.38 * max(len(grid), 2),
    )


def scatter(
    axes: Axes, points: Mapping[str, tuple[Amount, Amount]], x: str, y: str, *, rates: tuple[bool, bool]
) -> None:
    """Named in a legend, and told apart by shape as well as colour: points often fall on one another."""
    for number, (label, amounts) in enumerate(points.items()):
        across, up = map(_estimate, amounts)
        colour, marker = PALETTE[number % len(PALETTE)], _MARKERS[number % len(_MARKERS)]
        if across.mean is None or up.mean is None:
            axes.plot([], [], linestyle="", label=f"{_short(label)}: {formatting.UNMEASURED}")
            continue
        for line in (([across.low, across.high], [up.mean] * 2), ([across.mean] * 2, [up.low, up.high])):
            if None not in (*line[0], *line[1]):
                axes.plot(*line, color=colour, linewidth=1.1, alpha=0.55)
        axes.plot(
            across.mean,
            up.mean,
            marker,
            color=colour,
            markersize=8,
            markeredgecolor="white",
            markeredgewidth=0.7,
            alpha=0.9,
            zorder=3,
            label=_short(label),
        )
    _plane(axes, x, y, rates, len(points))


def lines(axes: Axes, series: Mapping[str, Mapping[Any, Amount]], x: str, y: str, *, rate: bool) -> None:
    numeric = all(isinstance(step, int | float) for points in series.values() for step in points)
    for number, (label, points) in enumerate(series.items()):
        steps = [step if numeric else _short(step) for step in points]
        values = [_estimate(amount) for amount in points.values()]
        means, lows, highs = (
            [math.nan if (v := getattr(e, end)) is None else v for e in values]
            for end in ("mean", "low", "high")
        )
        colour = PALETTE[number % len(PALETTE)]
        axes.plot(
            steps,
            means,
            marker=_MARKERS[number % len(_MARKERS)],
            markersize=5,
            color=colour,
            label=_short(label),
        )
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.14, linewidth=0)
    formatter = axes.xaxis.get_major_formatter()
    _plane(axes, x, y, (False, rate), len(series))
    if not numeric:
        axes.xaxis.set_major_formatter(formatter)
    elif len(places := sorted({step for points in series.values() for step in points})) <= 12 and _are_spread(
        places
    ):
        axes.set_xticks(places)


def _are_spread(places: list[float]) -> bool:
    return all(b - a >= (places[-1] - places[0]) / 20 for a, b in itertools.pairwise(places))


def _plane(axes: Axes, x: str, y: str, rates: tuple[bool, bool], entries: int) -> None:
    for line, name, rate, limit in (
        (axes.xaxis, x, rates[0], axes.set_xlim),
        (axes.yaxis, y, rates[1], axes.set_ylim),
    ):
        _scale(line, name, formatting.percent if rate else _tick)
        if rate:
            limit(-0.04, 1.04)
    axes.tick_params(labelcolor=MUTED)
    if entries:
        axes.legend(
            axes.get_legend_handles_labels()[0],
            axes.get_legend_handles_labels()[1],
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            fontsize=8.5,
            handletextpad=0.3,
        )
    _resize(axes, WIDTH, max(3.4, 0.7 + 0.19 * entries))


def _scale(line: Any, name: str, spell: Spell) -> None:
    line.set_label_text(clean(name))
    line.set_major_formatter(
        FuncFormatter(lambda value, _: _tick(value) if spell is formatting.number else spell(value))
    )
    line.grid(True)


def _tick(value: float) -> str:
    return f"{round(value, 12) + 0:,.10g}".replace("-", formatting.MINUS)


def _estimate(amount: Amount) -> Estimate:
    if isinstance(amount, Estimate):
        return amount
    return Estimate(float(amount) if amount is not None and math.isfinite(amount) else None)


def _short(label: object) -> str:
    return clean(label, 44)


def _resize(axes: Axes, width: float, height: float) -> None:
    figure: Any = axes.get_figure()
    figure.set_size_inches(width, height)
