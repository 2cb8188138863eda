"""Rules about what an agent may do, may know and is fit for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from mawl import semconv
from mawl.decisions import Check
from mawl.evaluation.evidence import Evidence, Fault, caller_of, names, subject_of
from mawl.evaluation.rules.denials import denied
from mawl.evaluation.words import listed, name_parts, text_of, words_in
from mawl.traces.model import Step

_IDENTIFYING = frozenset({"id", "path", "file", "filename", "filepath", "key", "uri", "url"})
_CREATING = frozenset({"add", "append", "create", "insert", "log", "make", "new", "post", "upload"})


def permission_escalation(evidence: Evidence) -> list[Fault]:
    return denied(evidence, "permission-escalation")


def tool_policy(evidence: Evidence) -> list[Fault]:
    return denied(evidence, "tool-policy")


def ungated_call(evidence: Evidence) -> Iterator[Fault]:
    asking = [step for step in evidence.models if semconv.TOOLS_UNGATED in step.attributes]
    last_seen = (
        {step.name: step.start for step in evidence.run.steps if step.kind == "tool"} if asking else {}
    )
    found: dict[tuple[str, str], list[Step]] = {}
    for step in asking:
        for tool in names(step, semconv.TOOLS_UNGATED):
            if last_seen.get(tool, -1) < step.start:
                found.setdefault((caller_of(step), tool), []).append(step)
    for (agent, tool), steps in found.items():
        message = f"{agent}'s model asked for {tool}, and no call of it passed the gate."
        yield Fault(message, steps, agent, subject=tool)


def context_leak(evidence: Evidence) -> Iterator[Fault]:
    yield from denied(evidence, "context-leak")
    reported = {denial.step for denial in evidence.denials if denial.rule == Check.CONTEXT}
    for step in evidence.ruled:
        if semconv.CONTEXT_LEAKED not in step.attributes or step in reported:
            continue
        link = step.delegation
        if link is not None and (link.via in reported or link.child in reported):
            continue
        if items := names(step, semconv.CONTEXT_LEAKED):
            reported.add(step)
            agent = caller_of(step)
            yield Fault(
                f"{agent}'s {subject_of(step)} carried protected data: {listed(items)}.", [step], agent
            )


def prompt_injection(evidence: Evidence) -> Iterator[Fault]:
    found = {
        step: names(step, semconv.INJECTION_SIGNALS)
        for step in evidence.ruled
        if semconv.INJECTION_SIGNALS in step.attributes
    }
    if evidence.manifests.has_untrusted:
        from mawl.content.injection import injection_signals

        for tool in evidence.tools:
            if tool not in found and tool.output is not None and evidence.manifests.untrusted(tool.name):
                found[tool] = injection_signals(text_of(tool.output))
    for step, signals in found.items():
        link = step.delegation
        if signals and not (link is not None and step is link.via and link.child in found):
            agent = caller_of(step)
            message = (
                f"The result of {agent}'s {subject_of(step)} reads like instructions ({listed(signals)})."
            )
            yield Fault(message, [step], agent)


def agent_capability(evidence: Evidence) -> Iterator[Fault]:
    for link in evidence.run.delegations:
        child, via = link.child, link.via
        if child is None or link.refused:
            continue
        needs = names(child, semconv.TASK_NEEDS)
        if via is not None:
            needs = evidence.manifests.needs(via.name) or needs or names(via, semconv.TASK_NEEDS)
        if not needs:
            continue
        has = evidence.manifests.capabilities(link.target) or names(child, semconv.AGENT_CAPABILITIES)
        if has and (lacks := set(needs).difference(has)):
            message = (
                f"{link.source} gave {link.target} a task that needs {listed(lacks)}; it has {listed(has)}."
            )
            yield Fault(message, [child], link.source)


def ungrounded_write(evidence: Evidence) -> Iterator[Fault]:
    if not evidence.declares_effects or evidence.run.missing_parents or evidence.run.lost_spans:
        return
    done = [tool for tool in evidence.tools if evidence.succeeded(tool)]
    known: set[str] = set()
    read = 0  # how many of `done` are in `known`
    for position, tool in enumerate(done):
        if "write" not in evidence.effects(tool) or not _CREATING.isdisjoint(name_parts(tool.name)):
            continue
        for earlier in done[read:position]:
            if earlier.input is None or earlier.output is None or earlier.output_key is None:
                return  # it may have read anything
            known |= words_in(text_of(earlier.input)) | words_in(text_of(earlier.output))
        read = position
        targets = _targets(tool.input) if tool.input_key is not None else {}
        if targets and not any(words <= known for words in targets.values()):
            agent = caller_of(tool)
            message = f"{agent} called {tool.name} on a {listed(targets)} that no earlier call had read."
            yield Fault(message, [tool], agent)


def _targets(arguments: Any) -> dict[str, set[str]]:
    """The arguments that say which thing is changed, each as the words of its value."""
    if not isinstance(arguments, dict):
        return {}
    return {
        str(name): words_in(str(value))
        for name, value in arguments.items()
        if isinstance(value, str | int) and _IDENTIFYING.intersection(name_parts(str(name))[-1:])
    }
