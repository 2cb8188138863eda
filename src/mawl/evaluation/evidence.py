"""`Evidence`: a run's steps, indexed once for all rules and dimensions. Also the `Rule` type."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from mawl import semconv
from mawl.evaluation.attempts import Attempt, each_attempt, retried
from mawl.evaluation.error_results import returned_error
from mawl.evaluation.integration import fates_of
from mawl.evaluation.results import Severity
from mawl.evaluation.words import only_reads
from mawl.traces.dialects.mawl import wrote

if TYPE_CHECKING:
    from mawl.decisions import Decision
    from mawl.evaluation.manifests import Manifests
    from mawl.evaluation.thresholds import Thresholds
    from mawl.traces.model import Run, Step

APP = "app"  # the maker of calls that are outside any agent
_MODEL_MARKS = frozenset(
    {semconv.MODEL_SCRIPTED, semconv.PROMPT_NAME, semconv.PROMPTS, semconv.TOOLS_UNGATED}
)
_SIDE_EFFECTS = frozenset({"write", "execute", "external"})


class Fault(Struct):
    """One thing that a rule found. The rule adds its id, severity and advice to make it a finding."""

    message: str
    steps: Sequence[Step]  # that show it
    agent: str | None = None
    count: int = 1
    wasted: Sequence[Step] = ()  # work that the run could have done without
    subject: str | None = None  # the tool, delegate or model that it is about; by default the first step's


Faults = Mapping[str, Sequence[Fault]]  # by rule


class Rule(Struct, frozen=True):
    """A check over one run. Packages add theirs through the entry-point group `mawl.rules`."""

    id: str
    severity: Severity
    check: Callable[[Evidence], Iterable[Fault]]
    advice: str


class Denial(Struct):
    """A call that a policy refused, or would have."""

    step: Step
    rule: str | None
    verb: str  # "was denied", or how it falls short of that


class Signs(Struct, frozen=True, gc=False):
    """What a run has that a rule may need."""

    policy: bool
    failures: bool
    effects: bool
    equal_calls: bool
    delegating_tools: bool
    recurring_agents: bool
    marked_models: bool  # with a script, a prompt or an ungated request
    missing_spans: bool


class Evidence:
    """What a rule is given: the `run`, the `thresholds`, and the run's steps by kind."""

    def __init__(
        self,
        run: Run,
        thresholds: Thresholds,
        manifests: Manifests,
        previewed: Mapping[Step, Decision | None] | None,
        expected_agents: frozenset[str],
    ) -> None:
        self.run = run
        self.thresholds = thresholds
        self.manifests = manifests
        self.previewed = previewed
        self.expected_agents = expected_agents
        # Calls that ran. `tools` leaves out delegation tools and framework plumbing.
        self.agents: list[Step] = []
        self.models: list[Step] = []
        self.tools: list[Step] = []
        # Each agent run's own model, tool and MCP calls, delegation tools included.
        self.calls: dict[Step | None, list[Step]] = {}
        self.ruled: list[Step] = []
        self.unsuccessful: list[Step] = []
        self.offered: dict[str, set[str]] = {}  # by agent, the tools that its model could choose from
        # Tool calls that failed in words alone. Their `outcome` is "ok", and they are among `unsuccessful`.
        self.error_results: set[Step] = set()
        self.declares_effects = manifests.has_effects
        self._sort(run.steps)
        self.denials = self._denials() if self.ruled or self.unsuccessful or previewed else []
        self.has_equal_calls = _any_equal(self.tools)
        self.each_attempt = list(each_attempt(run, self.error_results)) if self.unsuccessful else []
        # Every try of each tool, model or delegate that failed at least once in an agent run.
        self.attempts: list[list[Attempt]] = retried(self.each_attempt) if self.unsuccessful else []
        # Whether each delegate's result was used, where the spans show it either way.
        self.fates = fates_of(run, self.calls)
        self.depth = 0
        seen, recurs, by_tool = set(), False, False
        for link in run.delegations:
            if link.depth > self.depth and not link.refused:
                self.depth = link.depth
            seen.add(link.source)
            recurs = recurs or link.target in seen
            seen.add(link.target)
            by_tool = by_tool or link.via is not None
        self.signs = Signs(
            policy=bool(self.ruled or self.denials) or previewed is not None,
            failures=bool(self.attempts),
            effects=self.declares_effects,
            equal_calls=self.has_equal_calls,
            delegating_tools=by_tool,
            recurring_agents=recurs,
            marked_models=_any_marked(self.models) or _any_marked(self.agents),
            missing_spans=bool(run.missing_parents or run.missing_children),
        )

    def _sort(self, steps: list[Step]) -> None:
        calls, models = self.calls, self.models
        for step in steps:
            kind = step.kind
            if step.ruling is not None:
                self.ruled.append(step)
            if step.outcome != "ok":
                self.unsuccessful.append(step)
                if step.outcome == "denied" and not _ran(step):
                    continue
            if kind == "model":
                models.append(step)
                if step.offered and step.agent is not None:
                    self.offered.setdefault(step.agent.name, set()).update(step.offered)
            elif kind == "tool":
                self._note_tool(step)
            elif kind != "mcp":
                if kind == "agent":
                    self.agents.append(step)
                continue
            if step.agent in calls:
                calls[step.agent].append(step)
            else:
                calls[step.agent] = [step]

    def _note_tool(self, step: Step) -> None:
        if step.delegation is None and not step.plumbing:
            self.tools.append(step)
            if semconv.TOOL_EFFECTS in step.attributes:
                self.declares_effects = True
        if returned_error(step):
            self.error_results.add(step)
            self.unsuccessful.append(step)

    @property
    def recorded_by_mawl(self) -> bool:
        return bool(self.ruled) or any(map(wrote, self.agents))

    def _denials(self) -> list[Denial]:
        found = {}
        for step in self.ruled:
            ruling = step.ruling
            if ruling is None or ruling.verdict == "allow":
                continue
            if ruling.verdict == "deny":
                verb = "was denied" if ruling.enforced else "would be denied outside audit mode"
                if ruling.enforced and step.attributes.get(semconv.POLICY_STAGE) == "result":
                    verb = "ran, and its result was withheld"
                found[step] = Denial(step, ruling.rule, verb)
            elif step.outcome == "denied":
                found[step] = Denial(step, ruling.rule, "was not approved")
        for step in self.unsuccessful:
            # A refusal also ends the steps around it; only the innermost is the denied call.
            if step.outcome == "denied" and step not in found and not _passes_on_denial(step):
                found[step] = Denial(step, None, "was denied")
        for step, decision in (self.previewed or {}).items():
            if decision is not None and decision.verdict == "deny" and step not in found:
                found[step] = Denial(step, decision.rule, "would be denied by the policy")
        return list(found.values())

    def effects(self, tool: Step) -> Sequence[str]:
        """What the policy, or else the span, declares that a tool does. Empty if nobody says."""
        return self.manifests.effects(tool.name) or names(tool, semconv.TOOL_EFFECTS)

    def has_side_effects(self, tool: Step) -> bool:
        return not _SIDE_EFFECTS.isdisjoint(self.effects(tool))

    def may_change_things(self, tool: Step) -> bool:
        """By its declared effects or, if it has none, by its name."""
        return self.has_side_effects(tool) if self.effects(tool) else not only_reads(tool.name)

    def succeeded(self, step: Step) -> bool:
        return step.outcome == "ok" and step not in self.error_results

    def had_no_effect(self, call: Step) -> bool:
        """Whether a call failed, was refused or still waits. A cancelled one may have had an effect."""
        if call.outcome == "denied":
            return call.attributes.get(semconv.POLICY_STAGE) != "result"
        if call.outcome == "interrupted":
            return not call.attributes.get(semconv.HANDED_OVER)
        return call.outcome == "failed" or call in self.error_results

    def own_tools(self, agent: Step | None) -> list[Step]:
        """The tool calls of one agent run that succeeded."""
        return [
            call
            for call in self.calls.get(agent, ())
            if call.kind == "tool" and call.delegation is None and not call.plumbing and self.succeeded(call)
        ]

    def distinct_calls(self, agent: Step | None) -> set[tuple[str, str, str | None]]:
        """Of those whose arguments are known: each one's name, and the keys of its arguments and result."""
        tools = self.own_tools(agent) if agent is not None else ()
        return {(tool.name, tool.input_key, tool.output_key) for tool in tools if tool.input_key is not None}


