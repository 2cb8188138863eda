"""`Expect`: the assertions on runs that both specs and the pytest plugin use."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, Self, get_args

from mawl import semconv
from mawl._internal.documents import Invalid
from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.evaluation import RunResult, words
from mawl.policy import Policy, globs, load
from mawl.report import phrases
from mawl.testing import contents
from mawl.testing.observed import Observed, Wanted, conditions_on, ran, shown
from mawl.traces import Run, Step, resolve
from mawl.traces.model import Status

__tracebackhide__ = True

Arguments = Mapping[str, Any] | None


def expect(
    runs: Run | Iterable[Run] | str | os.PathLike[str],
    *,
    policy: Policy | str | os.PathLike[str] | None = None,
) -> Expect:
    """Assertions on `Run`s, or on those of a trace file, a run's id or `"last"`.

    `policy` informs the score, prices and `no_escalation`, as it does `mawl evaluate`.
    """
    damage = None
    if isinstance(runs, str | os.PathLike):
        reader = resolve(os.fspath(runs))
        runs = list(reader)
        damage = next((f"part of the trace is unreadable ({problem})" for problem in reader.problems), None)
    loaded = load(policy) if isinstance(policy, str | os.PathLike) else policy
    observed = Observed([runs] if isinstance(runs, Run) else list(runs), loaded, damage)
    return Expect(lambda: observed)


class Expect:
    """Each assertion returns this object, or raises `Unmet`; if the spans do not say, `Undecided`.

    Names are globs. `by` is the calling agent, `times` an exact count, and `args` maps an argument to its
    value or to a policy's operators, as in `{"amount": {"gt": 100}}`.
    """

    def __init__(self, observe: Callable[[], Observed]) -> None:
        self._observe = observe

    @property
    def runs(self) -> list[Run]:
        return list(self._observe().runs)

    def delegated_to(self, agent: str, *, by: str | None = None, times: int | None = None) -> Self:
        """The agent was given work, by a delegation or a hand-off that was not refused."""

        def counts(step: Step) -> bool:
            link = step.delegation
            return link is not None and step is link.child and not link.refused

        return self._count("a delegation to {}", _wanted(agent, by), counts, times)

    def used(
        self, tool: str, *, by: str | None = None, args: Arguments = None, times: int | None = None
    ) -> Self:
        """The tool ran and succeeded."""
        wanted = _wanted(tool, by, args)
        return self._count("{} to succeed", wanted, lambda s: s.kind == "tool" and s.outcome == "ok", times)

    def failed(
        self, name: str, *, by: str | None = None, error: str | None = None, times: int | None = None
    ) -> Self:
        """A tool, agent or model failed. `error` is the error's type, with or without its module."""

        def counts(step: Step) -> bool:
            types = step.error or "", words.error_name(step.error) or ""
            return step.outcome == "failed" and any(map(globs.matcher(error or "*"), types))

        return self._count(
            "{} to fail" + (f" with {error}" if error else ""), _wanted(name, by), counts, times
        )

    def denied(
        self,
        name: str,
        *,
        by: str | None = None,
        args: Arguments = None,
        rule: str | None = None,
        times: int | None = None,
    ) -> Self:
        """A call or a delegation was stopped before it ran. What audit mode lets through was not."""

        def counts(step: Step) -> bool:
            link = step.delegation
            # A refused delegation can have two denied steps, and is one denial.
            if link and link.child and step is link.via and not ran(link.child):
                return False
            rulings = (s.ruling for s in (step, link and link.via) if s and s.ruling)
            by_rule = rule is None or any(globs.matcher(rule)(ruling.rule or "") for ruling in rulings)
            return step.outcome == "denied" and not ran(step) and by_rule

        wanted, claim = _wanted(name, by, args), "{} to be denied" + (f" by the rule {rule}" if rule else "")
        seen = self._seen(claim.replace("{}", str(wanted), 1))
        if not any(step.ruling or step.outcome == "denied" for step in seen.steps):
            raise seen.undecided(claim.replace("{}", str(wanted), 1), "they hold no policy decisions")
        return self._count(claim, wanted, counts, times)

    def never_ran(self, name: str, *, by: str | None = None, args: Arguments = None) -> Self:
        """No such tool, agent or model got past the gate. One that ran and failed did."""
        wanted = _wanted(name, by, args)
        claim = f"{wanted} never to run"
        self._seen(claim).count(claim, wanted, ran, 0)
        return self

    def in_order(self, *names: str) -> Self:
        """Each first started after the one before it had succeeded, or from within that one.

        A name that is repeated stands for its next run.
        """
        claim = f"{_several(names)} in that order"
        seen, calls = self._each_ran(claim, names)
        seen.require_whole(claim)
        for (before, earlier), (after, later) in pairwise(zip(names, calls, strict=True)):
            first = later[0]
            if not any((s.outcome == "ok" and s.end <= first.start) or _led_to(s, first) for s in earlier):
                raise seen.unmet(claim, f"{after} started before {before} had succeeded")
        return self

    def in_parallel(self, *names: str) -> Self:
        """At some moment all were running, and none within another. Repeat a name for two runs of it."""
        claim = f"{_several(names)} to run in parallel"
        seen, _ = self._each_ran(claim, names)
        calls = [list(filter(ran, seen.named(Wanted(name)))) for name in names]
        for moment in {step.start for steps in calls for step in steps}:
            if _apart([[step for step in steps if step.start <= moment < step.end] for steps in calls], []):
                return self
        seen.require_whole(claim)
        raise seen.unmet(claim, "they were never all running side by side")

    def received(self, agent: str, text: str) -> Self:
        """The text was in what the agent started with: its task, or its first prompt."""
        claim = f"{agent} to receive {shown(_text(text))}"
        seen = self._seen(claim)
        contents.require(seen, claim, text, contents.handed_to(self._agents(seen, claim, agent)))
        return self

    def never_received(self, agent: str, text: str) -> Self:
        """The agent ran, and the text was in none of its tasks, prompts and tool results."""
        claim = f"{agent} never to receive {shown(_text(text))}"
        seen = self._seen(claim)
        contents.forbid(seen, claim, text, contents.seen_by(self._agents(seen, claim, agent), seen.steps))
        return self

    def answered(self, text: str) -> Self:
        """The text was in the last run's answer."""
        claim = f"the answer to hold {shown(_text(text))}"
        seen = self._seen(claim)
        contents.require(seen, claim, text, [contents.answer_of(max(seen.runs, key=lambda run: run.end))])
        return self

    def no_escalation(self) -> Self:
        """No agent asked for a tool above its chain's ceiling, or for a secret that it is not granted."""
        claim = "no escalation"
        seen = self._seen(claim)
        for run, result in zip(seen.runs, seen.results, strict=True):
            for finding in result.findings:
                if finding.rule == "permission-escalation":
                    raise seen.unmet(claim, finding.message)
            recorded = any(semconv.POLICY_DIGEST in step.attributes for step in run.steps)
            if not recorded and result.policy_check is None:
                raise seen.undecided(claim, "no policy says what the agents may do; give one")
            if not recorded and result.policy_check and result.policy_check["undecided"]:
                raise seen.undecided(claim, "the policy cannot decide some calls without their content")
        seen.require_whole(claim)
        return self

    def max_depth(self, depth: int) -> Self:
        """No chain of delegations was longer. A root agent's delegate has depth 1."""
        claim = f"a depth of at most {depth}"
        seen = self._seen(claim)
        links = [link for run in seen.runs for link in run.delegations if not link.refused]
        deepest = max(links, key=lambda link: link.depth, default=None)
        if deepest and not deepest.depth <= depth:
            raise seen.unmet(
                claim, f"{deepest.source} delegated to {deepest.target} at depth {deepest.depth}"
            )
        if not any(step.kind == "agent" for step in seen.steps):
            raise seen.undecided(claim, "no agent has a span")
        seen.require_whole(claim)
        return self

    def budget(
        self,
        *,
        tool_calls: int | None = None,
        model_calls: int | None = None,
        tokens: int | None = None,
        cost_usd: float | None = None,
        seconds: float | None = None,
    ) -> Self:
        """No run spent more than any of these."""
        given = zip(SPENDING, (tool_calls, model_calls, tokens, cost_usd, seconds), strict=True)
        limits = {kind: limit for kind, limit in given if limit is not None}
        if not limits:
            raise MawlError(f"a budget needs one or more of {', '.join(SPENDING)}")
        claim = "at most " + ", ".join(f"{limit:,} {kind}" for kind, limit in limits.items())
        seen = self._seen(claim)
        spending = [spent(run, result) for run, result in zip(seen.runs, seen.results, strict=True)]
        amounts = [(kind, each[kind]) for each in spending for kind in limits]
        for kind, amount in amounts:
            if amount is not None and not amount <= limits[kind]:
                raise seen.unmet(claim, f"{kind} came to {round(amount, 6):,}")
        if not any(step.kind == "model" for step in seen.steps) and limits.keys() & {"tokens", "cost_usd"}:
            raise seen.undecided(claim, "no model call has a span")
        for kind, amount in amounts:
            if amount is None:
                lacks = "token count" if kind == "tokens" else "price; a policy's `prices` can give one"
                raise seen.undecided(claim, f"a model call has no {lacks}")
        seen.require_whole(claim)
        return self

    def status(self, status: Status) -> Self:
        """Every run ended so: completed, failed, blocked (by a denial) or incomplete."""
        if status not in get_args(Status):
            raise MawlError(f"{status!r} is not a status; {suggest(status, get_args(Status))}")
        claim = f"the status {status}"
        seen = self._seen(claim)
        for run in seen.runs:
            if run.status != status:
                if run.status == "incomplete":
                    seen.require_whole(claim)
                raise seen.unmet(claim, f"that of run {run.id[:8]} is {run.status}")
        return self

    def min_score(self, score: float) -> Self:
        """Every run scored at least this, out of 100."""
        claim = f"a score of at least {score:g}"
        seen = self._seen(claim)
        for result in seen.results:
            if result.score is None:
                raise seen.undecided(claim, f"no dimension of run {result.id[:8]} could be measured")
            if not result.score >= score:
                found = "".join(f" {finding.message}" for finding in result.findings[:3])
                raise seen.unmet(claim, f"it is {result.score:g} ({phrases.basis(result)}).{found}")
        seen.require_whole(claim)
        return self

    def _seen(self, claim: str) -> Observed:
        seen = self._observe()
        if not seen.runs:
            raise seen.undecided(claim, "no agent, tool or model call was traced")
        return seen

    def _count(self, form: str, wanted: Wanted, counts: Callable[[Step], bool], times: int | None) -> Self:
        claim = form.replace("{}", str(wanted), 1) + ("" if times is None else f" {words.times(times)}")
        self._seen(claim).count(claim, wanted, counts, times)
        return self

    def _each_ran(self, claim: str, names: tuple[str, ...]) -> tuple[Observed, list[list[Step]]]:
        """For each name its calls, less one for each time that it has been named already."""
        seen, calls = self._seen(claim), []
        for position, name in enumerate(names):
            steps = list(filter(ran, seen.named(_wanted(name))))
            if not (left := steps[names[:position].count(name) :]):
                seen.require_whole(claim)
                only = f"{name} ran only {words.times(len(steps))}"
                raise seen.unmet(claim, only if steps else seen.absent(name))
            calls.append(left)
        return seen, calls

    @staticmethod
    def _agents(seen: Observed, claim: str, name: str) -> list[Step]:
        if agents := [step for step in seen.named(_wanted(name)) if step.kind == "agent" and ran(step)]:
            return agents
        seen.require_whole(claim)
        raise seen.unmet(claim, seen.absent(name).replace("nothing", "no agent", 1))


