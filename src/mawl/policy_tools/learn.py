"""Writes the least-privilege policy that recorded runs would have passed."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from mawl import semconv as sc
from mawl.content.markers import REDACTED
from mawl.context.runs import APP
from mawl.evaluation.simulator import PolicySimulator
from mawl.evaluation.words import plural
from mawl.policy.request import SERVER_UNKNOWN
from mawl.policy.schema import Policy
from mawl.policy_tools.learned_rules import RuleWriter
from mawl.policy_tools.learned_sources import EVERY_SOURCE
from mawl.policy_tools.observed import ObservedAgent, ObservedPermissions
from mawl.policy_tools.yaml_text import as_glob, as_yaml, pattern, patterns, slug, unique_name
from mawl.traces.model import Run, Step

_HEADROOM = {False: 2, True: 10}  # by whether the policy is open
_SPARE_CALLS = {False: 5, True: 50}  # twice a very small count leaves no room for a retry
# Under this the engine says what each call would be asked as, and where its targets came from.
_OBSERVING = {
    "version": 1,
    "mode": "audit",
    "default": "allow",
    "limits": {"depth": 10**9},
    "rules": [{"id": "any", "effect": "deny", "tool": "*", "when": {"targets": {"not_from": EVERY_SOURCE}}}],
}
_ABSOLUTE_PATH = re.compile(r"(?<![^\s=])(?:[A-Za-z]:[/\\]|/)\S*")
_SCRIPT = re.compile(r"([^\s/\\]+)\.(?:py|[cm]?js|ts|jar)\b")


@dataclass(frozen=True)
class Learned:
    text: str  # the policy file
    caveats: list[str]  # also at the top of the text


def learn(runs: Iterable[Run], *, is_open: bool = False) -> Learned:
    """Calls that a policy refused when they were recorded teach nothing."""
    simulator, observed = PolicySimulator(Policy.model_validate(_OBSERVING)), ObservedPermissions()
    [rule], tracker = simulator.engine.rules.all, simulator.enforcer.provenance
    assert tracker
    tracker.names_fields = True
    for run in runs:
        observed.runs += 1
        observed.has_agents |= any(step.kind == "agent" for step in run.steps)
        for case in simulator.cases(run):
            found = rule.found(case.request, rule.conditions[0]) if case.request.kind == "tool" else None
            observed.add(case, found or ())
    return Learned("\n".join(_Writer(observed, is_open).lines()) + "\n", observed.caveats())


class _Writer:
    """Names come from traces, so each is escaped, in a comment too."""

    def __init__(self, observed: ObservedPermissions, is_open: bool) -> None:
        self.observed, self.is_open = observed, is_open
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
            "rules": RuleWriter(observed, is_open=self.is_open).lines(),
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
        if agent.delegates and name != APP and not (agent.unseen_below or self.is_open):
            below = self.observed.tools_below(name) - self.marks.keys()
            body.append(f"passes: {patterns(below)}  # the ceiling on all below it")
        if agent.is_root and not agent.unseen_below:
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
        headroom, spare = _HEADROOM[self.is_open], _SPARE_CALLS[self.is_open]
        budget = {kind: max(headroom * count, count + spare) for kind, count in seen.items()}
        if (tokens := most("tokens")) and not most("uncounted"):
            seen["tokens"] = tokens
            budget["tokens"] = math.ceil(max(headroom * tokens, most("held") + 1) / 1000) * 1000
        return f"budget: {as_yaml(budget)}  # most seen: {', '.join(map(str, seen.values()))}"

    def _manifests(self) -> Iterator[str]:
        for name in sorted(self.observed.schemas - self.observed.tools.keys()) if self.is_open else ():
            yield f"{as_yaml(pattern(name) or '?')}: {{targets: []}}  # its arguments were not seen"
        for name, tool in sorted(self.observed.tools.items()):
            spec = {
                "delegates_to": tool.mark,
                "secrets": sorted(filter(None, map(pattern, tool.secrets))),
                "not_targets": tool.is_judged and list(dict.fromkeys(map(_path, tool.origins.untraceable))),
            }
            if name and (spec := {key: value for key, value in spec.items() if value}):
                yield f"{as_yaml(pattern(name))}: {as_yaml(spec)}"


def _path(keys: tuple[str, ...]) -> str:
    """As much of it as is plain names. The rest are keys that one run has made up."""
    return ".".join(takewhile(str.isidentifier, keys)) or slug(keys[0])


def _server(address: str) -> tuple[str, dict[str, object]]:
    """A name for a server, and a pattern that fits it on another machine too."""
    if address.startswith(("http://", "https://")):
        host = re.split(r"[/:?]", address.partition("//")[2])[0]
        # A server on this machine often gets a new port each time.
        return host, {"url": re.sub(r"(//(?:localhost|127\.0\.0\.1)):\d+/", r"\1:*/", as_glob(address))}
    if script := _SCRIPT.search(address):
        return script[1], {"command": "*" + _portable(address[script.start() :])}
    program, *rest = address.split() or [address]
    own_name = re.split(r"[/\\]", program)[-1]
    name = next((word for word in rest if word[0] != "-" and not _ABSOLUTE_PATH.match(word)), own_name)
    start = "*python*" if own_name.startswith("python") else "*" * (own_name != program) + as_glob(own_name)
    return name.rpartition("/")[2], {"command": " ".join([start, *map(_portable, rest)])}


def _portable(words: str) -> str:
    return as_glob(_ABSOLUTE_PATH.sub(REDACTED, words))
