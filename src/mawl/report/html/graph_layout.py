"""Lays out the delegation graph: callers on the left, their delegates to the right."""

from __future__ import annotations

from dataclasses import dataclass, field

from mawl.evaluation.results import RunResult
from mawl.report.graph import Arrow, Node, graph_of
from mawl.report.phrases import clean, counted
from mawl.traces.model import Run

WIDTH, TITLE, LINE = 196, 34, 19  # of a box, its title and each tool in it
_GAP_X, _GAP_Y, _MARGIN = 104, 14, 6
_AGENTS, _TOOLS = 40, 6  # the most that are drawn, those with a failure or denial first


@dataclass(slots=True)
class Box:
    name: str
    label: str
    trouble: str  # such as "failed", if no arrow says so
    severity: str | None  # of its worst finding
    tools: list[tuple[str, Arrow]] = field(default_factory=list)
    more: int = 0
    column: int = 0
    x: float = 0
    y: float = 0

    @property
    def height(self) -> int:
        lines = len(self.tools) + bool(self.more)
        return TITLE + (lines * LINE + 5 if lines else 0)


@dataclass(slots=True)
class Curve:
    path: str
    arrow: Arrow
    x: float  # of its label
    y: float


@dataclass(slots=True)
class Drawing:
    boxes: list[Box]
    curves: list[Curve]
    width: float
    height: float
    left_out: int  # agents
    unseen: str  # what went wrong among those, such as "2 failed"
    sizes: tuple[int, int, int] = (WIDTH, TITLE, LINE)


def draw(run: Run, result: RunResult) -> Drawing:
    graph = graph_of([run])
    names = {node.id: node.name for node in graph.nodes}
    worst = {f.agent: f.severity for f in reversed(result.findings) if f.severity != "info"}
    agents = [node for node in graph.nodes if node.kind == "agent"]
    troubled = {
        end for arrow in graph.edges if arrow.failed or arrow.denied for end in (arrow.source, arrow.target)
    }
    drawn = {node.id for node in sorted(agents, key=lambda n: not (n.label or n.id in troubled))[:_AGENTS]}
    boxes = {
        node.id: Box(node.name, _shortened(node.name, 19 - len(node.label)), node.label, worst.get(node.name))
        for node in agents
        if node.id in drawn
    }
    arrows = []
    unseen: list[Node | Arrow] = [node for node in agents if node.id not in drawn]
    for arrow in sorted(graph.edges, key=lambda arrow: not (arrow.failed or arrow.denied)):
        box = boxes.get(arrow.source)
        if box is None or (arrow.kind != "call" and arrow.target not in boxes):
            unseen.append(arrow)
        elif arrow.kind != "call":
            arrows.append(arrow)
        elif len(box.tools) < _TOOLS or arrow.failed or arrow.denied:
            box.tools.append((_shortened(names[arrow.target], max(8, 25 - len(arrow.label))), arrow))
        else:
            box.more += 1
    height = _place(boxes, arrows)
    curves = [_curve(arrow, boxes[arrow.source], boxes[arrow.target]) for arrow in arrows]
    width = max([box.x + WIDTH for box in boxes.values()] + [curve.x + 30 for curve in curves], default=0)
    troubles = counted({word: sum(getattr(one, word) for one in unseen) for word in ("failed", "denied")})
    return Drawing(list(boxes.values()), curves, width + _MARGIN, height, len(agents) - len(boxes), troubles)


def _shortened(name: str, most: int) -> str:
    """From the middle, since names that are alike tend to differ at the end."""
    half = (most - 1) // 2
    return clean(name if len(name) <= most else f"{name[: most - 1 - half]}…{name[-half:]}")


def _place(boxes: dict[str, Box], arrows: list[Arrow]) -> float:
    """Put each agent one column right of the first that reaches it, and return the drawing's height."""
    placed: list[str] = []
    targets = {arrow.target for arrow in arrows}
    for root in sorted(boxes, key=lambda node: node in targets):
        wave = [] if root in placed else [root]
        for node in wave:
            reached = {arrow.target for arrow in arrows if arrow.source == node}
            for target in (other for other in boxes if other in reached and other not in (*placed, *wave)):
                boxes[target].column = boxes[node].column + 1
                wave.append(target)
        placed += wave
    columns: dict[int, list[Box]] = {}
    for node in placed:
        columns.setdefault(boxes[node].column, []).append(boxes[node])
    heights = {at: sum(box.height + _GAP_Y for box in column) - _GAP_Y for at, column in columns.items()}
    tallest = max(heights.values(), default=0)
    for at, column in columns.items():
        y = _MARGIN + (tallest - heights[at]) / 2
        for box in column:
            box.x, box.y = _MARGIN + at * (WIDTH + _GAP_X), y
            y += box.height + _GAP_Y
    return tallest + 2 * _MARGIN


def _curve(arrow: Arrow, source: Box, target: Box) -> Curve:
    y1, y2 = source.y + TITLE / 2, target.y + TITLE / 2
    if target.column > source.column:
        x1, x2 = source.x + WIDTH, target.x - 2
        bend1 = bend2 = (x1 + x2) / 2
    elif target.column < source.column:  # back, a little below the way out
        x1, x2, y1, y2 = source.x, target.x + WIDTH + 2, y1 + 11, y2 + 11
        bend1 = bend2 = (x1 + x2) / 2
    else:  # within a column: round its right side, further out on the way up
        x1, x2, y1, y2 = source.x + WIDTH, target.x + WIDTH + 2, y1 + 7, y2 - 7
        bend1 = bend2 = x1 + (44 if y2 > y1 else 76)
    t = 0.5 if target.column == source.column else 0.68
    x = (1 - t) ** 3 * x1 + 3 * t * (1 - t) * ((1 - t) * bend1 + t * bend2) + t**3 * x2
    y = y1 + (y2 - y1) * t * t * (3 - 2 * t)
    return Curve(f"M{x1:g} {y1:g}C{bend1:g} {y1:g} {bend2:g} {y2:g} {x2:g} {y2:g}", arrow, round(x), round(y))
