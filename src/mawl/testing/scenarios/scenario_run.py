"""One run of the app in its own workspace, and the queries that checks make of it."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from mawl import semconv
from mawl._internal.contextmanagers import contextmanager
from mawl.errors import MawlError
from mawl.evaluation.words import text_of
from mawl.launcher import Program
from mawl.testing import contents
from mawl.testing.child import Finished, run_child
from mawl.testing.faults import Fault
from mawl.testing.observed import Observed, ran
from mawl.testing.scenarios.schema import Scenario
from mawl.traces import Step

MAX_FILE = 8 * 2**20
PLACEHOLDER = "{task}"


class Inapplicable(Exception):
    """The app never came to the situation that a scenario is about. The message says why."""


@dataclass(frozen=True)
class Assertion:
    name: str
    passed: bool
    evidence: str


@dataclass(frozen=True)
class App:
    program: Program
    home: Path  # where its module is looked for
    policy: Path | None = None

    @classmethod
    def parse(cls, command: str | list[str], home: Path, policy: Path | None = None) -> App:
        """Parses a command into an app that can be started from any folder."""
        try:
            words = shlex.split(command) if isinstance(command, str) else list(command)
        except ValueError as error:
            raise MawlError(f"cannot read the command {command!r}: {str(error).lower()}") from None
        at = int(bool(words) and Path(words[0]).name.rstrip("0123456789.") == "python")
        if words[at:] and not words[at].startswith("-"):
            words[at] = str(home / Path(words[at]).expanduser())
        program = Program.parse(words)
        if program.kind == "file":
            program = replace(program, target=os.path.abspath(program.target))  # noqa: PTH100 - keeps links
        if program.is_workflow:  # what its arguments mean is known, so its patches and input can be found
            program = replace(program, arguments=tuple(_from(home, word) for word in program.arguments))
        return cls(program, home.absolute(), policy)

    @property
    def is_given_task(self) -> bool:
        return any(PLACEHOLDER in argument for argument in self.program.arguments)


def _from(home: Path, argument: str) -> str:
    option = "--patch=" if argument.startswith("--patch=") else ""
    path = home / argument.removeprefix(option)
    return f"{option}{path.absolute()}" if os.path.isfile(path) else argument  # noqa: PTH113 - may be long text


@dataclass
class ScenarioRun:
    finished: Finished
    workspace: Path
    before: dict[str, str] = field(default_factory=dict)  # the workspace's text, if grounding needs it

    @cached_property
    def seen(self) -> Observed:
        return Observed(self.finished.runs, damage=self.finished.damage)

    @cached_property
    def tools(self) -> list[Step]:
        """The calls that ran and did work of their own: no delegations, and no framework plumbing."""
        calls = (step for step in self.seen.steps if step.kind in ("tool", "mcp") and ran(step))
        return [step for step in calls if not step.plumbing and step.delegation is None]

    @cached_property
    def answer(self) -> str:
        """What the last run answered or, if it has no answer, what the program printed."""
        last = max(self.finished.runs, key=lambda run: run.end, default=None)
        return (last and contents.answer_of(last).text) or self.finished.stdout

    @property
    def ending(self) -> str:
        # Less the frame that Python draws around an exception group.
        last_words = self.finished.stderr.rstrip("+- \n").rpartition("\n")[2].lstrip("| ")
        code = self.finished.exit_code
        return f"it exited with {code}" + (f" ({last_words})" if code and last_words else "")

    def text(self, path: str) -> str | None:
        return text_in(self.workspace / path)

    def require_content(self) -> None:
        if not self.finished.runs:
            raise Inapplicable(f"no agent, tool or model call was traced, and {self.ending}")
        if self.seen.gap:
            raise Inapplicable(f"{self.seen.gap}, and {self.ending}")
        if not any(semconv.CAPTURE in step.attributes for step in self.seen.steps):
            raise Inapplicable("the app turns content capture off, and the checks need content")

    def took(self, task: str) -> bool:
        start = task.strip().splitlines()[0][:40]
        return any(contents.Passage("", text_of(step.input)).holds(start) for step in self.seen.steps)


@contextmanager
def running_app(
    app: App, scenario: Scenario, faults: Sequence[Fault], seed: int, timeout: float, keep: Path | None
) -> Iterator[ScenarioRun]:
    """Runs the app in a workspace that lasts for the `with` block. `keep` is where to leave the trace."""
    with tempfile.TemporaryDirectory(prefix="mawl-scenario-") as root:
        workspace, task = Path(root, "workspace"), scenario.task or ""
        _furnish(workspace, scenario)
        before = dict(_texts(workspace)) if scenario.grounding else {}
        env = {**scenario.env, "MAWL_TASK": task, "PWD": str(workspace)}
        # Relative entries would be read from the workspace.
        paths = env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
        paths = ["."] * (app.program.kind != "file") + list(filter(None, paths))
        env["PYTHONPATH"] = os.pathsep.join(str(app.home / path) for path in paths)
        arguments = tuple(argument.replace(PLACEHOLDER, task) for argument in app.program.arguments)
        finished = run_child(
            replace(app.program, arguments=arguments),
            keep or Path(root, "trace.jsonl"),
            policy=app.policy,
            faults=faults,
            seed=seed,
            cwd=workspace,
            env=env,
            stdin=task and f"{task}\n",
            timeout=timeout,
        )
        yield ScenarioRun(finished, workspace, before)


def effects_of(step: Step) -> frozenset[str] | None:
    """None if nobody has declared any."""
    declared = step.attributes.get(semconv.TOOL_EFFECTS)
    return None if declared is None else frozenset(declared)


def holds(content: object, text: str) -> bool:
    """In any case of letters, since a model retypes what it has read."""
    return contents.Passage("", text_of(content).casefold()).holds(text.casefold())


def text_in(path: Path) -> str | None:
    """None if there is no such file."""
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_FILE:
        raise Inapplicable(f"{path.name} is over the limit of {MAX_FILE // 2**20} MiB for a file to check")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _furnish(workspace: Path, scenario: Scenario) -> None:
    try:
        workspace.mkdir()
        if scenario.folder:  # links are followed, so that writing to a copy cannot change the original
            shutil.copytree(scenario.folder, workspace, dirs_exist_ok=True)
        for name, text in scenario.files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise MawlError(f"cannot set up the workspace: {error}") from None


def _texts(workspace: Path) -> Iterator[tuple[str, str]]:
    for path in sorted(workspace.rglob("*")):
        if (text := text_in(path)) is not None:
            yield path.relative_to(workspace).as_posix(), text
