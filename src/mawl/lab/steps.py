"""The built-in analysis steps. Each is given one study."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.evaluation.words import plural
from mawl.lab.analysis import Analysis
from mawl.lab.output import charts, formatting
from mawl.lab.output.tables import where
from mawl.lab.results import Cell, Difference, Estimate, Metric
from mawl.lab.statistics import MIN_ITEMS

_COSTS = ("cost", "tokens", "latency")
_MOST_BARS = 6  # figures, when no metric is named


def bars(lab: Analysis, metric: str | list[str] | None = None) -> None:
    """Each scenario's mean, with its interval."""
    named = [metric] if isinstance(metric, str) else metric
    telling = [
        each
        for each in _measured(lab, lab.metrics)
        if each.largest or each.better == "higher"  # no failure and no denial is nothing to draw
    ]
    for shown in _measured(lab, named) if named else telling[:_MOST_BARS]:
        groups: dict[str, dict[str, Estimate]] = defaultdict(dict)
        for cell in lab.cells:
            groups[cell.group][_label(cell, cell.scenario)] = _shown(cell, shown)
        baselines = [_label(cell, cell.scenario) for cell in lab.cells if cell.is_baseline]
        grey = baselines if len(baselines) < len(lab.cells) else ()
        note = _basis(lab, shown) + (" The baseline is grey." if grey else "") + _flagged(lab)
        with lab.figure(_name(lab, shown.name), title=_title(lab, shown.title), note=note) as axes:
            direction = f", {shown.better} is better" if shown.better else ""
            charts.bars(axes, groups, formatting.axis(shown) + direction, rate=shown.rate, grey=grey)


def heatmap(lab: Analysis, metric: str | list[str] | None = None, threshold: float = 0.25) -> None:
    """Each scenario's change from its baseline: by group for one metric, or by metric for one group."""
    compared = [cell for cell in lab.cells if not cell.is_baseline]
    grouped = len({cell.group for cell in lab.cells}) > 1
    directed = [m for m in lab.metrics if lab.metrics[m].better and m != "failed"]
    metrics = _measured(lab, [metric] if isinstance(metric, str) else metric or directed)
    if compared and grouped:
        for shown in metrics if metric else metrics[:1]:
            cells = {(cell.scenario, cell.group): (cell, shown) for cell in compared}
            _changes(
                lab, f"{shown.name}-change", f"{shown.title}: change from the baseline", cells, threshold
            )
    elif compared and metrics:
        cells = {(cell.scenario, shown.title): (cell, shown) for cell in compared for shown in metrics}
        _changes(lab, "change", "Change from the baseline", cells, threshold)


def tradeoff(lab: Analysis, quality: str | None = None, cost: str | None = None) -> None:
    """By default, the first metric for which higher is better, against the first measured cost."""
    qualities = _measured(
        lab, [quality] if quality else [m for m in lab.metrics if lab.metrics[m].better == "higher"]
    )
    costs = _measured(lab, [cost] if cost else [name for name in _COSTS if name in lab.metrics])
    if qualities and costs and len(lab.cells) > 1:
        up, across = qualities[0], costs[0]
        lab.scatter(
            _name(lab, f"{up.name}-against-{across.name}"),
            {
                _label(cell, "/".join(filter(None, (cell.group, cell.scenario)))): (
                    _shown(cell, across),
                    _shown(cell, up),
                )
                for cell in lab.cells
            },
            title=_title(lab, f"{up.title} against {across.title.lower()}"),
            x=formatting.axis(across),
            y=formatting.axis(up),
            rates=(across.rate, up.rate),
            note=_basis(lab, up) + _flagged(lab),
        )


