"""Cross-checks the parts of a workflow. Each check raises `Invalid`, with the location of the fault."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from mawl._internal.documents import Invalid
from mawl._internal.suggestions import nearest, suggest
from mawl.context.runs import APP
from mawl.policy.globs import is_glob, matcher, overlaps
from mawl.policy_tools.reach import listed
from mawl.workflows import memory
from mawl.workflows.protocols import settings as protocol
from mawl.workflows.spec.schema import FINISH, Agent, Spec, Step, delegation_tool
from mawl.workflows.spec.to_policy import askable, built_in

_TYPO = 0.8  # how alike two names must be for one to be taken as a slip for the other


def check(spec: Spec, root: str) -> None:
    _names(spec)
    _layout(spec)
    for name, agent in spec.agents.items():
        with within("agents", name):
            _agent(spec, agent)
    for name, step in spec.steps.items():
        with within("steps", name):
            _step(spec, step)
    _order(spec)
    _guards(spec, root)
    with within("memory"):
        spec.memory.check(spec.roster)
    with within("protocol"):
        spec.protocol.check(spec.roster)


@contextmanager
def within(*at: str | int) -> Iterator[None]:
    try:
        yield
    except Invalid as problem:
        raise Invalid(str(problem), *at, *problem.at) from None


def _known(noun: str, name: str, known: Collection[str], *at: str | int) -> None:
    if not any(map(matcher(name), known)):
        advice = suggest(name, known) if known else "the workflow has none"
        raise Invalid(f"no {noun} is named {name!r}; {advice}", *at)


def _one(noun: str, name: str, known: Collection[str], *at: str | int) -> None:
    _known(noun, name, known, *at)
    if is_glob(name):
        raise Invalid(f"name one {noun}, and no pattern", *at)


def _names(spec: Spec) -> None:
    for name in (APP, FINISH):
        if name in spec.agents:
            raise Invalid(f"mawl has its own use for the name {name}; choose another", "agents", name)
    if spec.name and (spec.name in (*spec.agents, APP) or is_glob(spec.name)):
        raise Invalid("the root agent takes this name, so no agent may have it, and it has no * ? [", "name")
    for name, tool in spec.tools.items():
        if tool.defined and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise Invalid("a tool's name has up to 64 letters, digits, _ and -", "tools", name)
        if tool.defined and name in map(delegation_tool, spec.agents):
            raise Invalid("this is the name of the tool that delegates to that agent", "tools", name)
        if tool.defined and any(name in built_in(spec, agent) for agent in spec.agents):
            raise Invalid("the memory or the protocol has a tool of this name; choose another", "tools", name)
    reached: dict[object, str] = {}
    for name, server in spec.mcp_servers.items():
        if (first := reached.setdefault(server.url or tuple(server.argv), name)) != name:
            raise Invalid(f"a policy could not tell this server from {first}", "mcp_servers", name)


def _layout(spec: Spec) -> None:
    for key, name in (("lead", spec.lead), ("verifier", spec.verifier)):
        if name:
            _one("agent", name, spec.agents, key)
    for index, name in enumerate(spec.team or ()):
        _one("agent", name, spec.agents, "team", index)
        if name in (spec.leader, *spec.members[:index]):
            raise Invalid(f"{name} is {'the lead' if name == spec.leader else 'listed twice'}", "team", index)
    if spec.verifier == spec.leader:
        raise Invalid("the lead cannot verify its own draft", "verifier")
    layout = spec.arrangement
    if (layout == "steps") != bool(spec.steps):
        message = f"{layout} would run none of the steps; remove one of the two keys"
        raise Invalid(message if spec.steps else "there are no steps", "layout")
    fewest = {"lead": 0, "steps": 0, "open-debate": 2}.get(layout, 1)
    if len(spec.members) < fewest:
        raise Invalid(f"{layout} needs a team of at least {fewest}, besides the lead", "layout")


def _agent(spec: Spec, agent: Agent) -> None:
    defined = [name for name, tool in spec.tools.items() if tool.defined]
    for index, name in enumerate(agent.delegates_to or ()):
        _known("agent", name, spec.agents, "delegates_to", index)
    for index, name in enumerate(agent.mcp_servers or ()):
        _known("MCP server", name, spec.mcp_servers, "mcp_servers", index)
    if agent.mcp_servers and not agent.tools:
        raise Invalid('a server\'s tools need a grant too; list them in tools, or write ["*"]', "mcp_servers")
    # Only a server can say which tools it has, so those of an agent with one are checked when it connects.
    for index, name in enumerate(() if agent.mcp_servers else agent.tools or ()):
        if name in spec.tools and name not in defined and not is_glob(name):
            raise Invalid(f"the tool {name} has neither a function nor returns", "tools", index)
        _known("tool", name, defined, "tools", index)
    callable_ = [*defined, *(agent.tools or ()), *map(delegation_tool, spec.agents)]
    for index, line in enumerate(() if agent.mcp_servers else agent.script):
        for name in line.call or ():
            if name not in callable_ and (near := nearest(name, callable_, _TYPO)):
                raise Invalid(f"no tool is named {name!r}; did you mean {near!r}?", "script", index, "call")


def _step(spec: Spec, step: Step) -> None:
    _one("agent", step.agent, spec.agents, "agent")
    for index, name in enumerate(step.depends_on):
        _one("step", name, spec.steps, "depends_on", index)
    for index, name in enumerate(step.needs):
        if name in spec.steps and not any(name in agent.capabilities for agent in spec.agents.values()):
            raise Invalid(f"needs lists capabilities; to wait for {name}, write depends_on", "needs", index)
    if step.output_schema is not None and step.output_schema.get("type") != "object":
        raise Invalid("a step's output is text or a JSON object; write type: object", "output_schema")
    for path in step.success:
        subject, _, rest = path.partition(".")
        if subject == "output" and rest:
            _field(step, rest.partition(".")[0], "success", path)
    if not spec.agents[step.agent].mcp_servers:
        counted(spec, step)


def _field(step: Step, name: str, *at: str) -> None:
    if step.output_schema is None:
        raise Invalid("only a step with an output_schema has fields in its output", *at)
    fields = step.output_schema.get("properties", {})
    if name not in fields and (near := nearest(name, fields, _TYPO)):
        raise Invalid(f"the output has no field {name!r}; did you mean {near!r}?", *at)


def counted(spec: Spec, step: Step, served: Collection[str] = ()) -> None:
    """A count of calls that its agent cannot make is always 0, whatever the agent's delegates do."""
    tools = [*(name for name, tool in spec.tools.items() if tool.defined), *served]
    others = [*built_in(spec, step.agent), *map(delegation_tool, askable(spec, step.agent))]
    granted = [*filter(matcher(spec.agents[step.agent].tools or ()), tools), *others]
    for path in step.success:
        subject, _, name = path.partition(".")
        if subject == "calls" and name not in granted:
            _one("tool", name, [*tools, *others, *map(delegation_tool, spec.agents)], "success", path)
            raise Invalid(f"only {step.agent}'s own calls count, and it cannot call {name}", "success", path)


