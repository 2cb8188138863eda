"""Steps: each starts once those that it depends on have succeeded, and is given their outputs."""

from __future__ import annotations

import asyncio
from collections import Counter
from functools import partial
from typing import Any, Literal

from mawl import semconv
from mawl.decisions import denial_in
from mawl.gate.calls import Attributes
from mawl.policy.conditions import compile_test, dig
from mawl.prompts import Layer
from mawl.workflows.execution.briefs import Brief, said
from mawl.workflows.execution.crew import AgentSession, Crew
from mawl.workflows.execution.failures import WorkFailed, describe, together
from mawl.workflows.spec.inputs import as_text
from mawl.workflows.spec.schema import Step

Ending = Literal["completed", "failed", "blocked", "cancelled"]


class Schedule:
    def __init__(self, crew: Crew, request: tuple[Layer, ...], endings: dict[str, Ending]) -> None:
        self._crew, self._request, self._steps = crew, request, crew.spec.steps
        self._ended = {name: asyncio.Event() for name in self._steps}
        self._outputs: dict[str, object] = {}
        self._errors: dict[str, Exception] = {}
        self._endings = endings
        endings.update(dict.fromkeys(self._steps, "cancelled"))

    async def run(self) -> object:
        """The output of the last step or, if several are last, each one's by its name."""
        await together(map(self._when_ready, self._steps))
        if failed := [name for name in self._steps if name in self._errors]:
            reasons = [f"step {name}: {describe(self._errors[name]).rstrip('.')}" for name in failed]
            if cancelled := [name for name, ending in self._endings.items() if ending == "cancelled"]:
                reasons.append(f"cancelled: {', '.join(cancelled)}")
            denials = filter(None, (denial_in(self._errors[name]) for name in failed))
            raise WorkFailed("; ".join(reasons)) from next(denials, None)
        awaited = {name for step in self._steps.values() for name in step.depends_on}
        last = {name: self._outputs[name] for name in self._steps if name not in awaited}
        return last if len(last) > 1 else last.popitem()[1]

    async def _when_ready(self, name: str) -> None:
        step = self._steps[name]
        for earlier in step.depends_on:
            await self._ended[earlier].wait()
        if all(earlier in self._outputs for earlier in step.depends_on):
            try:
                self._outputs[name] = await self._with_retries(name, step)
                self._endings[name] = "completed"
            except Exception as error:
                self._errors[name] = error
                self._endings[name] = "blocked" if denial_in(error) else "failed"
                if not self._crew.may_go_on(error):
                    raise
        self._ended[name].set()

    async def _with_retries(self, name: str, step: Step) -> object:
        given = [said(earlier, self._outputs[earlier]) for earlier in dict.fromkeys(step.depends_on)]
        brief = first = Brief(step.task, (*self._request, *given), name)
        session, attempt = self._crew.session(step.agent), 1
        while True:
            where: Attributes = {semconv.STEP_NAME: name, semconv.STEP_ATTEMPT: attempt}
            try:
                return await session.gated(
                    brief, partial(_attempt, session, brief, step), needs=step.needs, attributes=where
                )
            except Exception as error:
                # A denial would only come again, and a model that is asked again may look for a way round.
                if attempt > step.retries or denial_in(error) or not self._crew.may_go_on(error):
                    raise
                if doubt := ", ".join(dict.fromkeys(session.call_log.in_doubt)):
                    raise WorkFailed(f"{describe(error)}, and a retry might repeat {doubt}") from error
                # Other errors say nothing that a model can act on, and their text differs in a replay.
                why = [said("failure", describe(error))] if isinstance(error, WorkFailed) else []
                brief, attempt = first.then(name, "Your last attempt failed. Try again.", *why), attempt + 1


async def _attempt(session: AgentSession, brief: Brief, step: Step) -> object:
    try:
        async with asyncio.timeout(step.timeout) as clock:
            output = await _output(session, brief, step.output_schema)
    except TimeoutError:
        if clock.expired():
            raise WorkFailed(f"it took over {step.timeout:g} s") from None
        raise
    calls = Counter(call.tool for call in session.call_log.done if call.succeeded)
    for path, tests in step.success.items():
        subject, _, rest = path.partition(".")
        value = calls[rest] if subject == "calls" else dig(output, tuple(filter(None, rest.split("."))))
        for operator, operand in tests.items():
            if not compile_test(operator, operand)(value):
                raise WorkFailed(f"the condition {path} {operator} {as_text(operand)} was not met")
    return output


async def _output(session: AgentSession, brief: Brief, schema: dict[str, Any] | None) -> object:
    if schema is None:
        return (await session.reason(brief)).strip()
    if session.pattern != "direct":
        brief = brief.then(
            brief.phase, "Put your answer in the form asked for.", said("answer", await session.reason(brief))
        )
    output = await session.decide(brief, schema, tools=session.pattern == "direct")
    if output is None:
        raise WorkFailed("no reply fitted its output_schema")
    return output
