"""Checks on how the work was ordered, and on the files that it left."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

from mawl.errors import MawlError
from mawl.evaluation.words import listed, plural
from mawl.testing import contents, runner
from mawl.testing.assertions import Expect
from mawl.testing.observed import Unmet, Wanted, ran
from mawl.testing.scenarios.scenario_run import Assertion, ScenarioRun, text_in
from mawl.testing.scenarios.schema import Artifact, Intact, Scenario

_MARKDOWN = (".md", ".markdown")
_BLANK = re.compile(r"\{\{.*?\}\}")


def orchestration(scenario: Scenario, trial: ScenarioRun) -> Iterator[Assertion]:
    expect = Expect(lambda: trial.seen)
    if names := scenario.parallel:
        name = f"{', '.join(names)} run in parallel"
        yield _held(name, partial(expect.in_parallel, *names), "Their spans overlap.")
    for gate in scenario.gates:
        said = f"{gate.gate} had succeeded when {gate.before} first started."
        yield _held(
            f"{gate.gate} runs before {gate.before}", partial(expect.in_order, gate.gate, gate.before), said
        )
    for intact in scenario.intact:
        yield _intact(intact, trial)
    for artifact in scenario.artifacts:
        yield from _artifact(artifact, trial)
    for checked in (runner.check(expectation, expect) for expectation in scenario.expect):
        yield Assertion(checked.name, checked.ok, checked.reason or "The trace shows it.")


def _held(name: str, check: Callable[[], object], evidence: str) -> Assertion:
    try:
        check()
    except Unmet as unmet:
        return Assertion(name, False, unmet.reason)
    return Assertion(name, True, evidence)


def _intact(check: Intact, trial: ScenarioRun) -> Assertion:
    name, seen = f"{check.artifact} reaches {check.reaches} intact", trial.seen
    text = (trial.text(check.artifact) or "").strip()
    agents = [step for step in seen.named(Wanted(check.reaches)) if step.kind == "agent" and ran(step)]
    if not text or not agents:
        return Assertion(name, False, f"{seen.absent(check.reaches)}." if text else "It is missing or empty.")
    forms = [text]
    with suppress(ValueError, RecursionError):  # a trace holds JSON parsed
        forms.append(json.dumps(json.loads(text), ensure_ascii=False))
    for passage in contents.seen_by(agents, seen.steps):
        if any(map(passage.holds, forms)):
            return Assertion(name, True, f"All of it is in {passage.where}.")
    return Assertion(name, False, f"No task, prompt or result of {check.reaches} holds all of it.")


def _artifact(check: Artifact, trial: ScenarioRun) -> Iterator[Assertion]:
    path, text = trial.workspace / check.path, trial.text(check.path)
    if not (text and text.strip()):
        others = [other.relative_to(trial.workspace).as_posix() for other in trial.workspace.rglob("*")]
        elsewhere = listed(other for other in others if Path(other).name == path.name)
        said = (
            "It is empty."
            if text is not None
            else f"It is at {elsewhere}."
            if elsewhere
            else "It is missing."
        )
        yield Assertion(f"{check.path} exists", False, said)
        return
    yield Assertion(f"{check.path} exists", True, f"It has {plural(len(text), 'character')}.")
    if check.template:
        lacks = list(_lacking(Path(check.template), text))
        said = (
            f"It lacks {listed(lacks)}." if lacks else f"It has the structure of {Path(check.template).name}."
        )
        yield Assertion(f"{check.path} matches its template", not lacks, said)
    if path.suffix.lower() in _MARKDOWN and (links := list(_local_links(text))):
        broken = [unquote(link) for link in links if not _resolves(link, path, trial.workspace)]
        said = f"Nothing is at {listed(broken)}." if broken else f"{plural(len(links), 'link')} checked."
        yield Assertion(f"the links of {check.path} resolve", not broken, said)


def structure_of(template: Path) -> list[tuple[str, str]] | dict[str, object]:
    """Its headings, or its keys. One with neither would match anything."""
    text = text_in(template) or ""
    try:
        found = json.loads(text) if template.suffix.lower() == ".json" else _headings(text)
    except (ValueError, RecursionError) as error:
        raise MawlError(f"{template}: it is not JSON ({error})") from None
    if not found or (template.suffix.lower() == ".json" and not isinstance(found, dict)):
        raise MawlError(f"{template}: a template needs Markdown headings, or the keys of a JSON object")
    return found


def _lacking(template: Path, text: str) -> Iterator[str]:
    wanted = structure_of(template)
    if isinstance(wanted, dict):
        try:
            yield from _missing_keys(wanted, json.loads(text), "")
        except (ValueError, RecursionError):
            yield "valid JSON"
        return
    left = _headings(text)
    for level, title in wanted:
        fits = re.compile(".+".join(map(re.escape, _BLANK.split(title))), re.IGNORECASE).fullmatch
        at = next((at for at, heading in enumerate(left) if heading[0] == level and fits(heading[1])), None)
        if at is None:
            yield f'the heading "{level} {title}" in its place'
        else:
            left = left[at + 1 :]


def _missing_keys(wanted: object, given: object, at: str) -> Iterator[str]:
    if isinstance(wanted, dict):
        for key, inner in wanted.items():
            if isinstance(given, dict) and key in given:
                yield from _missing_keys(inner, given[key], f"{at}.{key}")
            else:
                yield f"the key {f'{at}.{key}'[1:]}"
    elif isinstance(wanted, list) and not isinstance(given, list):
        yield f"a list at {at[1:]}"
    elif isinstance(wanted, list) and isinstance(given, list) and wanted:
        for position, item in enumerate(given):
            yield from _missing_keys(wanted[0], item, f"{at}[{position}]")


def _tokens(text: str) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(text)


def _headings(text: str) -> list[tuple[str, str]]:
    tokens = _tokens(text)
    return [
        ("#" * int(token.tag[1]), "".join(piece.content for piece in tokens[at + 1].children or ()))
        for at, token in enumerate(tokens)
        if token.type == "heading_open"
    ]


def _local_links(text: str) -> Iterator[str]:
    for piece in (piece for token in _tokens(text) for piece in token.children or ()):
        link = str(piece.attrs.get("href") or piece.attrs.get("src") or "")
        if link and not re.match(r"[A-Za-z][\w+.-]*:|//", link):
            yield link


def _resolves(link: str, page: Path, workspace: Path) -> bool:
    parts = urlsplit(link)
    name = unquote(parts.path)
    start = workspace if name.startswith("/") else page.parent
    try:
        target = (start / name.lstrip("/") if name else page).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        return False
    if not target.is_relative_to(workspace.resolve()):
        return False
    if not parts.fragment or target.suffix.lower() not in _MARKDOWN:
        return True
    anchors: list[str] = []
    for _, title in _headings(text_in(target) or ""):
        anchors.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    repeats = [f"{anchor}-{n}" for anchor in set(anchors) for n in range(1, anchors.count(anchor))]
    return unquote(parts.fragment).lower() in (*anchors, *repeats)
