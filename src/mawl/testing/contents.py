"""Searches for a text in the inputs and outputs of agents."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mawl import semconv
from mawl.evaluation.words import text_of
from mawl.testing.observed import NEEDS_CONTENT, Observed, is_hidden, ran, shown
from mawl.traces import Run, Step

__tracebackhide__ = True


class Passage(NamedTuple):
    where: str
    text: str | None  # None if it is not recorded

    def holds(self, text: str) -> bool:
        """Content often holds JSON as text, in which quotes and accents are escaped."""
        forms = text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]
        return any(form in (self.text or "") for form in forms)


def require(seen: Observed, claim: str, text: str, passages: Iterable[Passage]) -> None:
    passages = list(passages)
    if not any(passage.holds(text) for passage in passages):
        _require_legible(seen, claim, passages)
        raise seen.unmet(claim, f"{passages[0].where} is {shown(passages[0].text)}")


def forbid(seen: Observed, claim: str, text: str, passages: Iterable[Passage]) -> None:
    passages = list(passages)
    for passage in passages:
        if passage.holds(text):
            raise seen.unmet(claim, f"it is in {passage.where}")
    _require_legible(seen, claim, passages)


def _require_legible(seen: Observed, claim: str, passages: list[Passage]) -> None:
    for where, text in passages:
        if text is None:
            raise seen.undecided(claim, f"{where} is not recorded; {NEEDS_CONTENT}")
        if is_hidden(text):
            raise seen.undecided(claim, f"part of {where} is redacted or cut")
    seen.require_whole(claim)


def handed_to(agents: Sequence[Step]) -> Iterator[Passage]:
    for agent in agents:
        prompt = next(filter(_is_prompt, agent.children), None)
        # The first prompt holds the task, and many agent spans do not.
        if agent.input is not None or prompt is None:
            yield _passage(f"the task of {agent.name}", agent, agent.input)
        if prompt is not None:
            yield _passage(f"the first prompt of {agent.name}", prompt, prompt.input)


def seen_by(agents: Sequence[Step], steps: Sequence[Step]) -> Iterator[Passage]:
    yield from handed_to(agents)
    theirs = set(agents)
    for step in steps:
        link = step.delegation
        if _is_prompt(step) and step.agent in theirs:
            yield _passage(f"a prompt to {step.name}", step, step.input)
        elif step.outcome != "ok" or step.plumbing or (link and link.mode == "pass_control"):
            continue
        elif step.kind == "agent" and link and link.caller in theirs and link.via is None:
            yield _passage(f"the answer of {step.name}", step, step.output)
        elif step.kind in ("tool", "mcp") and step.agent in theirs:
            # As JSON, since a result's keys are content too.
            result = step.output and json.dumps(step.output, ensure_ascii=False, default=str)
            yield _passage(f"a result of {step.name}", step, result)


def answer_of(run: Run) -> Passage:
    """The answer of the outermost agent that ended last or, after hand-offs, of the last to take over."""
    agents = [step for step in run.steps if step.kind == "agent" and step.delegation is None]
    speaker = max(agents, key=lambda step: step.end, default=None)
    for link in run.delegations:
        if link.mode == "pass_control" and link.caller is speaker and link.child and not link.refused:
            speaker = link.child
    if speaker is not None and speaker.output is not None:
        return _passage("the answer", speaker, speaker.output)
    if speaker is not None and speaker.outcome != "ok":
        return Passage("the answer", "")
    replies = [step for step in run.steps if step.kind == "model" and step.agent is speaker]
    last = replies[-1] if replies else speaker
    return _passage("the answer", last, last.output) if last else Passage("the answer", None)


def _is_prompt(step: Step) -> bool:
    return step.kind == "model" and ran(step)


def _passage(where: str, step: Step, content: object) -> Passage:
    # With capture on, an agent or a tool that shows nothing had nothing.
    recorded = content is not None or (semconv.CAPTURE in step.attributes and step.kind != "model")
    return Passage(where, text_of(content) if recorded else None)
