"""Reading a workflow, with its patches and prompts. Nothing that it names is imported or started."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mawl import prompts
from mawl._internal import documents
from mawl._internal.documents import Document, Invalid, Patch
from mawl.context.runs import APP
from mawl.errors import MawlError
from mawl.policy import Policy
from mawl.policy.globs import is_glob
from mawl.policy_tools.lint import lint
from mawl.workflows.spec import checks
from mawl.workflows.spec.schema import Model, Spec
from mawl.workflows.spec.to_policy import compile_policy

_NEVER_MEANT = ("after-cycle", "impossible-condition")  # of what a policy's linter finds


@dataclass(frozen=True)
class Workflow:
    """A workflow that has passed every check that needs nothing to be run."""

    name: str
    spec: Spec
    policy: Policy
    folder: Path  # where its relative paths start
    files: tuple[Path, ...]  # those that it names, itself and its patches included
    prompts: Mapping[str, prompts.Prompt]  # by agent
    document: Document[Spec]

    def error(self, message: str, *at: str | int) -> MawlError:
        """A complaint about the key at this place, with its file and line."""
        return _error(self.document, Invalid(message, *at))

    def roster(self) -> list[dict[str, Any]]:
        """Each agent, with the grants that it is left with once the workflow is compiled."""
        granted = {"tools", "delegates_to", "mcp_servers", "capabilities"}
        return [
            {
                "name": name,
                "role": agent.role,
                "prompt": self.prompts[name].reference if name in self.prompts else None,
                "model": self.spec.model_of(name).name,
                "pattern": agent.pattern or self.spec.pattern,
                **self.policy.agents[name].model_dump(include=granted),
            }
            for name, agent in self.spec.agents.items()
        ]

    def with_model(self, name: str, url: str | None = None, key_env: str | None = None) -> Workflow:
        """Every agent on this model. Settings stay; the file's URLs and keys, meant for others, do not."""

        def switched(model: Model) -> Model:
            try:
                return Model.model_validate(
                    model.model_dump() | {"name": name, "url": url, "key_env": key_env}
                )
            except ValidationError as failure:
                raise MawlError(f"the model: {failure.errors()[0]['ctx']['error']}") from None

        agents = {
            key: agent.model_copy(update={"model": agent.model and switched(agent.model)})
            for key, agent in self.spec.agents.items()
        }
        changes = {"model": switched(self.spec.model), "agents": agents}
        return replace(self, spec=self.spec.model_copy(update=changes))


def load(path: str | os.PathLike[str], patches: Iterable[Patch] = ()) -> Workflow:
    """Read and check a workflow. Each patch is an RFC 7396 merge patch: a file, or a mapping.

    Raises:
        MawlError: With the file, the line and the cause.
    """
    patches = list(patches)
    document = documents.read(path, Spec, patches=patches, merge=_merge)
    spec, file = document.value, Path(path).expanduser().absolute()
    name = spec.name or _name_from(file, spec)
    try:
        checks.check(spec, name)
        policy = _policy(spec, name)
        chosen, prompt_files = _prompts(spec, file.parent)
        code = list(_code(spec, file.parent))
    except Invalid as problem:
        raise _error(document, problem) from None
    written = [Path(patch).expanduser().absolute() for patch in patches if not isinstance(patch, Mapping)]
    files = tuple(dict.fromkeys([file, *written, *prompt_files, *code]))
    return Workflow(name, spec, policy, file.parent, files, chosen, document)


def _error(document: Document[Spec], problem: Invalid) -> MawlError:
    where = f"{documents.dotted(problem.at)}: " if problem.at else ""
    return MawlError(f"{document.place(problem.at)}: {where}{problem}")


def _name_from(file: Path, spec: Spec) -> str:
    stem = file.stem.strip()
    if is_glob(stem) or not stem.isprintable() or not stem:
        stem = "workflow"
    return f"{stem} workflow" if stem in (*spec.agents, APP) else stem


def _merge(target: Any, patch: Any) -> Any:
    return documents.merge_patch(_ready_for(patch, target), patch)


def _ready_for(patch: Any, target: Any, key: str = "") -> Any:
    """The target with its short forms written out, less any key that the patch would send elsewhere."""
    if not isinstance(patch, dict):
        return target
    if isinstance(target, str) and key in ("model", "prompt"):
        target = {"name" if key == "model" else "id": target}
    if not isinstance(target, dict):
        return target
    ready = {name: _ready_for(patch.get(name), value, name) for name, value in target.items()}
    if _destination(target | patch) != _destination(target):
        ready.pop("key_env", None)
    return ready


def _destination(section: dict[str, Any]) -> object:
    return section.get("url") or str(section.get("name")).partition(":")[0]


def _policy(spec: Spec, name: str) -> Policy:
    try:
        policy = Policy.model_validate(compile_policy(spec, name))
    except ValidationError as failure:
        details = failure.errors()[0]
        cause = details.get("ctx", {}).get("error", details["msg"])
        raise Invalid(str(cause), *details["loc"], *getattr(cause, "at", ())) from None
    for remark in lint(policy):
        if remark.code in _NEVER_MEANT:
            raise Invalid(remark.message, *remark.at)
    return policy


def _prompts(spec: Spec, folder: Path) -> tuple[dict[str, prompts.Prompt], list[Path]]:
    uses = {name: agent.prompt for name, agent in spec.agents.items() if agent.prompt}
    place = folder / Path(spec.prompts).expanduser()
    if not uses:
        return {}, []
    if not place.exists():
        at = ("prompts",) if "prompts" in spec.model_fields_set else ("agents", next(iter(uses)), "prompt")
        raise Invalid(f"there is no folder of prompts at {place}", *at)
    library, chosen = prompts.load(place), {}
    for name, use in uses.items():
        try:
            chosen[name] = library.get(use.id, use.version)
            chosen[name].render(**use.variables)
        except prompts.PromptError as error:
            raise Invalid(str(error), "agents", name, "prompt") from None
    return chosen, [library.path(prompt) for prompt in chosen.values()]


def _code(spec: Spec, folder: Path) -> Iterator[Path]:
    for name, tool in spec.tools.items():
        source = (tool.function or "").rpartition(":")[0]
        if source.endswith(".py"):
            if not os.path.isfile(folder / source):  # noqa: PTH113 - false, and no error, for a name too long
                raise Invalid(f"there is no file {folder / source}", "tools", name, "function")
            yield folder / source
    for server in spec.mcp_servers.values():
        yield from filter(os.path.isfile, (folder / word for word in server.argv))