def _any_marked(steps: list[Step]) -> bool:
    return not all([step.attributes.keys().isdisjoint(_MODEL_MARKS) for step in steps])  # noqa: C419 - quicker


def _any_equal(tools: list[Step]) -> bool:
    """Whether two calls of a tool may have equal arguments. Keys are costly, so few are worked out."""
    by_name: dict[str, list[Step]] = {}
    for tool in tools:
        by_name.setdefault(tool.name, []).append(tool)
    for calls in by_name.values():
        if len(calls) == 1:
            continue
        if len(calls) == 2 and (one := calls[0].input) is not None and (other := calls[1].input) is not None:
            if one == other:
                return True
        elif len({call.input_key for call in calls}) < len(calls):
            return True
    return False


def _passes_on_denial(step: Step) -> bool:
    return step.ruling is not None or any(child.outcome == "denied" for child in step.children)


def _ran(step: Step) -> bool:
    """Whether a denied step had started: an agent that a denial ended, or a call whose result was refused."""
    return bool(step.children) or step.attributes.get(semconv.POLICY_STAGE) == "result"


def names(step: Step, attribute: str) -> Sequence[str]:
    """A span attribute that holds a list of names."""
    value = step.attributes.get(attribute)
    if not value:
        return ()
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]


def caller_of(step: Step) -> str:
    """The name of the agent that made a call."""
    if step.delegation is not None:
        return step.delegation.source
    return APP if step.agent is None else step.agent.name


def callee_of(step: Step) -> str | None:
    """The name of the tool, delegate or model that a step called."""
    if step.delegation is not None:
        return step.delegation.target
    return None if step.kind in ("agent", "workflow") else step.name


def subject_of(step: Step) -> str:
    """A call, as a message names it."""
    if step.delegation is not None:
        return f"delegation to {step.delegation.target}"
    if step.kind == "model":
        return f"call of model {step.name}"
    return f"start of {step.name}" if step.kind in ("agent", "workflow") else f"call of {step.name}"
