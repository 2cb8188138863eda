"""Lists agents, permissions, MCP servers and tasks, from a policy and from recorded runs.

Each function returns plain data, which is also what `--format json` prints. None means not recorded.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mawl import semconv as sc
from mawl._internal.suggestions import nearest
from mawl.context.runs import APP
from mawl.errors import MawlError
from mawl.evaluation.recorded import caller_of, names, server_of
from mawl.policy.directory import Directory
from mawl.policy.globs import covers, overlaps
from mawl.policy.request import SERVER_SELF, SERVER_UNKNOWN
from mawl.policy.schema import Policy
from mawl.policy_tools.reach import Grant, Reach
from mawl.traces.model import Run, Step

Record = dict[str, Any]
_RULE_TERMS = {"id", "effect", "when", "per", "within", "resets"}


def permissions(policy: Policy, agent: str) -> Record:
    reach = Reach(policy)
    if not covers([*reach.agents, APP], agent):
        raise _unknown(f"the policy has no agent {agent!r}", agent, reach.agents)
    spec = reach.directory.agent(agent)

    def described(grant: Grant) -> Record:
        rules = [rule.model_dump(include=_RULE_TERMS, exclude_none=True) for rule in grant.rules]
        return {"name": grant.name, "granted_by": grant.source, "rules": rules}

    def tool(grant: Grant) -> Record:
        manifest = reach.directory.tool(grant.name)
        return {
            **described(grant),
            "through": list(grant.chain[1:]),
            "within_ceiling_of": list(grant.within),
            "handed_back_to": grant.handed_back_to,
            "server": grant.server,
            "effects": manifest.effects,
            "risk": manifest.risk,
            "after": [
                gate if isinstance(gate, str) else gate.model_dump() | {"same": gate.pairs}
                for gate in manifest.after
            ],
        }

    return {
        "agent": agent,
        "policy": policy.name,
        "mode": policy.mode,
        "tools": [tool(grant) for grant in reach.tools(agent)],
        "delegates_to": [described(grant) for grant in reach.grants(agent, "delegate")],
        "mcp_servers": spec.mcp_servers,
        "passes": reach.directory.passes(agent),
        "withheld_by": reach.withheld(agent),
        "budget": spec.model_dump(exclude_none=True).get("budget", {}),
        "timezone": policy.timezone,
        "context": spec.context,
    }


def agents(policy: Policy | None, runs: Iterable[Run]) -> list[Record]:
    """The agents that a policy names or that ran, with what each was seen to do."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    tools: dict[str, set[str]] = defaultdict(set)
    delegates: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        for step in run.steps:
            if step.kind == "agent" and step.outcome != "denied":
                counts[step.name]["tasks"] += 1
            elif step.outcome == "denied":
                counts[caller_of(step)]["denied"] += 1
            elif _is_tool_call(step):
                tools[caller_of(step)].add(step.name)
        for delegation in run.delegations:
            if not delegation.refused:
                delegates[delegation.source].add(delegation.target)
    named = policy.agents if policy else {}
    return [
        {
            "name": name,
            "in_policy": covers(named, name) if policy else None,
            "tasks": counts[name]["tasks"],
            "denied": counts[name]["denied"],
            "tools_used": sorted(tools[name]),
            "delegated_to": sorted(delegates[name]),
        }
        for name in sorted({*named, *counts, *tools})
    ]


def servers(policy: Policy | None, runs: Iterable[Run], wanted: str | None = None) -> list[Record]:
    """The MCP servers that a policy names or that were called. Nothing is started or connected to."""
    directory = Directory(policy) if policy else None
    calls: dict[str, list[Step]] = {name: [] for name in policy.mcp_servers} if policy else {}
    for step in (step for run in runs for step in run.steps):
        address = server_of(step)
        if address and address != SERVER_SELF and not (address == SERVER_UNKNOWN and step.plumbing):
            name = directory.server(address) if directory else step.attributes.get(sc.MCP_SERVER)
            calls.setdefault(str(name or address), []).append(step)
    if wanted is not None:
        chosen = [wanted] if wanted in calls else [name for name in calls if wanted in name]
        if not chosen:
            raise _unknown(f"no MCP server {wanted!r} is in the policy or the runs", wanted, calls)
        calls = {name: calls[name] for name in chosen}
    return [_server(name, steps, policy, directory) for name, steps in calls.items()]


