"""`evaluate` and `Evaluator`: apply the rules and dimensions to runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from mawl import semconv
from mawl.errors import MawlError
from mawl.evaluation.advice import advice_for
from mawl.evaluation.completeness import flaws, note_flaws, what_is_missing
from mawl.evaluation.dimensions import DIMENSIONS, score_of
from mawl.evaluation.evidence import Evidence, Fault, Faults, Rule, Signs, callee_of
from mawl.evaluation.manifests import Manifests
from mawl.evaluation.passed_context import passed_size
from mawl.evaluation.prompts import prompts_by_agent
from mawl.evaluation.resource_usage import critical_path, usage_by_agent
from mawl.evaluation.results import SEVERITIES, Counts, Dimension, Edge, Finding, Report, RunResult, Summary
from mawl.evaluation.rules import BUILT_IN, FAILED_RUN, installed_rules, may_fire, validate
from mawl.evaluation.thresholds import Thresholds
from mawl.traces import Reader, Run, Step, resolve
from mawl.traces.filters import whose

if TYPE_CHECKING:
    from mawl.decisions import Decision
    from mawl.evaluation.judge import Judge
    from mawl.policy.schema import Policy

Source: TypeAlias = str | PathLike[str] | Run | Iterable["Source"]


def evaluate(
    *sources: Source,
    policy: Policy | str | PathLike[str] | None = None,
    thresholds: Thresholds | None = None,
    rules: Iterable[Rule] = (),
    ignore: Iterable[str] = (),
    expected_agents: Iterable[str] = (),
    judge: Judge | None = None,
    baseline: Source | None = None,
    ignore_arguments: Iterable[str] = (),
) -> Report:
    """Score the runs in `sources`: trace files, folders, globs, run ids, `"last"`, or `Run`s.

    `policy` is checked against every call, and its manifests inform the rules. `rules` are added to the
    built-in and installed ones, and those named in `ignore` are left out. `baseline` holds known-good
    runs to set each run's side effects against, but for `ignore_arguments`. Bad input raises `MawlError`.
    """
    evaluator = Evaluator(
        policy=policy,
        thresholds=thresholds,
        rules=rules,
        ignore=ignore,
        expected_agents=expected_agents,
        judge=judge,
        baseline=baseline,
        ignore_arguments=ignore_arguments,
    )
    return Evaluation(evaluator, open_sources(sources)).report()


_NAME, _SPAN_ID = attrgetter("name"), attrgetter("span_id")
_UNSAMPLED = Dimension(None, "The run was not sampled. Only its denials and approvals are on record.")


class Evaluator:
    """Scores one run at a time. It takes the options of `evaluate`."""

    def __init__(
        self,
        *,
        policy: Policy | str | PathLike[str] | None = None,
        thresholds: Thresholds | None = None,
        rules: Iterable[Rule] = (),
        ignore: Iterable[str] = (),
        expected_agents: Iterable[str] = (),
        judge: Judge | None = None,
        baseline: Source | None = None,
        ignore_arguments: Iterable[str] = (),
    ) -> None:
        if isinstance(policy, str | PathLike):
            from mawl.policy import load

            policy = load(Path(policy))
        self._policy = policy
        self._manifests = Manifests(policy)
        self.thresholds = thresholds or Thresholds()
        self._expected = _names(expected_agents)
        self._judge = judge
        known = [*BUILT_IN, *installed_rules(), *rules]
        if baseline is not None:
            from mawl.evaluation.baseline import Baseline

            known += Baseline(self._known_good(baseline), _names(ignore_arguments)).rules()
        ignored = _names(ignore)
        validate(known, ignored)
        wanted = [rule for rule in known if rule.id not in ignored]
        self.rules = sorted(wanted, key=lambda rule: -SEVERITIES.index(rule.severity))
        self._rules_for: dict[Signs, list[Rule]] = {}

    def __call__(self, run: Run) -> RunResult:
        previewed = self._preview(run)
        evidence = Evidence(run, self.thresholds, self._manifests, previewed, self._expected)
        faults, findings = self._apply_rules(evidence)
        dimensions = {
            name: _UNSAMPLED if run.unsampled else measure(evidence, faults)
            for name, measure in DIMENSIONS.items()
        }
        score, measured, capped_by = score_of(dimensions, run.status, findings)
        path = critical_path(run)
        usage, by_agent = usage_by_agent(evidence, path)
        marked = evidence.models if evidence.signs.marked_models else []
        return RunResult(
            id=run.id,
            status=run.status,
            score=score,
            measured=measured,
            capped_by=capped_by,
            service=run.service,
            start_unix_nano=run.start,
            seconds=(run.end - run.start) / 1e9,
            agents=sorted(set(map(_NAME, evidence.agents))),
            delegations=[Edge(d.source, d.target, d.mode, d.span_id, d.refused) for d in run.delegations],
            tool_calls=_tally(evidence.tools),
            usage=usage,
            by_agent=by_agent,
            critical_path=list(map(_SPAN_ID, path)),
            counts=_counts(evidence),
            decisions=_recorded(evidence.ruled),
            policy_check=None if previewed is None else _previewed(previewed.values()),
            dimensions=dimensions,
            findings=findings,
            judge=self._judge(run) if self._judge else None,
            prompts=prompts_by_agent(marked) if marked else {},
            scripted=bool(marked) and any(map(_is_scripted, marked)),
            missing=what_is_missing(run),
            **whose(run),
            failure=_failure(evidence) if run.status == "failed" else None,
        )

    def _known_good(self, baseline: Source) -> Iterator[Evidence]:
        """A baseline that lacks a call would make right runs deviate, and wrong ones pass."""
        summary = Summary()
        for run in each_run(open_sources([baseline]), summary):
            yield Evidence(run, self.thresholds, self._manifests, None, self._expected)
        if flawed := flaws(summary):
            raise MawlError(f"the baseline is not whole: {flawed[0]}")

    def _preview(self, run: Run) -> Mapping[Step, Decision | None] | None:
        if self._policy is None:
            return None
        from mawl.evaluation.preview import rule_on

        return rule_on(run, self._policy)

    def _apply_rules(self, evidence: Evidence) -> tuple[Faults, list[Finding]]:
        faults: dict[str, list[Fault]] = {}
        findings = []
        if (rules := self._rules_for.get(evidence.signs)) is None:
            rules = self._rules_for[evidence.signs] = [r for r in self.rules if may_fire(r, evidence.signs)]
        for rule in rules:
            try:
                for fault in rule.check(evidence):
                    faults.setdefault(rule.id, []).append(fault)
                    findings.append(_finding(rule, fault, evidence))
            except Exception as error:
                if rule in BUILT_IN:
                    raise
                raise MawlError(f"the rule {rule.id} failed on run {evidence.run.id}: {error!r}") from error
        return faults, findings


def _finding(rule: Rule, fault: Fault, evidence: Evidence) -> Finding:
    spans = [step.span_id for step in fault.steps]
    subject = fault.subject or (
        callee_of(fault.steps[0]) if spans and rule.id != "incomplete-trace" else None
    )
    return Finding(
        rule.id,
        rule.severity,
        fault.agent,
        fault.message,
        advice_for(rule, evidence),
        spans,
        fault.count,
        subject,
    )


def _failure(evidence: Evidence) -> Finding | None:
    return next((_finding(FAILED_RUN, fault, evidence) for fault in FAILED_RUN.check(evidence)), None)


def _is_scripted(call: Step) -> bool:
    return call.attributes.get(semconv.MODEL_SCRIPTED) in (True, "true")


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _tally(tools: list[Step]) -> dict[str, int]:
    tally: dict[str, int] = {}
    for tool in tools:
        tally[tool.name] = tally.get(tool.name, 0) + 1
    return tally


def _recorded(ruled: list[Step]) -> dict[str, int]:
    tally = {"allow": 0, "deny": 0, "approve": 0}
    for step in ruled:
        if step.ruling is not None and step.ruling.verdict in tally:
            tally[step.ruling.verdict] += 1
    return tally


def _previewed(decisions: Iterable[Decision | None]) -> dict[str, int]:
    tally = {"allow": 0, "deny": 0, "approve": 0, "undecided": 0}
    for decision in decisions:
        tally["undecided" if decision is None else decision.verdict] += 1
    return tally


def _counts(evidence: Evidence) -> Counts:
    sizes = [size for link in evidence.run.delegations if (size := passed_size(link)) is not None]
    offered = evidence.offered
    failures = retries = 0
    for tries in evidence.attempts:
        failed = sum(attempt.failed for attempt in tries)
        failures += failed
        retries += failed - tries[-1].failed
    return Counts(
        depth=evidence.depth,
        denials=len(evidence.denials),
        failures=failures,
        retries=retries,
        context_bytes=sum(sizes) if sizes else None,
        tools_offered=sum(map(len, offered.values())) if offered else None,
    )


class Evaluation:
    """Runs and their results, one at a time, so that none has to be kept. `summary` is whole at the end."""

    def __init__(
        self,
        evaluator: Evaluator,
        sources: Sequence[Iterable[Run]],
        *,
        only: str | None = None,
        done: Callable[[], object] = lambda: None,
    ) -> None:
        self._evaluator = evaluator
        self._sources = sources
        self._only = only and only.lower()
        self._done = done
        self.summary = Summary()
        self.observers: list[Callable[[Run, RunResult], object]] = []  # told of each result

    def __iter__(self) -> Iterator[tuple[Run, RunResult]]:
        summary = self.summary = Summary()
        total = 0.0
        for run, result in self._results():
            summary.runs += 1
            summary.spans += run.span_count
            summary.unscored_runs += result.score is None
            summary.scripted_runs += result.scripted
            total += result.score or 0
            for finding in result.findings:
                summary.findings[finding.rule] = summary.findings.get(finding.rule, 0) + 1
            for observer in self.observers:
                observer(run, result)
            yield run, result
        self._done()
        if self._only and not summary.runs:
            raise MawlError(f"no run's id starts with {self._only}; `mawl runs FILE` lists them")
        if scored := summary.runs - summary.unscored_runs:
            summary.mean_score = round(total / scored, 1)

    def report(self) -> Report:
        runs = [result for _, result in self]
        return Report(summary=self.summary, runs=runs)

    def whole(self, run: Run) -> Run:
        """A run with all its steps. An evaluation that was done elsewhere has to fetch them."""
        return run

    def _results(self) -> Iterator[tuple[Run, RunResult]]:
        for run in each_run(self._sources, self.summary, self._only):
            yield run, self._evaluator(run)


def each_run(sources: Sequence[Iterable[Run]], summary: Summary, only: str | None = None) -> Iterator[Run]:
    """The runs whose id starts with `only`. Once they end, `summary` has what the sources lack."""
    seen: set[str] = set()  # a run may be named twice, as by its id and as `last`
    for source in sources:
        reader = source if isinstance(source, Reader) else None
        incomplete = {}
        for run in source:
            if run.id.startswith(only or "") and run.id not in seen:
                if reader is not None and len(sources) > 1:
                    seen.add(run.id)
                if missing := what_is_missing(run):
                    incomplete[run.id] = missing
                yield run
        note_flaws(summary, reader, incomplete)


def open_sources(
    sources: Iterable[Source], progress: Callable[[int], object] | None = None
) -> list[Iterable[Run]]:
    """Files are read together, since one trace may be spread over several."""
    opened: list[Iterable[Run]] = []
    files: list[str | Path] = []
    runs: list[Run] = []
    pending = list(sources)[::-1]
    while pending:
        source = pending.pop()
        if isinstance(source, Run):
            runs.append(source)
        elif isinstance(source, Reader):
            opened.append(source)
        elif isinstance(source, str | PathLike):
            name = source if isinstance(source, str) else Path(source)
            reader = resolve(name, progress=progress)
            if reader.sources == [name]:
                files.append(name)
            else:
                opened.append(reader)
        elif isinstance(source, Iterable) and not isinstance(source, bytes | Mapping):
            pending += list(source)[::-1]
        else:
            raise MawlError(f"cannot evaluate a {type(source).__name__}: give a path, a run's id or a Run")
    opened += [Reader(files, progress=progress)] if files else []
    opened += [runs] if runs else []
    if not opened:
        raise MawlError("nothing to evaluate: name a trace file, a run's id or `last`")
    return opened
