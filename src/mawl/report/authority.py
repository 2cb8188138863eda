"""Terminal views of policies, permissions, servers and tasks. Each takes what `--format json` prints."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich.console import Console

from mawl.evaluation.words import plural, text_of
from mawl.report.phrases import duration
from mawl.report.terminal import STYLES, plain, print_flaws, show, table

Record = dict[str, Any]
_TOTAL_KEYS = ("per", "within", "resets")


def print_check(console: Console, report: Record) -> None:
    for remark in report["remarks"]:
        line = plain(f"{report['file']}:{remark['line']}: ")
        line.append(remark["severity"], STYLES.get(remark["severity"], "dim"))
        console.print(
            line + plain(f": {remark['message']}") + plain(f" [{remark['code']}]", "dim"), soft_wrap=True
        )
    counts = Counter(remark["severity"] for remark in report["remarks"])
    found = ", ".join(
        plural(counts[severity], severity) for severity in ("error", "warning") if counts[severity]
    )
    console.print(plain(f"{report['file']}: {found or 'no problems found'}."), soft_wrap=True)


def print_preview(console: Console, report: Record) -> None:
    changes, undecided = report["changes"], report["undecided"]
    if changes:
        _print_calls(console, changes, ("change", "why"), _change)
    if undecided:
        _print_calls(console, undecided, ("cannot be decided",), lambda call: (call["reason"],))
    total = sum(report["decisions"].values())
    unknown = f", and {len(undecided):,} cannot be decided" if undecided else ""
    said = f"Of {plural(total, 'decision')} in {plural(report['runs'], 'run')}, "
    console.print(f"{said}{f'{len(changes):,}' if changes else 'none'} would change{unknown}.")
    if report["uncaptured_runs"]:
        console.print("`mawl run --record` records arguments and results.", style="dim")
    print_flaws(console, report["problems"])


def _change(call: Record) -> tuple[str, str]:
    return f"{call['before']} -> {call['after']}", ": ".join(filter(None, (call["rule"], call["reason"])))


def _print_calls(
    console: Console,
    calls: list[Record],
    headers: Sequence[str],
    describe: Callable[[Record], tuple[str, ...]],
) -> None:
    """Calls that are alike share a row, the commonest first."""
    alike: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for call in calls:
        name = call["name"] if call["kind"] == "tool" else f"{call['kind']} {call['name']}"
        alike[call["agent"], name, *describe(call)].append(call)
    groups = sorted(alike.items(), key=lambda group: -len(group[1]))
    rows = [(len(same), *row, same[0]["run"][:8]) for row, same in groups]
    _print_table(console, ("calls", "agent", "call", *headers, "first in"), rows, right="calls")
    console.line()


def print_permissions(console: Console, agent: Record) -> None:
    audit = " (audit mode: nothing is blocked)" if agent["mode"] == "audit" else ""
    console.print(plain(agent["agent"], "bold") + plain(audit))
    zone = agent["timezone"]
    delegates = [
        f"{d['name']} ({_terms(d, zone)})" if d["rules"] else d["name"] for d in agent["delegates_to"]
    ]
    budgets = agent["budget"] if isinstance(agent["budget"], list) else [agent["budget"]]
    _print_facts(
        console,
        ("delegates to", _joined(delegates)),
        ("MCP servers", "any" if agent["mcp_servers"] is None else _joined(agent["mcp_servers"])),
        ("passes on", "no ceiling" if agent["passes"] is None else _joined(agent["passes"])),
        *(("budget", _amounts(budget) + _total(budget, zone)) for budget in budgets if budget),
        ("context", _joined(agent["context"], None)),
        *((f"withheld below {above}", _joined(tools)) for above, tools in agent["withheld_by"].items()),
    )
    console.line()
    rows = [
        (
            tool["name"] + (f" on {tool['server']}" if tool["server"] else ""),
            f"through {' > '.join(tool['through'])}"
            if tool["through"]
            else f"its own ({tool['granted_by']})",
            _joined([*(tool["effects"] or ()), *([f"{tool['risk']} risk"] if tool["risk"] else ())], "-"),
            _terms(tool, zone),
        )
        for tool in agent["tools"]
    ]
    _print_table(console, ("tool", "reached", "effects", "terms"), rows, empty="It can reach no tool.")


def _terms(grant: Record, zone: str) -> str:
    terms = [
        *(f"after {gate if isinstance(gate, str) else _gate(gate)}" for gate in grant.get("after", ())),
        *(f"within what {agent} passes" for agent in grant.get("within_ceiling_of", ())),
        *([f"by handing back to {grant['handed_back_to']}"] if grant.get("handed_back_to") else ()),
        *(f"{rule['effect']}{_if(rule)}{_total(rule, zone)} ({rule['id']})" for rule in grant["rules"]),
    ]
    return "; ".join(terms)


def _if(section: Record) -> str:
    tests = [
        f"{path} {operator} {json.dumps(operand, default=str)}"
        for path, tests in section.get("when", {}).items()
        for operator, operand in tests.items()
    ]
    return f" if {' and '.join(tests)}" if tests else ""


def _total(section: Record, zone: str) -> str:
    """Whose total a rule or budget means, and over what time."""
    per = section.get("per")
    return (
        (f" per {per if isinstance(per, str) else ' and '.join(per)}" if per else "")
        + (f" within {section['within']}" if "within" in section else "")
        + (f", reset {section['resets']} in {zone}" if "resets" in section else "")
    )


def _gate(gate: Record) -> str:
    same = [mine if mine == theirs else f"{mine} (its {theirs})" for mine, theirs in gate["same"]]
    return (
        str(gate["tool"])
        + (f" with the same {' and '.join(same)}" if same else "")
        + (f" within {gate['within']}" if gate["within"] else "")
        + _if(gate)
        + (", once for each" if gate["once"] else "")
    )


def print_agents(console: Console, report: Record) -> None:
    rows = [
        (
            agent["name"] + (" (not in the policy)" if agent["in_policy"] is False else ""),
            agent["tasks"],
            agent["denied"],
            _joined(agent["delegated_to"], "-"),
            _joined(agent["tools_used"], "-"),
        )
        for agent in report["agents"]
    ]
    headers = "agent", "tasks", "denied", "delegated to", "tools used"
    _print_table(console, headers, rows, right="tasks,denied", empty="No agent is known.")


def print_servers(console: Console, report: Record) -> None:
    if not report["servers"]:
        console.print("No MCP server is in the policy or the runs.")
    for position, server in enumerate(report["servers"]):
        console.line(bool(position))
        unnamed = " (not in the policy)" if server["in_policy"] is False else ""
        console.print(plain(server["name"], "bold") + plain(unnamed), soft_wrap=True)
        _print_facts(
            console,
            ("trust", "trusted" if server["trusted"] else "untrusted: its results taint the caller"),
            ("matches", server["matches"]),
            ("reached as", _joined([a for a in server["addresses"] if a != server["name"]], None)),
            ("open to", _joined(server["open_to"], None)),
            ("used by", _joined(server["used_by"], None)),
        )
        console.line()
        rows = [
            (tool["name"], tool["calls"], tool["denied"], _joined(tool["definitions"], "-"), _pin(tool))
            for tool in server["tools"]
        ]
        headers = "tool", "calls", "denied", "definition", "pin"
        _print_table(console, headers, rows, right="calls,denied", empty="No call to it is recorded.")


def _pin(tool: Record) -> str:
    if tool["pin"]:
        return f"CHANGED from {tool['pin']}" if tool["changed"] else "pinned"
    return "none, and it CHANGED" if tool["changed"] else "none"


def print_workflows(console: Console, report: Record) -> None:
    for position, run in enumerate(report["runs"]):
        console.line(bool(position))
        console.print(
            plain(f"run {run['id']}", "bold") + plain(f"  {run['status']}, {duration(run['seconds'])}")
        )
        rows = [
            (
                task["id"],
                "  " * min(task["depth"], 8) + task["agent"],
                _origin(task) or "-",
                task["outcome"],
                duration(task["seconds"]),
                *(task[key] for key in ("tool_calls", "model_calls", "tokens", "denied")),
            )
            for task in run["tasks"]
        ]
        headers = "task", "agent", "from", "outcome", "time", "tools", "models", "tokens", "denied"
        _print_table(console, headers, rows, right=",".join(headers[4:]), empty="No agent ran.")
        for refused in run["refused"]:
            console.print(plain(f"Refused: {refused['from']} to {refused['to']}.", STYLES["bad"]))


def print_task(console: Console, task: Record) -> None:
    console.print(plain(f"task {task['id']}", "bold") + plain(f"  {task['agent']}, {task['outcome']}"))
    size = None if task["input_bytes"] is None else f"{plural(task['input_bytes'], 'byte')}, not captured"
    used = [plural(task["tool_calls"], "tool call"), plural(task["model_calls"], "model call")]
    used += [plural(task["tokens"], "token")] if task["tokens"] else []
    _print_facts(
        console,
        ("run", task["run"]),
        ("from", _origin(task) or "nobody: it is a root agent"),
        ("chain", " > ".join(map(str, task["chain"])) or None),
        ("decision", _ruling(task["decision"])),
        ("why", task["reason"]),
        ("asked", size if task["input"] is None else text_of(task["input"])),
        ("answered", None if task["output"] is None else text_of(task["output"])),
        ("tainted", "yes, when it started" if task["tainted"] else None),
        *(
            (f"{what} {fate}", None if names is None else _joined(names))
            for what in ("tools", "servers", "context")
            for fate, names in task[what].items()
        ),
        ("budget at start", _amounts(task["budget_left"] or {}) or None),
        ("used itself", ", ".join([*used, duration(task["seconds"])])),
    )
    console.line()
    rows = [
        (call["kind"], call["name"], call["outcome"], _ruling(call["decision"])) for call in task["calls"]
    ]
    _print_table(console, ("kind", "call", "outcome", "decision"), rows, empty="It made no call.")


def _origin(task: Record) -> str | None:
    how = " (hand-off)" if task["mode"] == "pass_control" else ""
    return f"{task['from']}{how}" if task["from"] else None


def _ruling(decision: Record | None) -> str | None:
    if decision is None:
        return None
    notes = [decision["rule"], None if decision["enforced"] else "not enforced"]
    return f"{decision['verdict']} ({', '.join(filter(None, notes))})"


def _amounts(budget: Record) -> str:
    return ", ".join(f"{kind} {most}" for kind, most in budget.items() if kind not in _TOTAL_KEYS)


def _joined(names: Iterable[object], none: str | None = "none") -> str | None:
    return ", ".join(map(str, names)) or none


def _print_facts(console: Console, *facts: tuple[str, object]) -> None:
    grid = table("", "")
    for label, value in facts:
        if value is not None:
            grid.add_row(plain(label, "dim"), plain(value, most=600))
    show(console, grid, indent=2)


def _print_table(
    console: Console,
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    right: str = "",
    empty: str = "",
) -> None:
    if not rows:
        console.print(empty)
        return
    grid = table(*headers, right=right)
    for row in rows:
        grid.add_row(*(plain("-" if cell is None else cell) for cell in row))
    show(console, grid)