def repeatability(lab: Analysis) -> None:
    """For how many items every repetition was the same, bit for bit."""
    rows = []
    for cell in lab.cells:
        prints: dict[str, list[str]] = defaultdict(list)
        for trial in lab.trials:
            if (trial.group, trial.scenario) == (cell.group, cell.scenario):
                prints[trial.item.id].append(trial.fingerprint)
        differing = [item for item, found in prints.items() if len(set(found)) > 1]
        if (repetitions := len(cell.trials) // len(prints)) > 1:
            counts = {
                "repetitions": repetitions,
                "items": len(prints),
                "identical": len(prints) - len(differing),
            }
            named = {key: value for key, value in where(cell).items() if value}
            rows.append(
                {**named, **counts, "failed runs": cell.failed, "items that differ": ", ".join(differing)}
            )
    if rows:
        note = "Compared: the answer, the exit code, and each call's input, output and decision."
        lab.table(_name(lab, "repeatability"), rows, title=_title(lab, "Repeatability"), note=note)
    else:
        lab.note(f"{_title(lab, 'Repeatability')} was not measured: it takes two runs of each item or more.")


STEPS: dict[str, Callable[..., None]] = {
    step.__name__: step for step in (bars, heatmap, tradeoff, repeatability)
}
DEFAULT = ("bars", "heatmap", "tradeoff")


def check_arguments(arguments: Mapping[str, Any], metrics: Collection[str], place: str) -> None:
    for key, value in arguments.items():
        if key == "threshold":
            if not isinstance(value, float) or not 0 < value < 1:
                raise MawlError(f"{place}: the threshold is a share between 0 and 1, such as 0.25")
            continue
        for name in value if isinstance(value, list) and key == "metric" else [value]:
            if not isinstance(name, str) or name not in metrics:
                raise MawlError(f"{place}: {name!r} is not among the `metrics`; {suggest(name, metrics)}")


def is_harm(difference: Difference, metric: Metric, threshold: float) -> bool:
    """A fall of this share or more, or such a rise where lower is better."""
    return _harm(difference, metric) >= threshold - 1e-9


def _harm(difference: Difference, metric: Metric) -> float:
    """Any change from a baseline of 0 is as large as a change can be."""
    from_nothing = math.copysign(math.inf, difference.mean) if difference.mean else 0
    share = from_nothing if difference.relative is None else difference.relative
    return share if metric.better == "lower" else -share


def _changes(
    lab: Analysis, name: str, title: str, cells: dict[tuple[str, str], tuple[Cell, Metric]], threshold: float
) -> None:
    grid: dict[str, dict[str, float | None]] = defaultdict(dict)
    texts, marked = {}, []
    for (row, column), (cell, metric) in cells.items():
        difference = cell.differences[metric.name]
        grid[row][column] = None if difference.mean is None else max(-1, min(1, -_harm(difference, metric)))
        if metric.rate and difference.mean and difference.relative is None:  # shaded by its size in points
            grid[row][column] = math.copysign(difference.mean, -_harm(difference, metric))
        if difference.relative is not None:
            said = formatting.percent(difference.relative, signed=True)
        elif difference.mean:
            said = f"0 \N{RIGHTWARDS ARROW} {formatting.amount(difference.mean, metric)}"
        else:
            said = formatting.UNMEASURED if difference.mean is None else "0 in both"
        texts[row, column] = _label(cell, said + (" *" if difference.significant else ""))
        marked += [(row, column)] if is_harm(difference, metric, threshold) else []
    items = max(cell.differences[metric.name].items for cell, metric in cells.values())
    tested = "* stands after Holm's correction (p < 0.05); any other change may be chance."
    note = (
        "As a share of the baseline, on the same items. "
        + f"Framed: worse by {formatting.percent(threshold)} or more. "
        + (tested if items >= MIN_ITEMS else f"With {plural(items, 'item')}, any change may be chance.")
    )
    with lab.figure(_name(lab, name), title=_title(lab, title), note=note + _flagged(lab)) as axes:
        charts.heatmap(axes, grid, "", rate=True, marked=marked, changes=texts)


def _measured(lab: Analysis, names: Iterable[str]) -> list[Metric]:
    known = [name for name in names if name in lab.metrics]
    return [lab.metrics[n] for n in known if any(cell.estimates[n].mean is not None for cell in lab.cells)]


def _basis(lab: Analysis, metric: Metric) -> str:
    estimates = [cell.estimates[metric.name] for cell in lab.cells if cell.estimates[metric.name].items]
    fewest, most = min(e.items for e in estimates), max(e.items for e in estimates)
    said = f"Means over {plural(most, 'item') if fewest == most else f'{fewest} to {most} items'}"
    lacking = {
        "there are too few items" if e.items < MIN_ITEMS else "all items agree"
        for e in estimates
        if e.low is None
    }
    why = " or ".join(sorted(lacking))
    if any(estimate.low is not None for estimate in estimates):
        said += f", with 95% intervals{f' except where {why}' if why else ''}."
    else:
        said += f". No intervals: {why}."
    failed = sum(cell.failed for cell in lab.cells)
    return f"{said} {failed} of {len(lab.trials)} runs failed." if failed else said


def _shown(cell: Cell, metric: Metric) -> Estimate:
    """In the unit that the axis names."""
    estimate, scale = cell.estimates[metric.name], 1 if metric.rate else formatting.scale_of(metric)
    mean, low, high = (value and value * scale for value in (estimate.mean, estimate.low, estimate.high))
    return Estimate(mean, low, high)


def _label(cell: Cell, text: str) -> str:
    return f"{text} (!)" if cell.problems else text


def _flagged(lab: Analysis) -> str:
    return " (!) An overlay did not take full effect." if any(cell.problems for cell in lab.cells) else ""


def _name(lab: Analysis, name: str) -> str:
    return f"{lab.cells[0].study}-{name}"


def _title(lab: Analysis, title: str) -> str:
    return f"{title} ({lab.cells[0].study})" if lab.cells[0].study else title