SPENDING = ("tool_calls", "model_calls", "tokens", "cost_usd", "seconds")


def spent(run: Run, result: RunResult) -> dict[str, float | None]:
    """None where the sum would leave out a call."""
    answered = [step.usage for step in run.steps if step.kind == "model" and step.outcome == "ok"]
    counted = all(u and u.input_tokens is not None and u.output_tokens is not None for u in answered)
    return {
        "tool_calls": sum(result.tool_calls.values()),
        "model_calls": result.usage.model_calls,
        "tokens": (phrases.total_tokens(result.usage) or 0) if counted else None,
        "cost_usd": result.usage.cost_usd if answered else 0,
        "seconds": result.seconds,
    }


def _wanted(name: str, by: str | None = None, args: Arguments = None) -> Wanted:
    try:
        return Wanted(_text(name), by if by is None else _text(by), conditions_on(args or {}))
    except Invalid as problem:
        raise MawlError(f"args.{'.'.join(map(str, problem.at))}: {problem}") from None


def _several(names: tuple[str, ...]) -> str:
    if len(names) < 2:
        raise MawlError("name two or more tools or agents, as separate arguments")
    return ", ".join(map(_text, names))


def _text(given: object) -> str:
    if not isinstance(given, str) or not given:
        raise MawlError(f"an assertion takes one name or text, and {given!r} is not one")
    return given


def _led_to(earlier: Step, later: Step) -> bool:
    """Whether `later` ran within `earlier`, or was handed its work by it."""
    pending, passed = [later], {later}
    for step in pending:
        link = step.delegation
        for above in (step.parent, step.agent, *((link.via, link.caller) if link else ())):
            if above is not None and above not in passed:
                passed.add(above)
                pending.append(above)
    return earlier is not later and earlier in passed


def _apart(choices: list[list[Step]], chosen: list[Step]) -> bool:
    """Whether one step can be taken from each list so that none is, or is within, another."""
    if not choices:
        return True
    return len({step for steps in choices for step in steps} - set(chosen)) >= len(choices) and any(
        _apart(choices[1:], [*chosen, step])
        for step in choices[0]
        if not any(step is other or _led_to(step, other) or _led_to(other, step) for other in chosen)
    )
