"""Collects the permissions that each agent used in recorded runs, for `learn` to write as a policy."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mawl import semconv as sc
from mawl.evaluation import recorded
from mawl.evaluation.simulator import Case
from mawl.evaluation.words import plural
from mawl.policy.conditions import number
from mawl.policy.estimates import Estimates
from mawl.policy.provenance.lookup import Found
from mawl.policy.request import SERVER_SELF, SERVER_UNKNOWN, Request
from mawl.policy_tools.learned_sources import ObservedTargets
from mawl.policy_tools.yaml_text import pattern, patterns
from mawl.traces.model import Step

Keys = tuple[str, ...]


@dataclass
class ObservedAgent:
    tools: set[str] = field(default_factory=set)
    delegates: set[str] = field(default_factory=set)
    servers: set[str] = field(default_factory=set)  # addresses
    context: set[str] = field(default_factory=set)
    is_root: bool = False
    unseen_below: bool = False  # a delegate under it worked in some other trace
    # What it and those below it used in each run or conversation. Tools are counted by name.
    spent: dict[object, Counter[tuple[str, str]]] = field(default_factory=lambda: defaultdict(Counter))


@dataclass
class ObservedTool:
    calls: int = 0
    started: set[str | None] = field(default_factory=set)  # the agent that each call started, if any
    secrets: set[str] = field(default_factory=set)
    side_effects: bool = False
    undeclared: bool = False  # some call had no declared effects
    origins: ObservedTargets = field(default_factory=ObservedTargets)
    blind: bool = False  # some call's arguments were not recorded
    defaults_unseen: bool = False  # some call was recorded without the defaults that the tool got
    largest: dict[Keys, float] = field(default_factory=dict)
    numeric: Counter[Keys] = field(default_factory=Counter)
    irregular: set[Keys] = field(default_factory=set)  # paths that held something other than a number

    @property
    def mark(self) -> str | None:
        target = next(iter(self.started)) if len(self.started) == 1 else None
        return target if target and pattern(target) == target else None

    @property
    def is_judged(self) -> bool:
        """Whether rules on its arguments are wanted, and can be learned."""
        return self.side_effects and not (self.blind or self.mark)

    def always_shows(self, keys: Keys) -> bool:
        """Whether each call is known to have had a number there, or nothing."""
        is_irregular = any(keys[:length] in self.irregular for length in range(len(keys) + 1))
        return not is_irregular and not (self.defaults_unseen and self.numeric[keys] < self.calls)


class ObservedPermissions:
    def __init__(self) -> None:
        self.runs = self.depth = self.refused = self.loops = 0
        self.has_agents = False
        self.uncaptured = False  # whether `mawl run --record` would have recorded more
        self.split = False  # whether any agent has `unseen_below`
        self.agents: dict[str, ObservedAgent] = defaultdict(ObservedAgent)
        self.tools: dict[str, ObservedTool] = defaultdict(ObservedTool)
        self.servers: dict[str, Step] = {}  # a call to each address
        self.schemas: set[str] = set()  # tools that a model asked for, and that passed no hook
        self.served: set[str] = set()  # the MCP methods, other than tool calls, that this process answered

    def add(self, case: Case, found: Iterable[Found]) -> None:
        """`found` is where the call's targets came from."""
        step, request = case.step, case.request
        chain = request.actor.authority.chain
        state = request.actor.run.state  # a budget lasts for the run, or the conversation that a scope names
        for owner in request.actor.authority.owners[1:]:
            self.agents[owner].is_root |= owner == chain[1]
            self._count(self.agents[owner].spent[state.turn.subject if state.turn else state], step, request)
        if not recorded.ran(step) and not self._tool_ran_first(step, request):
            self.refused += 1
            return
        if request.kind == "delegate":
            self._add_delegation(case)
        elif request.kind == "model":
            self.schemas.update(recorded.names(step, sc.TOOLS_UNGATED))
            if request.carries:
                self.agents[chain[-1]].context.update(request.carries)
        else:
            self._add_call(step, request)
            for one in found:
                self.tools[step.name].origins.add(request, one)

    @staticmethod
    def _tool_ran_first(step: Step, request: Request) -> bool:
        """A tool whose hand-off was refused had itself been allowed."""
        return request.kind == "tool" and step.attributes.get(sc.TARGET_NAMED_BY) == "late"

    @staticmethod
    def _count(spent: Counter[tuple[str, str]], step: Step, request: Request) -> None:
        if request.kind == "tool":
            spent["tool_calls", step.name] += 1
        elif request.kind == "model":
            spent["model_calls", ""] += 1
            counts = (step.usage.input_tokens, step.usage.output_tokens) if step.usage else (None,)
            spent["tokens", ""] += sum(filter(None, counts))
            held = Estimates({}).usage(request)[:2]  # while in flight, which calls beside it must allow for
            spent["held", ""] += max(sum(filter(None, counts)), sum(filter(None, held)))
            spent["uncounted", ""] += None in counts and (step.outcome != "denied" or step.usage is not None)

    def _add_delegation(self, case: Case) -> None:
        request = case.request
        if not request.starts_root:
            self.agents[request.actor.name].delegates.add(request.name)
            hands_back = bool(request.handed_off) and request.hands_back
            self.loops += request.name in request.actor.authority.chain[1:] and not hands_back
            self.depth = max(self.depth, 0 if hands_back else request.actor.depth + 1)
        if case.step.delegation and not case.step.delegation.child:
            self.split = True
            for name in request.actor.authority.chain[1:]:
                self.agents[name].unseen_below = True
        self.agents[request.name].context.update(request.carries)
        if request.via and case.step.attributes.get(sc.TARGET_NAMED_BY) is None:
            self.tools[request.via].started.add(request.name)  # the gate may need a mark for it
        self._add_server(case.step, request)

    def _add_call(self, step: Step, request: Request) -> None:
        self._add_server(step, request)
        if request.kind == "mcp":
            self.served.update([step.name] if request.server == SERVER_SELF else [])
            return
        tool = self.tools[step.name]
        self.agents[request.actor.name].tools.add(step.name)
        link = step.delegation
        tool.calls += 1
        tool.started.add(link.target if link and not link.refused else None)
        tool.secrets.update(request.secrets)
        tool.side_effects |= request.effects is None or bool(set(request.effects) - {"read"})
        tool.undeclared |= request.effects is None
        tool.defaults_unseen |= isinstance(request.arguments, recorded.Partial)
        tool.blind |= not isinstance(step.input, dict)
        self.uncaptured |= tool.blind and step.attributes.get(sc.CAPTURE) != "replay"
        for keys, value in _leaves(request.arguments):
            if isinstance(value, int | float) and number(value) is not None and abs(value) < 1e99:
                tool.numeric[keys] += 1
                tool.largest[keys] = max(value, tool.largest.get(keys, value))
            elif value is not None:
                tool.irregular.add(keys)

    def _add_server(self, step: Step, request: Request) -> None:
        if request.server not in (None, SERVER_SELF):
            self.agents[request.actor.name].servers.add(request.server)
            self.servers.setdefault(request.server, step)

    def tools_below(self, name: str) -> set[str]:
        """All that are granted to an agent that it can reach. A later turn may start at any of those."""
        below = list(self.agents[name].delegates)
        for agent in below:
            below += self.agents[agent].delegates.difference(below)
        return {tool for agent in below for tool in self.agents[agent].tools}

    def caveats(self) -> list[str]:
        blind = sum(tool.blind and tool.side_effects and not tool.mark for tool in self.tools.values())
        undeclared = [name for name, tool in self.tools.items() if tool.undeclared and not tool.mark]
        judged = ((name, tool.origins) for name, tool in self.tools.items() if tool.is_judged)
        unguarded = [f"{name}.{'.'.join(keys)}" for name, seen in judged for keys in seen.untraceable]
        redacted = [name for name, tool in self.tools.items() if tool.is_judged and tool.origins.hidden]
        said = [
            (schemas := self.schemas - self.tools.keys())
            and f"These passed no hook, so nothing is checked for them until they do: {patterns(schemas)}.",
            redacted
            and f"These had redacted targets, to be held if they have no source: {patterns(redacted)}.",
            undeclared
            and f"These declare no effects, and are taken to write: {patterns(undeclared)}. "
            "Mark each that only reads, under tools, with {effects: [read]}.",
            unguarded
            and f"These had values with no source, so no rule checks theirs: {patterns(unguarded)}.",
            blind
            and f"No amount or target is checked for {plural(blind, 'tool')} whose arguments "
            f"were not recorded{'; record with `mawl run --record`' * self.uncaptured}.",
            self.refused
            and f"Left out {plural(self.refused, 'call')} that a policy refused at the time. "
            "That policy's rules are not carried over.",
            self.loops
            and f"{plural(self.loops, 'delegation')} went to an agent further up its own chain. "
            "That is refused as a loop whenever the task is the same.",
            self.runs == 1
            and not self.has_agents
            and "This run has no agent. Outside an agent or mawl.scope each call is a run of its own, so "
            "record with --out FILE and learn from the whole file.",
            self.split
            and "Some delegates' work is not in their delegator's trace, so the agents above them have no "
            "ceiling or budget, and depth has no limit.",
            SERVER_UNKNOWN in self.servers
            and "The traces do not say how some MCP servers were reached, "
            "so the agents that used them have no mcp_servers list.",
        ]
        return [caveat for caveat in said if isinstance(caveat, str)]


def _leaves(value: object, keys: Keys = ()) -> Iterator[tuple[Keys, object]]:
    """Each value that a condition's path can name, outside lists."""
    if not isinstance(value, dict):
        yield keys, value
        return
    for key, item in value.items():
        if isinstance(key, str) and key and "." not in key and pattern(key) == key:
            yield from _leaves(item, (*keys, key))
