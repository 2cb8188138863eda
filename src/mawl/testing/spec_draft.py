"""Drafts a spec from a recorded run, for the user to edit."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mawl.errors import MawlError
from mawl.evaluation.evidence import caller_of
from mawl.launcher import Program
from mawl.policy import load
from mawl.policy_tools.yaml_text import as_yaml, pattern
from mawl.replay import sources
from mawl.store import Command, TraceStore
from mawl.testing.assertions import Expect, spent
from mawl.testing.observed import Observed, ran
from mawl.testing.runner import check
from mawl.testing.spec import Expectation
from mawl.traces import Reader, Step, resolve

_HEADROOM = 1.25  # a budget that a run just meets would fail on the next one


def write_spec(run: str, output: Path | None, command: list[str], policy: Path | None) -> Iterator[str]:
    """Replay the run if its command and content are known, or else check its trace. Yields what it did."""
    if run == "-":
        raise MawlError("a spec refers to its trace, so save standard input to a file first")
    reader, loaded = resolve(run), load(policy) if policy else None
    runs, stored = list(reader), reader.sources != [run]
    launch, ids, obstacle = _launch(run, command)
    if stored and ids:
        runs = [each for trace_id in ids for each in Reader(reader.sources, trace_id=trace_id)]
    output = output or Path(f"run-{runs[0].id[:8]}.test.yaml")
    stem = output.stem.removesuffix(".test")
    trace = output.with_name(f"{stem}.trace.jsonl") if stored else Path(run)
    for path in (output, trace) if stored else (output,):
        if path.exists():
            raise MawlError(f"{path} exists; remove it, or name another spec with --output")
    damage = str(reader.problems[0]) if reader.problems and not stored else None
    assertions = list(_holding(Observed(runs, loaded, damage), replayed=launch is not None))
    if not assertions:
        raise MawlError(f"{run} is too incomplete for any assertion to hold")
    lines = ["version: 1", *_source(output.parent, trace, launch, policy), "expect:", *assertions]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if stored:
            _copy_from_the_store([each.id for each in runs], trace)
            yield f"Wrote {trace}. It holds what the run recorded: read it before you commit it."
        output.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise MawlError(f"cannot write {error.filename}: {error.strerror}") from None
    yield f"Wrote {output}, which {'replays the run' if launch else 'checks the trace and runs nothing'}."
    yield from [obstacle] if obstacle else []


def _launch(run: str, command: list[str]) -> tuple[Command | None, list[str], str | None]:
    """The command to replay and the runs that it makes, or else why there is none."""
    try:
        recording = sources.load(run)
    except MawlError as error:
        if command:
            raise
        return None, [], str(error)
    launch = Command(tuple(Program.parse(command).command), ".") if command else recording.command
    if launch is None:
        return None, [], "To replay it, name the program: mawl test --from RUN -- app.py ARGS"
    return launch, recording.runs, None


def _source(folder: Path, trace: Path, launch: Command | None, policy: Path | None) -> Iterator[str]:
    def near(path: str | Path) -> str:
        return Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()

    if launch is None:
        yield f"trace: {as_yaml(near(trace))}"
    else:
        yield f"command: {as_yaml(list(launch.argv))}"
        yield from [f"cwd: {as_yaml(near(launch.cwd))}"] if near(launch.cwd) != "." else []
        yield "replay:"
        yield f"  recording: {as_yaml(near(trace))}"
        yield "  strict: true  # false lets a fix leave out recorded calls"
    yield from [f"policy: {as_yaml(near(policy))}"] if policy else []


def _copy_from_the_store(ids: list[str], trace: Path) -> None:
    """The store forgets old runs. Each of its lines is one span."""
    marks = tuple(f'"traceId":"{trace_id}"'.encode() for trace_id in ids)
    with trace.open("xb") as out:
        for segment in TraceStore.default().segments():
            with segment.open("rb") as lines:
                for line in lines:
                    # A span's own trace id comes before those of its links.
                    if line.startswith(marks, line.find(b'"traceId":')) and line.endswith(b"}\n"):
                        out.write(line)


def _holding(seen: Observed, *, replayed: bool) -> Iterator[str]:
    subject = Expect(lambda: seen)
    for key, value in _candidates(seen, replayed):
        if check(Expectation.model_validate({key: value}), subject).ok:
            yield f"  - {key}: {as_yaml(value)}"


def _candidates(seen: Observed, replayed: bool) -> Iterator[tuple[str, Any]]:
    yield "status", seen.runs[0].status
    steps = [step for step in seen.steps if not (replayed and _is_inside_a_tool(step))]
    counted = Counter(filter(None, map(_claim_about, steps)))
    for (key, subject, name, by), times in counted.items():
        yield key, {subject: _pattern(name), "by": _pattern(by), **({} if seen.gap else {"times": times})}
    for name in dict.fromkeys(name for key, _, name, _ in counted if key == "denied"):
        yield "never_ran", _pattern(name)
    yield (
        "max_depth",
        max((d.depth for run in seen.runs for d in run.delegations if not d.refused), default=0),
    )
    yield from [("budget", limits)] if (limits := _budget(seen)) else []
    # A replay has a policy only if the spec names one, and its timing, which the score reads, is its own.
    yield from [("no_escalation", True)] if seen.policy or not replayed else []
    if not replayed and (scores := [result.score for result in seen.results if result.score]):
        yield "min_score", math.floor(min(scores))


def _claim_about(step: Step) -> tuple[str, str, str, str] | None:
    link, by = step.delegation, caller_of(step)
    if step.plumbing or step.kind == "workflow" or (link and link.child and step is link.via):
        return None
    if step.outcome == "denied" and not ran(step):
        return "denied", "name", link.target if link else step.name, by
    if link and step is link.child:
        return "delegated_to", "agent", step.name, by
    if step.kind == "tool" and step.outcome == "failed":
        return "failed", "name", step.name, by
    return ("used", "tool", step.name, by) if step.kind == "tool" and step.outcome == "ok" else None


def _is_inside_a_tool(step: Step) -> bool:
    """A replay serves a tool's result, and so never makes the calls inside it, unless the tool delegates."""
    around = step.parent
    while around and not (around.kind == "tool" and around.delegation is None):
        around = around.parent
    return around is not None


def _budget(seen: Observed) -> dict[str, int]:
    spending = list(map(spent, seen.runs, seen.results))
    amounts = {kind: [each[kind] for each in spending] for kind in ("tool_calls", "model_calls", "tokens")}
    known = {kind: max(filter(None, each), default=0) for kind, each in amounts.items() if None not in each}
    return {kind: math.ceil(most * _HEADROOM) for kind, most in known.items() if most}


def _pattern(name: str) -> str:
    return pattern(name).replace(",", "?") or "*"
