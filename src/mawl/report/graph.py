"""Who delegated to whom and who called what, and that as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from mawl.evaluation.evidence import APP
from mawl.report.phrases import clean
from mawl.traces.model import Run, Step


class Node(Struct):
    id: str
    kind: Literal["agent", "tool"]
    name: str


class Arrow(Struct):
    source: str = field(name="from")
    target: str = field(name="to")
    kind: Literal["return_to_caller", "pass_control", "call"]
    count: int = 0
    failed: int = 0
    denied: int = 0

    @property
    def label(self) -> str:
        parts = ["hand-off"] if self.kind == "pass_control" else []
        parts += [f"×{self.count}"] if self.count > 1 else []  # noqa: RUF001
        for word, count in (("failed", self.failed), ("denied", self.denied)):
            parts += [word if self.count == 1 else f"{count} {word}"] if count else []
        return ", ".join(parts)


class Graph(Struct):
    nodes: list[Node]
    edges: list[Arrow]


def graph_of(runs: Iterable[Run], *, tools: bool = True) -> Graph:
    nodes: dict[tuple[str, str], Node] = {}
    arrows: dict[tuple[str, str, str], Arrow] = {}

    def node(kind: Literal["agent", "tool"], name: str) -> str:
        return nodes.setdefault((kind, name), Node(f"n{len(nodes)}", kind, name)).id

    def count(blank: Arrow, step: Step | None, refused: bool) -> None:
        arrow = arrows.setdefault((blank.source, blank.target, blank.kind), blank)
        arrow.count += 1
        arrow.denied += refused
        arrow.failed += step is not None and step.outcome == "failed"

    for run in runs:
        for step in run.steps:
            if step.kind == "agent":
                node("agent", step.name)
        for link in run.delegations:
            arrow = Arrow(node("agent", link.source), node("agent", link.target), link.mode)
            count(arrow, link.child or link.via, link.refused)
        for step in run.steps if tools else ():
            if step.kind == "tool" and step.delegation is None and not step.plumbing:
                caller = node("agent", step.agent.name if step.agent else APP)
                count(Arrow(caller, node("tool", step.name), "call"), step, step.outcome == "denied")
    return Graph(list(nodes.values()), list(arrows.values()))


def mermaid(graph: Graph) -> str:
    lines = ["flowchart LR"]
    for node in graph.nodes:
        label = f'"{_quoted(node.name)}"'
        lines.append(f"    {node.id}[{label}]" if node.kind == "agent" else f"    {node.id}([{label}])")
    for arrow in graph.edges:
        line = {"return_to_caller": "-->", "pass_control": "==>", "call": "-.->"}[arrow.kind]
        label = f'|"{arrow.label}"|' if arrow.label else ""
        lines.append(f"    {arrow.source} {line}{label} {arrow.target}")
    if troubled := [str(index) for index, arrow in enumerate(graph.edges) if arrow.failed or arrow.denied]:
        lines.append(f"    linkStyle {','.join(troubled)} stroke:#d1242f,color:#d1242f")
    return "\n".join(lines) + "\n"


def _quoted(name: str) -> str:
    """Mermaid reads HTML, Markdown and its own directives inside a label, so all punctuation is spelt out."""
    return re.sub(r"[^\w .-]", lambda match: f"#{ord(match[0])};", clean(name, 80)).strip() or "unnamed"
