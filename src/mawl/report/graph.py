"""Who delegated to whom and who called what, and that as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from mawl.evaluation.evidence import APP
from mawl.report.outline import trouble
from mawl.report.phrases import clean
from mawl.traces.model import Mode, Run, StepKind


class Node(Struct):
    id: str
    kind: StepKind  # a model or an MCP request has a node only if a call of it went wrong
    name: str
    failed: int = 0  # of an agent's runs, those that failed or were denied with no arrow to say so
    denied: int = 0

    @property
    def label(self) -> str:
        return ", ".join(word for word in ("failed", "denied") if getattr(self, word))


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

    def node(kind: StepKind, name: str) -> Node:
        return nodes.setdefault((kind, name), Node(f"n{len(nodes)}", kind, name))

    def arrow(source: Node, target: Node, kind: Mode | Literal["call"]) -> Arrow:
        found = arrows.setdefault((source.id, target.id, kind), Arrow(source.id, target.id, kind))
        found.count += 1
        return found

    for run in runs:
        troubles = {step: kind for step in run.steps if (kind := trouble(step))}
        for step in run.steps:
            if step.kind == "agent":
                agent = node("agent", step.name)
                if step.delegation is None:
                    agent.failed += troubles.get(step) == "failed"
                    agent.denied += troubles.get(step) == "denied"
        for link in run.delegations:
            drawn = arrow(node("agent", link.source), node("agent", link.target), link.mode)
            drawn.denied += link.refused
            drawn.failed += any(troubles.get(step) == "failed" for step in (link.via, link.child) if step)
        troubled = {(step.kind, step.name) for step in troubles}
        for step in run.steps if tools else ():
            is_call = step.kind not in ("agent", "workflow") and step.delegation is None
            if is_call and (
                (step.kind == "tool" and not step.plumbing) or (step.kind, step.name) in troubled
            ):
                caller = node("agent", step.agent.name if step.agent else APP)
                drawn = arrow(caller, node(step.kind, step.name), "call")
                drawn.failed += troubles.get(step) == "failed"
                drawn.denied += troubles.get(step) == "denied"
    return Graph(list(nodes.values()), list(arrows.values()))


def mermaid(graph: Graph) -> str:
    lines = ["flowchart LR"]
    for node in graph.nodes:
        label = f'"{_quoted(node.name)}: {node.label}"' if node.label else f'"{_quoted(node.name)}"'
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
