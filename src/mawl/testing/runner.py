"""Finding specs, and running each to a result."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from mawl import semconv, workflows
from mawl._internal import documents
from mawl._internal.documents import Document
from mawl.errors import MawlError
from mawl.launcher import Program, names_a_workflow
from mawl.policy import load
from mawl.policy_tools.yaml_text import as_yaml, int_if_whole
from mawl.testing.assertions import Expect, expect
from mawl.testing.capture import LENIENCE, held
from mawl.testing.child import Finished, Replaying, run_child
from mawl.testing.observed import Observed, Undecided, Unmet
from mawl.testing.spec import Expectation, Replay, Spec

Verdict = Literal["passed", "failed", "undecided", "expected_failure", "error"]
SUFFIXES = (".test.yaml", ".test.yml", ".test.json")
CUT_SHORT = "the command was stopped before its end"
_LAST_LINES = 15  # of a failed command's stderr


class Check(Struct):
    """An assertion, or something that the spec implies, such as that its command succeeds."""

    name: str
    line: int
    verdict: Verdict = "passed"
    reason: str = ""
    context: str = ""

    @property
    def ok(self) -> bool:
        return self.verdict in ("passed", "expected_failure")


class SpecResult(Struct):
    path: str
    name: str
    passed: bool
    seconds: float
    runs: list[str]
    checks: list[Check]


def read_specs(given: Iterable[str]) -> list[Document[Spec]]:
    paths: dict[Path, Path] = {}
    for path in map(Path, given):
        found = sorted(p for p in path.rglob("*") if p.name.endswith(SUFFIXES)) if path.is_dir() else [path]
        if not found:
            raise MawlError(f"{path} has no file whose name ends in {', '.join(SUFFIXES)}")
        paths |= {each.resolve(): each for each in found}
    return [
        _completes(path) if names_a_workflow(path) else documents.read(path, Spec) for path in paths.values()
    ]


def _completes(workflow: Path) -> Document[Spec]:
    """A workflow carries its own task and success conditions, so it can stand for a spec."""
    workflows.load(workflow)
    spec = Spec(version=1, command=[f"./{workflow.name}"], expect=[Expectation(status="completed")])
    return Document(spec, str(workflow), {})


def run_spec(document: Document[Spec], trace: Path) -> SpecResult:
    """A command's spans go to `trace`. A spec that cannot be run has one check, whose verdict is `error`."""
    spec, started, runs = document.value, time.monotonic(), []
    try:
        subject, checks = _subject(document, trace)
        runs = [run.id for run in subject.runs]
        checks += [check(each, subject, document.line(("expect", n))) for n, each in enumerate(spec.expect)]
    except MawlError as error:
        key = "trace" if spec.trace else "agent" if spec.agent else "command"
        checks = [Check(key, document.line((key,)), "error", str(error))]
    seconds = round(time.monotonic() - started, 3)
    name = spec.name or Path(document.path).name
    return SpecResult(document.path, name, all(each.ok for each in checks), seconds, runs, checks)


def check(expectation: Expectation, subject: Expect, line: int = 0) -> Check:
    [(key, value)] = expectation.asserted.items()
    name, known = f"{key}: {as_yaml(_as_written(value))}", expectation.expected_failure
    method = getattr(subject, key)
    try:
        if isinstance(value, dict):
            method(**value)
        else:
            method(*(value if isinstance(value, list) else [] if value is True else [value]))
    except Undecided as failure:
        return Check(name, line, "undecided", failure.reason, failure.context)
    except Unmet as failure:
        if known:
            return Check(name, line, "expected_failure", f"{known.rstrip('.')}. {failure.reason}")
        return Check(name, line, "failed", failure.reason, failure.context)
    if known:
        return Check(name, line, "failed", f"It holds now: remove its expected_failure ({known}).")
    return Check(name, line)


def _as_written(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items()}
    return int_if_whole(value) if isinstance(value, float) else value


def _subject(document: Document[Spec], trace: Path) -> tuple[Expect, list[Check]]:
    spec, folder = document.value, Path(document.path).expanduser().parent
    policy_file = folder / Path(spec.policy).expanduser() if spec.policy else None
    policy = load(policy_file) if policy_file else None
    if spec.trace:
        return expect((folder / Path(spec.trace).expanduser()).absolute(), policy=policy), []
    cwd = folder / Path(spec.cwd).expanduser()
    if not cwd.is_dir():
        raise MawlError(f"{cwd}: no such folder.")
    with contextlib.chdir(cwd):
        program = spec.agent or Program.parse(spec.argv)
    replay = Replay(recording=spec.replay) if isinstance(spec.replay, str) else spec.replay
    finished = run_child(
        program,
        trace,
        policy=policy_file,
        faults=spec.faults,
        seed=spec.seed,
        replay=_replaying(replay, folder, trace) if replay else None,
        cwd=cwd,
        env=spec.env,
        stdin=spec.stdin,
        timeout=spec.timeout,
    )
    halted = finished.replay and finished.replay.divergence
    cut_short = CUT_SHORT if finished.timed_out or halted else None
    observed = Observed(finished.runs, policy, cut_short or finished.damage)
    key = "agent" if spec.agent else "command"
    checks = [] if halted else [_ending(spec, finished, key, document.line((key,)))]
    checks += [_replayed(replay, finished, document.line(("replay",)))] if replay else []
    checks += [] if cut_short else _struck(document, finished)
    return Expect(lambda: observed), checks


def _replaying(replay: Replay, folder: Path, trace: Path) -> Replaying:
    recording = (folder / Path(replay.recording).expanduser()).resolve()
    if recording == trace.resolve():
        raise MawlError(f"{trace} is the recording; keep the traces in another folder.")
    allowed = tuple(replay.allow_side_effects)
    return Replaying(str(recording), replay.mode, tuple(replay.ignore), allowed, replay.model)


def _ending(spec: Spec, finished: Finished, key: str, line: int) -> Check:
    said = "\n".join(finished.stderr.splitlines()[-_LAST_LINES:])
    if finished.timed_out:
        return Check(key, line, "failed", f"It was stopped after {spec.timeout:g} s.", said)
    may_fail = any(e.status not in (None, "completed") and not e.expected_failure for e in spec.expect)
    wanted = spec.exit_code or 0
    if finished.exit_code == wanted or (may_fail and spec.exit_code is None):
        return Check(key, line)
    return Check(key, line, "failed", f"It exited with {finished.exit_code}, not {wanted}.", said)


def _replayed(replay: Replay, finished: Finished, line: int) -> Check:
    if finished.replay is None:
        return Check("replay", line, "undecided", "The process ended before the replay could report.")
    if held(finished.replay, strict=replay.strict):
        return Check("replay", line)
    reason, _, context = str(finished.replay).partition("\n")
    advice = f" {LENIENCE} `strict: false`." if held(finished.replay, strict=False) else ""
    return Check("replay", line, "failed", reason + advice, context.strip("\n"))


def _struck(document: Document[Spec], finished: Finished) -> Iterator[Check]:
    struck = {step.attributes.get(semconv.FAULT_INDEX) for run in finished.runs for step in run.steps}
    for number in range(len(document.value.faults)):
        name, line = f"faults[{number}]", document.line(("faults", number))
        if number not in struck:
            yield Check(name, line, "failed", "It struck no call, so the spec did not test it.")
        else:
            yield Check(name, line)
