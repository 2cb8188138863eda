"""All the prompts in some files and folders."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from mawl._internal.suggestions import suggest
from mawl.errors import PromptError
from mawl.prompts import files, versions
from mawl.prompts.prompt import Prompt
from mawl.prompts.schema import Fault


class Library:
    """The prompts that `load` found. It iterates by id, and then from the oldest version to the newest."""

    def __init__(self, found: Iterable[tuple[Prompt, Path]] = ()) -> None:
        self._versions: dict[str, list[Prompt]] = {}
        self._paths: dict[str, Path] = {}
        for prompt, path in sorted(found, key=lambda one: (one[0].id, versions.precedence(one[0].version))):
            self._versions.setdefault(prompt.id, []).append(prompt)
            self._paths[prompt.reference] = path

    def __iter__(self) -> Iterator[Prompt]:
        return (prompt for prompts in self._versions.values() for prompt in prompts)

    def __len__(self) -> int:
        return len(self._paths)

    def get(self, id: str, version: str | None = None) -> Prompt:
        """`get("billing", "1.2.0")` or `get("billing@1.2.0")`. With no version, the newest release."""
        if version is None and "@" in id:
            id, version = id.split("@", 1)
        if id not in self._versions:
            hint = suggest(id, self._versions) if self._versions else "there are no prompts"
            raise PromptError(f"no prompt has the id {id!r}; {hint}")
        prompts = self._versions[id]
        if version is None:
            return max(reversed(prompts), key=lambda prompt: versions.is_release(prompt.version))
        for prompt in prompts:
            if prompt.version == version:
                return prompt
        raise PromptError(f"the prompt {id} has no version {version}; it has {', '.join(self.versions(id))}")

    def versions(self, id: str) -> list[str]:
        """The versions of a prompt, oldest first."""
        return [prompt.version for prompt in self._versions.get(id, ())]

    def path(self, prompt: Prompt) -> Path:
        """The file that a prompt was read from."""
        return self._paths[prompt.reference]


def load(*places: files.Place) -> Library:
    """Read prompt files, and folders of them. Any fault is a `PromptError` with its file and line."""
    found = [files.File.read(path) for path in files.find(places)]
    for file in found:
        for fault in file.prompt.faults():
            raise file.complaint(fault)
    for file, fault in duplicates(found):
        raise file.complaint(fault)
    return Library(
        (Prompt.model_validate(file.prompt.model_dump(by_alias=True, exclude_unset=True)), file.path)
        for file in found
    )


def duplicates(found: Iterable[files.File]) -> Iterator[tuple[files.File, Fault]]:
    seen: dict[str, files.File] = {}
    for file in found:
        first = seen.setdefault(file.prompt.reference, file)
        if first is not file:
            other = "" if first.prompt.hash == file.prompt.hash else ", with other content"
            yield (
                file,
                Fault("duplicate-id", ("id",), f"{file.prompt.reference} is in {first.path} too{other}"),
            )
