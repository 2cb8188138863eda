"""Which prompts each agent was given, and how that differs between two sets of runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from mawl import semconv
from mawl.evaluation.evidence import APP
from mawl.evaluation.results import PromptUse, RunResult
from mawl.traces.dialects.values import items, text
from mawl.traces.model import Step

Kind = Literal["added", "removed", "version", "content", "mix"]
_Edition = tuple[str | None, str | None]  # a version and a hash


class PromptVersion(Struct):
    """One version and content of a prompt, and how many runs used it."""

    version: str | None
    hash: str | None
    runs: int


class PromptChange(Struct):
    """`content` is another hash under one version; `mix` is the same versions in clearly other shares."""

    name: str
    kind: Kind
    before: list[PromptVersion]
    after: list[PromptVersion]


def prompts_by_agent(models: list[Step]) -> dict[str, list[PromptUse]]:
    found: dict[str, dict[PromptUse, None]] = {}
    for call in models:
        agent = call.agent
        # Some instrumentors name the prompt once, on the agent's span.
        if uses := _named_by(call) or (agent is not None and _named_by(agent)):
            found.setdefault(APP if agent is None else agent.name, {}).update(dict.fromkeys(uses))
    return {agent: list(uses) for agent, uses in found.items()}


def _named_by(step: Step) -> list[PromptUse]:
    get = step.attributes.get
    if several := get(semconv.PROMPTS):
        return [_parsed(str(entry)) for entry in items(several)]
    if name := text(get(semconv.PROMPT_NAME)):
        return [PromptUse(name, text(get(semconv.PROMPT_VERSION)), text(get(semconv.PROMPT_HASH)))]
    return []


def _parsed(entry: str) -> PromptUse:
    reference, _, content = entry.partition(" ")
    name, _, version = reference.partition("@")
    return PromptUse(name, version or None, content or None)


def prompt_changes(agent: str, sides: Sequence[Sequence[RunResult]]) -> Iterator[PromptChange]:
    """`sides` hold the runs, before and after, in which the agent called a model."""
    used = [[run.prompts.get(agent, ()) for run in side] for side in sides]
    for name in sorted({use.name for side in used for run in side for use in run}):
        before, after = (
            [{(use.version, use.hash) for use in run if use.name == name} for run in side] for side in used
        )
        if kind := _kind(before, after):
            yield PromptChange(name, kind, _editions(before), _editions(after))


def _kind(before: list[set[_Edition]], after: list[set[_Edition]]) -> Kind | None:
    from mawl.evaluation import statistics  # here, since scoring needs none

    old, new = set().union(*before), set().union(*after)
    if not old or not new:
        return "added" if new else "removed"
    versions = [{version for version, _ in side} for side in (old, new)]
    for version in versions[0] & versions[1]:  # first, since nothing else would give it away
        hashes = [{content for of, content in side if of == version and content} for side in (old, new)]
        if all(hashes) and hashes[0] != hashes[1]:
            return "content"
    if versions[0] != versions[1]:
        return "version"
    for edition in old & new if len(old) > 1 else ():
        shift = statistics.difference_of_rates(
            *([edition in run for run in side] for side in (before, after))
        )
        if shift and shift[0] * shift[1] > 0:
            return "mix"
    return None


def _editions(runs: list[set[_Edition]]) -> list[PromptVersion]:
    counts = Counter(edition for run in runs for edition in run)
    ordered = sorted(counts.items(), key=lambda entry: (-entry[1], str(entry[0])))
    return [PromptVersion(version, content, count) for (version, content), count in ordered]