def _guards(spec: Spec, root: str) -> None:
    """A rule, manifest, gate or ceiling with a misspelt name would guard nothing, and in silence."""
    tools = [
        *(name for name, tool in spec.tools.items() if tool.defined),
        *(name for agent in spec.agents.values() for name in agent.tools or ()),
        *map(delegation_tool, spec.agents),
        *(memory.TOOL, protocol.TOOL),  # whether or not they are on, since a patch may turn them on
    ]
    agents = [*spec.agents, root, APP]
    known = {"tool": tools, "delegate": agents, "agent": agents, "mcp": list(spec.mcp_servers)}

    def each(key: str, names: Iterable[str], *at: str | int) -> None:
        for name in names:
            if not overlaps(known[key], name):
                _known({"delegate": "agent", "mcp": "MCP server"}.get(key, key), name, known[key], *at)

    for index, rule in enumerate(spec.rules):
        for key in known:
            each(key, listed(getattr(rule, key)), "rules", index, key)
    for name, tool in spec.tools.items():
        each("tool", [name], "tools", name)
        each("tool", (gate.tool for gate in tool.gates), "tools", name, "after")
    for name, agent in spec.agents.items():
        each("tool", agent.passes if isinstance(agent.passes, list) else (), "agents", name, "passes")


def _order(spec: Spec) -> None:
    try:
        graphlib.TopologicalSorter({name: step.depends_on for name, step in spec.steps.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        message = f"these steps wait for each other: {' -> '.join(cycle)}"
        raise Invalid(message, "steps", cycle[0], "depends_on") from None
