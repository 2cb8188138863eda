"""Running a workflow in this process, under its policy."""

from __future__ import annotations

import asyncio
import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from opentelemetry import trace

from mawl import gate, semconv
from mawl._internal.contextmanagers import contextmanager
from mawl.decisions import denial_in
from mawl.errors import MawlError
from mawl.gate.calls import Attributes
from mawl.installation import Settings, installation
from mawl.instrumentation import instrument
from mawl.prompts import Layer
from mawl.workflows.execution.failures import describe
from mawl.workflows.spec.inputs import Input, as_text

if TYPE_CHECKING:
    from mawl.policy import Policy
    from mawl.workflows.execution.steps import Ending
    from mawl.workflows.spec.loading import Workflow

_ADAPTERS = frozenset({"pydantic_ai", "mcp"})
_running = threading.Lock()


@dataclass
class Result:
    """How a workflow ended, and its answer."""

    status: Literal["completed", "failed", "blocked"] = "completed"
    answer: Any = None  # text, or the object that steps gave; None unless it completed
    reason: str | None = None  # why it did not complete
    run_id: str | None = None  # None if tracing is turned off
    scripted: bool = False  # whether a script stood in for any agent's model
    notes: list[str] = field(default_factory=list)  # what went wrong, and what was done instead
    steps: dict[str, Ending] = field(default_factory=dict)


def run(workflow: Workflow, input: object = None, *, progress: Callable[[str], None] | None = None) -> Result:
    """Run a workflow to its end. `input` is text or JSON-like data, and defaults to the workflow's `task`.

    While it runs, its policy is in force in the whole process, beside any that was there.

    Raises:
        MawlError: The input, a model, a function or a server is not usable. No agent has started.
    """
    result = Result()
    run_into(result, workflow, input, progress)
    return result


def run_into(
    result: Result, workflow: Workflow, input: object, progress: Callable[[str], None] | None
) -> None:
    """Fills in the result as it goes, so that the caller has the run's id and notes after a Ctrl-C too."""
    given = input if isinstance(input, Input) else Input(workflow.spec.task if input is None else input)
    if given.value is None and (not workflow.spec.steps or workflow.spec.input_schema is not None):
        raise MawlError(f"{workflow.document.path} needs an input; give one, or write a `task` in the file")
    given.check(workflow.spec.input_schema)
    with under(workflow.policy):
        _require_framework()
        asyncio.run(_run(result, workflow, given.value, progress or (lambda _: None)))


def preflight(workflow: Workflow) -> dict[str, list[str]]:
    """Do all that comes before a run's first agent. Returns each MCP server's tools."""
    _require_framework()
    from mawl.workflows.execution.crew import Crew
    from mawl.workflows.execution.patterns import PATTERNS

    async def prepare() -> dict[str, list[str]]:
        async with AsyncExitStack() as exits:
            crew = Crew(workflow, PATTERNS, exits, lambda _: None)
            await crew.connect()
            return crew.toolbox.served

    return asyncio.run(prepare())


def _require_framework() -> None:
    if importlib.util.find_spec("pydantic_ai") is None:
        raise MawlError("workflows run on Pydantic AI: install mawl with its [lab] extra")
    # mawl's own output has the terminal, and nothing is fetched that the workflow does not name.
    os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
    os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    warnings.filterwarnings("ignore", ".*request_limit", module="pydantic_ai|mawl")


@contextmanager
def under(policy: Policy) -> Iterator[None]:
    """Enforces the policy as a launcher does, so that it displaces no other and no tool can undo it."""
    if not _running.acquire(blocking=False):
        raise MawlError("a workflow is already running in this process")
    try:
        with instrument():
            launcher = installation.launcher or Settings()
            if needed := _ADAPTERS.intersection(launcher.skip or ()):
                raise MawlError(f"a workflow cannot be held to its policy with --skip {min(needed)}")
            earlier = installation.launcher
            installation.apply(replace(launcher, beside=(*(launcher.beside or ()), policy)), installation.app)
            try:
                yield
            finally:
                installation.apply(earlier, installation.app)
    finally:
        _running.release()


async def _run(result: Result, workflow: Workflow, task: object, progress: Callable[[str], None]) -> None:
    from mawl.workflows.execution import layouts, steps
    from mawl.workflows.execution.crew import Crew
    from mawl.workflows.execution.patterns import PATTERNS

    spec = workflow.spec
    result.scripted = any(spec.model_of(name).scripted for name in spec.agents)
    request = () if task is None else (Layer("user", as_text(task)),)
    described: Attributes = {
        semconv.WORKFLOW_LAYOUT: spec.arrangement,
        semconv.WORKFLOW_PATTERN: spec.pattern,
    }

    async def orchestrate() -> object:
        async with exits:  # inside the span, so that a server's last messages belong to this run
            await crew.connect()
            await crew.team.start(as_text(task or ""))
            if spec.steps:
                return await steps.Schedule(crew, request, result.steps).run()
            return (await layouts.arrange(crew, request)).strip()

    async def start() -> object:
        if trace_id := trace.get_current_span().get_span_context().trace_id:
            result.run_id = trace.format_trace_id(trace_id)
        return await gate.arun(gate.AgentCall(workflow.name, task, spec.description), orchestrate)

    async with AsyncExitStack() as exits:
        crew = Crew(workflow, PATTERNS, exits, progress)
        result.notes = crew.notes
        try:
            result.answer = await gate.arun(gate.WorkflowCall(workflow.name, attributes=described), start)
        except MawlError:
            raise
        except Exception as error:
            result.status, result.reason = "blocked" if denial_in(error) else "failed", describe(error)
