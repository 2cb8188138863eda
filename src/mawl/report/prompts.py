"""Terminal views of prompt files. Each takes what `--format json` prints."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from rich.console import Console

from mawl.evaluation.words import plural
from mawl.report.phrases import short_hash
from mawl.report.terminal import STYLES, plain, show, table

Record = dict[str, Any]


def print_list(console: Console, report: Record) -> None:
    grid = table("Prompt", "Version", "Type", "Hash", "Owner", "Purpose")
    for prompt in report["prompts"]:
        grid.add_row(
            plain(prompt["id"], "bold"),
            plain(prompt["version"]),
            prompt["type"],
            short_hash(prompt["hash"]) + ("" if prompt["sealed"] else " (unsealed)"),
            plain(prompt["owner"] or "-", most=30),
            plain(prompt["purpose"] or "-", most=120),
        )
    show(console, grid)


def print_prompt(console: Console, prompt: Record) -> None:
    console.print(plain(f"{prompt['id']} {prompt['version']}", "bold"))
    actions, expected, risks = prompt["allowed_actions"], prompt["expected_output"], prompt["known_risks"]
    facts: dict[str, list[str | None]] = {
        "File": [prompt["file"]],
        "Hash": [f"{prompt['hash']} ({'verified' if prompt['sealed'] else 'unsealed'})"],
        "Versions": [", ".join(prompt["versions"])],
        "Type": [prompt["type"]],
        "Owner": [prompt["owner"]],
        "Purpose": [prompt["purpose"]],
        "Agents": [", ".join(prompt["agents"])],
        "Known risks": ["none"] if risks == [] else risks or [],
        "Inputs": [f"{name}: {_schema(schema)}" for name, schema in prompt["inputs"].items()],
        "Expected output": [_json(expected) if isinstance(expected, dict) else expected],
        "Tools": [", ".join(actions["tools"])],
        "Delegates to": [", ".join(actions["delegates_to"])],
        "Capabilities": [", ".join(prompt["recommended_capabilities"])],
    }
    grid = table("", "")
    for label, lines in facts.items():
        for index, line in enumerate(filter(None, lines)):
            grid.add_row(plain("" if index else label, "dim"), plain(line))
    show(console, grid, 2)
    console.print()
    for line in prompt["template"].split("\n"):
        console.print(plain(line.expandtabs(4), most=len(line) * 4), soft_wrap=True)


def _schema(schema: Record) -> str:
    said = [
        value if key in ("type", "description") and isinstance(value, str) else f"{key} {_json(value)}"
        for key, value in schema.items()
    ]
    return ", ".join(said) or "any"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def print_lint(console: Console, report: Record) -> None:
    for remark in report["remarks"]:
        line = plain(f"{remark['file']}:{remark['line']}: ") + plain(
            remark["severity"], STYLES[remark["severity"]]
        )
        console.print(
            line + plain(f": {remark['message']}") + plain(f" [{remark['code']}]", "dim"), soft_wrap=True
        )
    counts = Counter(remark["severity"] for remark in report["remarks"])
    found = ", ".join(plural(count, severity) for severity, count in sorted(counts.items()))
    console.print(f"{plural(report['files'], 'file')}: {found or 'no problems found'}.")
    if not report["policy"]:
        console.print("Agents and tools were not checked; that takes --policy or --workflow.", style="dim")


def print_sealed(console: Console, report: Record) -> None:
    for sealed in report["sealed"]:
        console.print(plain(f"Sealed {sealed['prompt']} in {sealed['file']}"), soft_wrap=True)
    if unchanged := report["files"] - len(report["sealed"]):
        console.print(f"Already sealed: {plural(unchanged, 'file')}.")
