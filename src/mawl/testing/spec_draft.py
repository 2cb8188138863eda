"""Drafts a spec from a recorded run, for the user to edit."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from mawl.errors import MawlError
from mawl.evaluation.evidence import caller_of
from mawl.launcher import Program
from mawl.policy import load
from mawl.policy_tools.yaml_text import as_yaml, pattern
from mawl.replay import sources, turns
from mawl.replay.agent import MIDWAY, checked
from mawl.store import Command
from mawl.testing import trace_copy
from mawl.testing.assertions import Expect, spent
from mawl.testing.observed import Observed, ran
from mawl.testing.runner import check
from mawl.testing.spec import Expectation
from mawl.traces import Reader, Span, Step, resolve, runs_from_spans
from mawl.traces.conversations import ATTRIBUTES, ConversationReader, scope_value

_HEADROOM = 1.25  # a budget that a run just meets would fail on the next one
_NAME_ONE = "To replay it, name the agent or the program: --agent module:name, or -- app.py ARGS"


class _Subject(NamedTuple):
    """What a spec is to check: these spans, and the program or agent that replays them, or why none does."""

    spans: list[Span]
    launch: Command | str | None = None
    remark: str | None = None


def write_spec(
    run: str | Reader, output: Path | None, command: list[str], policy: Path | None, agent: str | None = None
) -> Iterator[str]:
    """Replay the run if its content and its program or agent are known, or else check its trace.

    Yields what it did.
    """
    if run == "-":
        raise MawlError("a spec refers to its trace, so save standard input to a file first")
    if agent is not None and command:
        raise MawlError("--agent takes the place of a program: give one of the two")
    reader, loaded = resolve(run) if isinstance(run, str) else run, load(policy) if policy else None
    name = run if isinstance(run, str) and reader.sources == [run] else None  # of the file, if it is one
    subject = _of_program(run, command, reader) if agent is None else _of_agent(run, agent)
    is_copied = agent is not None or name is None
    # Reading a span fills in the messages that it leaves to earlier ones, which would swell the file.
    copies = (replace(span, attributes=dict(span.attributes)) for span in subject.spans)
    runs = runs_from_spans(copies) if is_copied else list(reader)
    if not runs:
        raise MawlError(f"{name or 'The run'} has no agent, tool or model span")
    output = output or Path(f"run-{runs[0].id[:8]}.test.yaml")
    stem = output.stem.removesuffix(".test")
    trace = output.with_name(f"{stem}.trace.jsonl") if is_copied else Path(str(name))
    for path in (output, trace) if is_copied else (output,):
        if path.exists():
            raise MawlError(f"{path} exists; remove it, or name another spec with --output")
    damage = str(reader.problems[0]) if reader.problems and not is_copied else None
    assertions = list(_holding(Observed(runs, loaded, damage), replayed=subject.launch is not None))
    if not assertions:
        raise MawlError(f"{name or 'The run'} is too incomplete for any assertion to hold")
    lines = ["version: 1", *_source(output.parent, trace, subject.launch, policy), "expect:", *assertions]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        if is_copied:
            trace_copy.write(subject.spans, trace)
            yield f"Wrote {trace}. It holds what the run recorded: read it before you commit it."
        output.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise MawlError(f"cannot write {error.filename}: {error.strerror}") from None
    replays = "replays the conversation" if isinstance(reader, ConversationReader) else "replays the run"
    yield f"Wrote {output}, which {replays if subject.launch else 'checks the trace and runs nothing'}."
    yield from [subject.remark] if subject.remark else []
    if is_copied and not _is_one_customers(subject.spans):
        yield "It holds the runs of several users, tenants or conversations. `mawl runs` shows whose each is."
    if is_copied and (folder := _folder_named_in(trace)):
        yield f"The app's own content names {folder}. A replay compares that, so it was left as it is."


def _of_agent(run: str | Reader, agent: str) -> _Subject:
    package = checked(agent).partition(":")[0].partition(".")[0]
    if not (PathFinder.find_spec(package, [str(Path.cwd())]) or find_spec(package)):
        raise MawlError(f"There is no module named {package}; run this where `import {package}` works")
    recording = sources.load(run, by_turn=True)
    first = next(turns.read(recording)).turn
    return _Subject(
        recording.spans, agent, MIDWAY if first.resumed or (first.prompt and first.continues) else None
    )


def _of_program(run: str | Reader, command: list[str], reader: Reader) -> _Subject:
    try:
        recording = sources.load(run)
    except MawlError as error:
        if command:
            raise
        return _Subject(sources.spans_of(reader), None, str(error))
    given = Command(tuple(Program.parse(command).command), os.curdir) if command else None
    stored, spans, remark = recording.command, recording.spans, _NAME_ONE
    if stored and recording.runs[1:]:
        is_the_same = given is None or given.argv == stored.argv
        if not (run == "last" and is_the_same and _is_one_customers(spans)):
            stored, spans = None, sources.load(run, by_turn=True).spans
            remark = f"Its program made other runs too, which are left out. {_NAME_ONE}"
    return _Subject(spans, given or stored, None if given or stored else remark)


def _is_one_customers(spans: list[Span]) -> bool:
    """Whether all runs are for the same conversation, user and tenant, or name none."""
    first: dict[tuple[str, str], str] = {}
    for span in sorted(spans, key=lambda span: span.start):
        for name in ATTRIBUTES:
            if value := scope_value(span.attributes, name):
                first.setdefault((span.trace_id, name), value)
    return all(len({value for (_, key), value in first.items() if key == name}) < 2 for name in ATTRIBUTES)


def _folder_named_in(trace: Path) -> Path | None:
    written = trace.read_bytes()
    folders = (folder for folder in (Path.cwd(), Path.home()) if len(folder.parts) > 2)
    return next((folder for folder in folders if os.fsencode(folder) in written), None)


def _source(folder: Path, trace: Path, launch: Command | str | None, policy: Path | None) -> Iterator[str]:
    def near(path: str | Path, start: str | Path = folder) -> str:
        return Path(os.path.relpath(Path(path).resolve(), Path(start).resolve())).as_posix()

    if launch is None:
        yield f"trace: {as_yaml(near(trace))}"
    else:
        cwd = os.curdir if isinstance(launch, str) else launch.cwd
        if isinstance(launch, str):
            yield f"agent: {as_yaml(launch)}"
        else:
            target, *arguments = launch.argv
            target = near(target, cwd) if Path(target).is_absolute() else target
            inside = f"{Path(cwd).resolve()}{os.sep}"
            yield f"command: {as_yaml([target, *(word.removeprefix(inside) for word in arguments)])}"
        yield from [f"cwd: {as_yaml(near(cwd))}"] if near(cwd) != "." else []
        yield "replay:"
        yield f"  recording: {as_yaml(near(trace))}"
        yield "  strict: true  # false lets a fix leave out recorded calls"
    yield from [f"policy: {as_yaml(near(policy))}"] if policy else []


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
