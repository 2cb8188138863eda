"""Writes the least-privilege policy that recorded runs would have passed."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mawl import semconv as sc
from mawl.context.runs import APP
from mawl.evaluation.simulator import PolicySimulator
from mawl.evaluation.words import name_parts, plural
from mawl.policy.request import SERVER_UNKNOWN
from mawl.policy.schema import Policy
from mawl.policy_tools.observed import ObservedAgent, ObservedPermissions
from mawl.policy_tools.yaml_text import as_glob, as_yaml, int_if_whole, pattern, patterns, slug, unique_name
from mawl.traces.model import Run, Step

HEADROOM = 2
_SPARE_CALLS = 5  # twice a very small count leaves no room for a retry
# The last word of an argument that holds a number but no quantity.
_LABELS = re.compile(
    r"u?id|uuid|key|no|nr|number|code|pin|zip|phone|port|account|version|year|date|time(stamp)?|at"
)
_SCRIPT = re.compile(r"([^\s/\\]+)\.(?:py|[cm]?js|ts|jar)\b")


@dataclass(frozen=True)
class Learned:
    text: str  # the policy file
    caveats: list[str]  # also at the top of the text


def learn(runs: Iterable[Run]) -> Learned:
    """Calls that a policy refused when they were recorded teach nothing."""
    # Under this policy the engine says what each call would be asked as, and refuses next to nothing.
    simulator = PolicySimulator(
        Policy.model_validate({"version": 1, "default": "allow", "limits": {"depth": 10**9}})
    )
    observed = ObservedPermissions()
    for run in runs:
        observed.runs += 1
        observed.has_agents |= any(step.kind == "agent" for step in run.steps)
        for case in simulator.cases(run):
            observed.add(case)
    return Learned("\n".join(_Writer(observed).lines()) + "\n", observed.caveats())


class _Writer:
    """Names come from traces, so each is escaped and quoted, and none goes in a comment."""

    def __init__(self, observed: ObservedPermissions) -> None:
        self.observed = observed
        self.marks = {name: tool.mark for name, tool in observed.tools.items() if tool.mark}
        self.server_names: dict[str, str] = {}  # by address
        self.servers: dict[str, dict[str, object]] = {}
        for address, step in sorted(observed.servers.items()):
            if address != SERVER_UNKNOWN:
                self._name_server(address, step)

    def _name_server(self, address: str, step: Step) -> None:
        stem, spec = _server(address)
        if step.attributes.get(sc.MCP_TRUSTED) is True:
            spec["trusted"] = True
        stem = slug(str(step.attributes.get(sc.MCP_SERVER) or stem))
        name = next((name for name, other in self.servers.items() if other == spec), None)
        name = name or unique_name(stem, [*self.servers, "self"])
        self.server_names[address], self.servers[name] = name, spec

    def lines(self) -> Iterator[str]:
        observed = self.observed
        runs = plural(observed.runs, "run")
        yield f"# Learned from {runs}. It allows what was done there, good or bad: read it first."
        yield from (f"# {caveat}" for caveat in observed.caveats())
        yield "version: 1"
        yield "mode: enforce  # audit records each decision and blocks nothing"
        yield "default: deny"
        sections = {
            "agents": (
                line for name, agent in observed.agents.items() if name for line in self._agent(name, agent)
            ),
            "mcp_servers": (f"{as_yaml(name)}: {as_yaml(spec)}" for name, spec in self.servers.items()),
            "tools": self._manifests(),
            "rules": self._rules(),
        }
        for title, section in sections.items():
            if body := [f"  {line}" for line in section]:
                yield from (f"{title}:", *body)
        if observed.depth and not observed.split:
            yield f"limits: {{depth: {observed.depth}}}  # the deepest seen"

    def _agent(self, name: str, agent: ObservedAgent) -> Iterator[str]:
        servers = set() if SERVER_UNKNOWN in agent.servers else {self.server_names[a] for a in agent.servers}
        lists = {
            "tools": agent.tools - self.marks.keys(),
            "delegates_to": agent.delegates,
            "mcp_servers": servers,
            "context": agent.context,
        }
        body = [f"{key}: {patterns(names)}" for key, names in lists.items() if names]
        if agent.delegates and name != APP and not agent.unseen_below:
            body.append(f"passes: {patterns(agent.below - self.marks.keys())}  # the ceiling on all below it")
        if agent.spent and not agent.unseen_below:
            body.append(self._budget(list(agent.spent.values())))
        yield f"{as_yaml(pattern(name))}:{'' if body else ' {}'}"
        yield from (f"  {line}" for line in body)

    def _budget(self, runs: list[Counter[tuple[str, str]]]) -> str:
        def most(kind: str) -> int:
            return max(
                sum(n for (k, name), n in run.items() if k == kind and name not in self.marks) for run in runs
            )

        seen = {"tool_calls": most("tool_calls")}
        if calls := most("model_calls"):  # with none seen, the model's client may not have been traced
            seen["model_calls"] = calls
        budget = {kind: max(HEADROOM * count, count + _SPARE_CALLS) for kind, count in seen.items()}
        if (tokens := most("tokens")) and not most("uncounted"):
            seen["tokens"] = tokens
            budget["tokens"] = math.ceil(HEADROOM * tokens / 1000) * 1000
        return f"budget: {as_yaml(budget)}  # most seen: {', '.join(map(str, seen.values()))}"

    def _manifests(self) -> Iterator[str]:
        for name, tool in sorted(self.observed.tools.items()):
            spec = {"delegates_to": tool.mark, "secrets": sorted(filter(None, map(pattern, tool.secrets)))}
            if name and (spec := {key: value for key, value in spec.items() if value}):
                yield f"{as_yaml(pattern(name))}: {as_yaml(spec)}"

    def _rules(self) -> Iterator[str]:
        ids: list[str] = []
        for name, tool in sorted(self.observed.tools.items()):
            for keys, largest in sorted(tool.largest.items()) if name and tool.side_effects else ():
                hidden = any(keys[:length] in tool.irregular for length in range(len(keys) + 1))
                hidden |= tool.defaults_unseen and tool.numeric[keys] < tool.calls
                if tool.blind or tool.mark or hidden or _LABELS.fullmatch("".join(name_parts(keys[-1])[-1:])):
                    continue
                bound, path = int_if_whole(max(HEADROOM * largest, 0)), ".".join(keys)
                # A missing value meets a deny rule, so one that is sometimes left out must be there to count.
                tests = {"exists": True, "gt": bound} if tool.numeric[keys] < tool.calls else {"gt": bound}
                ids.append(unique_name(f"cap-{slug(name)}-{slug(path)}", ids))
                yield f"- id: {ids[-1]}"
                yield "  effect: deny  # or approve, to ask a person"
                yield f"  tool: {patterns([name]) if ',' in name else as_yaml(pattern(name))}"
                condition = as_yaml({f"args.{path}": tests})
                yield f"  when: {condition}  # largest seen: {int_if_whole(largest)}"
                yield f"  reason: {as_yaml(f'The {path} may be at most {bound}.')}"
        if self.observed.served:
            when = {"context.mcp.method": {"in": sorted(self.observed.served)}}
            yield f"- {as_yaml({'id': 'serve', 'effect': 'allow', 'mcp': 'self', 'when': when})}"


def _server(address: str) -> tuple[str, dict[str, object]]:
    """A name for a server, and a pattern that fits it on another machine too."""
    if address.startswith(("http://", "https://")):
        host = re.split(r"[/:?]", address.partition("//")[2])[0]
        # A server on this machine often gets a new port each time.
        return host, {"url": re.sub(r"(//(?:localhost|127\.0\.0\.1)):\d+/", r"\1:*/", as_glob(address))}
    if script := _SCRIPT.search(address):
        return script[1], {"command": "*" + as_glob(address[script.start() :])}
    program, *rest = address.split() or [address]
    name = re.split(r"[/\\]", next((w for w in rest if w[0] != "-"), program))[-1]
    return name, {"command": as_glob(address)}
