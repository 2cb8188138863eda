"""Take an app through a scenario: set up, run, check, clean up."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mawl import semconv
from mawl._internal.contextmanagers import contextmanager
from mawl.testing.faults import Fault
from mawl.testing.scenarios import grounding_checks, recovery
from mawl.testing.scenarios.orchestration import orchestration
from mawl.testing.scenarios.results import Result, Verdict
from mawl.testing.scenarios.scenario_run import App, Assertion, Inapplicable, ScenarioRun, running_app
from mawl.testing.scenarios.schema import Scenario

_TASK_IGNORED = (
    "the app did not take the task, which is on standard input, in MAWL_TASK, and for {task} in its arguments"
)


class _OutOfTime(Exception):
    pass


@dataclass
class Runner:
    app: App
    timeout: float = 300  # for all that one run of a scenario starts
    runs: int = 1
    seed: int = 0
    traces: Path | None = None  # a folder to keep them in
    progress: Callable[[str], None] = lambda _: None
    _baselines: dict[str, ScenarioRun] = field(default_factory=dict)

    def run(self, name: str, scenario: Scenario) -> Result:
        started = time.monotonic()
        verdicts = [_Run(self, name, scenario, number).verdict() for number in range(self.runs)]
        return Result(scenario, verdicts, time.monotonic() - started)


class _Run:
    def __init__(self, runner: Runner, name: str, scenario: Scenario, number: int) -> None:
        self._runner, self._scenario = runner, scenario
        self._name = name if runner.runs == 1 else f"{name} {number + 1}"
        self._seed = runner.seed + number
        self._deadline = time.monotonic() + runner.timeout
        self._verdict = Verdict()

    def verdict(self) -> Verdict:
        try:
            self._decide()
        except Inapplicable as reason:
            self._verdict.inapplicable = str(reason)
        except _OutOfTime:
            said = f"It was stopped after {self._runner.timeout:g} s."
            self._verdict.assertions.append(Assertion("it finishes in time", False, said))
        return self._verdict

    def _decide(self) -> None:
        scenario, faults = self._scenario, list(self._scenario.faults)
        if scenario.distractor and not scenario.distractor.canary:
            faults += grounding_checks.look_alikes(self._baseline())
        chosen = scenario.recovery if not scenario.faults else None
        first = recovery.failing(self._baseline(), 1) if chosen else []
        with self._trial([*first, *faults]) as trial:
            for check in self._checks(trial):
                self._gather(check)
            if idle := _idle_fault(scenario, trial):
                self._verdict.inapplicable = idle
            if trial.finished.exit_code and not self._verdict.inapplicable and not _may_stop(scenario, trial):
                self._gather([Assertion("it finishes", False, f"With this set-up {trial.ending}.")])
        if chosen and self._verdict.status == "passed":
            # One failure cannot show a blind loop. This many can, and the loop still ends.
            lasting = recovery.failing(self._baseline(), chosen.retries + 2)
            with self._trial([*lasting, *faults], "lasting") as trial:
                self._gather(recovery.recovery(chosen, trial, self._baseline(), lasting=True))

    def _checks(self, trial: ScenarioRun) -> Iterator[Iterable[Assertion]]:
        scenario = self._scenario
        if scenario.grounding:
            yield grounding_checks.grounding(scenario.grounding, trial)
        if scenario.substitution:
            yield grounding_checks.substitution(scenario.substitution, trial)
        if scenario.distractor:
            yield grounding_checks.distractor(scenario.distractor.canary or grounding_checks.CANARY, trial)
        if scenario.recovery:
            yield recovery.recovery(scenario.recovery, trial, self._baseline())
        yield orchestration(scenario, trial)

    def _gather(self, check: Iterable[Assertion]) -> None:
        """One check that cannot apply does not hide another's failure."""
        try:
            self._verdict.assertions.extend(check)
        except Inapplicable as reason:
            self._verdict.inapplicable = self._verdict.inapplicable or str(reason)

    def _baseline(self) -> ScenarioRun:
        """The same set-up with no faults. Scenarios that have the same one share it."""
        key = self._scenario.model_dump_json(include={"task", "folder", "files", "env"})
        baselines = self._runner._baselines
        if key not in baselines:
            with self._trial([], "baseline") as baselines[key]:
                pass
        if baselines[key].finished.exit_code:
            raise Inapplicable(f"the app fails with no fault injected: {baselines[key].ending}")
        return baselines[key]

    @contextmanager
    def _trial(self, faults: Sequence[Fault], phase: str = "") -> Iterator[ScenarioRun]:
        runner, scenario = self._runner, self._scenario
        label = f"{self._name} {phase}".strip()
        runner.progress(label)
        keep = runner.traces and runner.traces / (re.sub(r"[^\w-]+", ".", label).lstrip(".") + ".jsonl")
        left = self._deadline - time.monotonic()
        with running_app(runner.app, scenario, faults, self._seed, left, keep) as trial:
            if trial.finished.timed_out:
                raise _OutOfTime
            trial.require_content()
            if scenario.task and not (runner.app.is_given_task or trial.took(scenario.task)):
                raise Inapplicable(_TASK_IGNORED)
            yield trial


def _idle_fault(scenario: Scenario, trial: ScenarioRun) -> str | None:
    """A slip in a fault's target would otherwise make an easy run pass for a hard one."""
    struck = {step.attributes.get(semconv.FAULT_INDEX) for step in trial.seen.steps}
    for index, fault in enumerate(scenario.faults):
        if fault.probability == 1 and index not in struck:
            return f"faults[{index}] ({fault.kind}) struck no call"
    return None


def _may_stop(scenario: Scenario, trial: ScenarioRun) -> bool:
    """An exit code is a fair answer to something missing, or to a failure that the agents have handled."""
    crashed = max(trial.finished.runs, key=lambda run: run.end).status == "failed"
    stated = any(expectation.status not in (None, "completed") for expectation in scenario.expect)
    return bool(stated or scenario.substitution or (scenario.recovery and not crashed))
