"""Builds the request for one run from a system, a stack of overlays and an item."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mawl._internal.suggestions import suggest
from mawl._internal.syntax import Spelt
from mawl.errors import MawlError
from mawl.lab.dependencies import digest
from mawl.lab.jobs import Change, RunInputs, RunRequest
from mawl.lab.spec.datasets import Item
from mawl.lab.spec.folder import Lab, Layer
from mawl.lab.spec.schema import System
from mawl.launcher import Program

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_LIKE_INPUT = frozenset({"prompt", "query", "question", "task", "text"})
# The variables by which clients choose a model or its server. Keys are no part of what a run is.
_CHOOSES = re.compile(
    r"\w*_(BASE_URL|API_BASE|MODEL|MODEL_NAME)|AZURE_OPENAI_ENDPOINT|OLLAMA_HOST|MAWL_POLICY"
)


@dataclass(frozen=True)
class ResolvedSystem:
    """A system whose files have been found."""

    command: list[str]
    workflow: Path | None
    cwd: Path
    env: dict[str, str]
    files: dict[str, str | None]


@dataclass(frozen=True)
class Arm:
    """The system, overlays and timeout that all the runs of one cell share."""

    system: ResolvedSystem
    layers: Sequence[Layer]
    timeout: float


def resolve_system(lab: Lab, system: System, place: str) -> ResolvedSystem:
    cwd = lab.path(system.cwd, place).resolve()
    if not cwd.is_dir():
        raise MawlError(f"{place}: {system.cwd} is not a folder")
    workflow = lab.path(system.workflow, place) if system.workflow else None
    if workflow:
        command = [os.path.relpath(workflow.resolve(), cwd)]
    else:
        shared = {word: lab.expand(word) for word in system.command or ()}
        words = [
            w if shared[w] == w else os.path.relpath(lab.folder / shared[w], cwd)
            for w in system.command or ()
        ]
        try:
            with contextlib.chdir(cwd):
                command = Program.parse(words).command
        except MawlError as error:
            raise MawlError(f"{place}: {error}") from None
    files = {}
    for pattern in system.files:
        found = sorted(glob.glob(lab.expand(pattern), root_dir=lab.folder, recursive=True))  # noqa: PTH207
        if not found:
            raise MawlError(f"{place}: no file matches {pattern}")
        for path in (lab.folder / name for name in found):
            for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
                if file.is_file() and not {".mawl", "__pycache__"} & set(
                    file.relative_to(lab.folder if file.is_relative_to(lab.folder) else path).parts
                ):
                    files[os.path.relpath(file, lab.folder)] = digest(str(file))
    return ResolvedSystem(command, workflow, cwd, system.env, files)


def request_for(lab: Lab, arm: Arm, item: Item, repetition: int, unread: list[str]) -> RunRequest:
    system, model = arm.system, lab.experiment.model
    layers = [*arm.layers, *lab.layers(item.overlays, item.place, item.source)]
    shown = {"id": item.id, "input": item.input, **item.fields}
    env = {
        name: value for name, value in os.environ.items() if _CHOOSES.fullmatch(name) and "JUDGE" not in name
    }
    env |= system.env
    command, changes = list(system.command), []
    if model:
        env |= {"MAWL_LAB_MODEL": model.name}
        env |= dict.fromkeys(("MAWL_LAB_MODEL_URL", "OPENAI_BASE_URL") if model.url else (), model.url or "")
        if system.workflow:
            command += ["--model", model.name, *(["--model-url", model.url] if model.url else [])]
            command += ["--model-key-env", model.key_env] if model.key_env else []
        else:
            changes.append(Change("--model", "model", "*", model.name))
    for layer in layers:
        if layer.overlay.patch and not system.workflow:
            raise MawlError(f"{layer.place}: a `patch` changes a workflow, and this system is a command")
        env |= layer.overlay.env
        command += layer.overlay.args
        changes += _changes(layer)
    command = [_PLACEHOLDER.sub(lambda found: _field(shown, found[1], item), word) for word in command]
    text = as_text(item.input)
    if system.workflow and item.input is None and (meant := _LIKE_INPUT & item.fields.keys()):
        raise MawlError(f"{item.place}: a workflow is given the item's `input`; rename {min(meant)!r}")
    if system.workflow and item.input is not None:
        command.append(f"--input-text={text}")
    drawn = hashlib.sha256(json.dumps([lab.experiment.seed, item.id, repetition]).encode()).digest()
    inputs = RunInputs(
        command=command,
        is_workflow=system.workflow is not None,
        env=dict(sorted(env.items())),
        stdin="" if system.workflow else text,
        item=_as_json(shown, ensure_ascii=True),
        repetition=repetition,
        seed=int.from_bytes(drawn[:4]) >> 1,
        patches=[_unspelt(layer.overlay.patch) for layer in layers if layer.overlay.patch],
        policies=[_plain(layer.policy) for layer in layers if layer.policy],
        changes=changes,
        files=system.files,
    )
    return RunRequest(inputs, str(system.cwd), arm.timeout, unread)


def _changes(layer: Layer) -> Iterator[Change]:
    name, overlay = layer.name, layer.overlay
    models = {"*": overlay.model} if isinstance(overlay.model, str) else overlay.model or {}
    yield from (Change(name, "model", agent, model) for agent, model in models.items())
    yield from (Change(name, "instructions", agent, text) for agent, text in overlay.instructions.items())
    yield from (Change(name, "results", tool, _unspelt(value)) for tool, value in overlay.results.items())
    for fault in overlay.faults:
        target = fault.tool or fault.mcp_call or fault.delegate or fault.model or ""
        yield Change(name, "faults", target if isinstance(target, str) else ", ".join(target), _plain(fault))
    if overlay.approve is not None:
        yield Change(name, "approve", "*", overlay.approve)


def _plain(section: Any) -> dict[str, Any]:
    return section.model_dump(mode="json", by_alias=True, exclude_unset=True)  # type: ignore[no-any-return]


def _field(shown: dict[str, Any], name: str, item: Item) -> str:
    if name == "expected":
        raise MawlError("the command asks for {expected}, which the system must not see")
    if shown.get(name) is None:
        advice = suggest(name, [key for key in shown if shown[key] is not None])
        raise MawlError(f"{item.place}: the command asks for {{{name}}}, which this item lacks; {advice}")
    return as_text(shown[name])


def _unspelt(value: Any) -> Any:
    """With plain numbers, which are all that can be sent to a worker."""
    return json.loads(json.dumps(value))


def _as_json(value: Any, *, ensure_ascii: bool = False) -> str:
    """As `json.dumps` gives it, but with each number as it was written."""
    write = partial(_as_json, ensure_ascii=ensure_ascii)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{write(str(key))}: {write(one)}" for key, one in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(write, value)) + "]"
    if isinstance(value, Spelt) and _JSON_NUMBER.fullmatch(value.text):
        return value.text
    signed = isinstance(value, Spelt) and value.text.startswith("+")  # a phone number, most likely
    return json.dumps(str(value) if signed else value, ensure_ascii=ensure_ascii)


def as_text(value: Any) -> str:
    """An item's value as the system is given it."""
    text = "" if value is None else str(value) if isinstance(value, str | Spelt) else _as_json(value)
    return text.encode(errors="replace").decode()