def _server(name: str, steps: list[Step], policy: Policy | None, directory: Directory | None) -> Record:
    spec = policy.mcp_servers.get(name) if policy else None
    by_tool: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if not step.plumbing:
            by_tool[step.name].append(step)

    def tool(tool_name: str, calls: list[Step]) -> Record:
        digests = (call.attributes.get(sc.TOOL_DEFINITION) for call in calls)
        seen = list(dict.fromkeys(str(digest) for digest in digests if digest))
        pin = directory.tool(tool_name).pin if directory else None
        return {
            "name": tool_name,
            "calls": len(calls),
            "denied": sum(call.outcome == "denied" for call in calls),
            "definitions": seen,
            "pin": pin,
            "changed": len({*seen, *filter(None, [pin])}) > 1,
        }

    recorded_trust = any(step.attributes.get(sc.MCP_TRUSTED) is True for step in steps)
    return {
        "name": name,
        "in_policy": spec is not None if policy else None,
        "matches": spec and (spec.command or spec.url),
        "addresses": sorted({str(server_of(step)) for step in steps}),
        "trusted": bool(spec and spec.trusted) if policy else recorded_trust,
        "open_to": [
            agent
            for agent in (policy.agents if policy else ())
            if directory
            and ((own := directory.agent(agent).mcp_servers) is None or (spec and overlaps(own, name)))
        ],
        "used_by": sorted({caller_of(step) for calls in by_tool.values() for step in calls}),
        "tools": [tool(*item) for item in sorted(by_tool.items())],
    }


def workflow(run: Run) -> Record:
    return {
        "id": run.id,
        "status": run.status,
        "seconds": _seconds(run.start, run.end),
        "tasks": [_task(step, own) for step, own in _own_calls(run).items()],
        "refused": [
            {"from": delegation.source, "to": delegation.target, "span_id": delegation.span_id}
            for delegation in run.delegations
            if delegation.refused
        ],
    }


def task(runs: Iterable[Run], wanted: str) -> Record:
    """One agent run, by its task id or span id or the start of either."""
    prefix = wanted.lower()
    found = [
        (run, step)
        for run in runs
        for step in run.steps
        if step.kind == "agent"
        and prefix
        and (_id(step).startswith(prefix) or step.span_id.startswith(prefix))
    ]
    if not found:
        raise MawlError(f"no task has the id {wanted!r}; `mawl workflow inspect RUN` lists a run's tasks")
    if len(found) > 1:
        raise MawlError(f"{wanted} is the start of {len(found)} task ids: give more of it")
    [(run, step)] = found
    get, calls = step.attributes.get, _own_calls(run)[step]
    budget = None
    with suppress(TypeError, ValueError, RecursionError):
        budget = json.loads(get(sc.BUDGET_LEFT, ""))
    return {
        **_task(step, calls),
        "run": run.id,
        "chain": names(step, sc.DELEGATION_CHAIN),
        "reason": get(sc.DELEGATION_REASON),
        "decision": _decision(step)
        or (step.delegation and step.delegation.via and _decision(step.delegation.via)),
        "tainted": get(sc.TAINTED),
        "input": step.input,
        "input_bytes": step.input_size,
        "output": step.output,
        "tools": {"granted": get(sc.TOOLS_GRANTED), "withheld": get(sc.TOOLS_WITHHELD)},
        "servers": {"granted": get(sc.SERVERS_GRANTED), "withheld": get(sc.SERVERS_WITHHELD)},
        "context": {"granted": get(sc.CONTEXT_GRANTED), "withheld": get(sc.CONTEXT_WITHHELD)},
        "budget_left": budget if isinstance(budget, dict) else None,
        "calls": [
            {"kind": call.kind, "name": call.name, "outcome": call.outcome, "decision": _decision(call)}
            for call in calls
            if not call.plumbing
        ],
    }


def _task(step: Step, calls: list[Step]) -> Record:
    ran = [call for call in calls if call.outcome != "denied"]
    usages = [call.usage for call in ran if call.kind == "model"]
    counts = [n for usage in usages for n in ((usage.input_tokens, usage.output_tokens) if usage else [None])]
    delegation = step.delegation
    return {
        "id": _id(step),
        "agent": step.name,
        "from": delegation and delegation.source,
        "mode": delegation and delegation.mode,
        "depth": delegation.depth if delegation else 0,
        "outcome": step.outcome,
        "seconds": _seconds(step.start, step.end),
        "tool_calls": sum(map(_is_tool_call, ran)),
        "model_calls": len(usages),
        "tokens": None if None in counts else sum(filter(None, counts)),
        "denied": len(calls) - len(ran),
    }


def _own_calls(run: Run) -> dict[Step, list[Step]]:
    calls: dict[Step, list[Step]] = {step: [] for step in run.steps if step.kind == "agent"}
    for step in run.steps:
        if step.kind in ("tool", "model", "mcp") and step.agent in calls:
            calls[step.agent].append(step)
    return calls


def _decision(step: Step) -> Record | None:
    ruling = step.ruling
    return {"verdict": ruling.verdict, "rule": ruling.rule, "enforced": ruling.enforced} if ruling else None


def _is_tool_call(step: Step) -> bool:
    return step.kind == "tool" and not step.plumbing and not step.delegation


def _id(step: Step) -> str:
    return str(step.attributes.get(sc.TASK_ID) or step.span_id)


def _seconds(start: int, end: int) -> float:
    return round((end - start) / 1e9, 3)


def _unknown(message: str, name: str, known: Iterable[str]) -> MawlError:
    near = nearest(name, known)
    return MawlError(f"{message}; did you mean {near!r}?" if near else message)
