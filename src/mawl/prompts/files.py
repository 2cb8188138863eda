"""Prompt files: finding them, and pointing into them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mawl._internal import documents
from mawl.errors import PromptError
from mawl.prompts.schema import Definition, Fault

Place = str | os.PathLike[str]
_SUFFIXES = (".yaml", ".yml", ".json")


def find(places: Sequence[Place]) -> list[Path]:
    """Each file once. Hidden files and folders inside a folder are passed over."""
    found: dict[str, Path] = {}
    for place in (Path(place).expanduser() for place in places or ["prompts"]):
        if not place.exists():
            raise PromptError(f"{place}: there is no such file or folder")
        files = _inside(place) if place.is_dir() else [place]
        if not files:
            raise PromptError(f"{place}: the folder holds no .yaml, .yml or .json file")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    return list(found.values())


def _inside(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


@dataclass(frozen=True)
class File:
    path: Path
    document: documents.Document[Definition]

    @classmethod
    def read(cls, path: Path) -> File:
        return cls(path, documents.read(path, Definition, error=PromptError))

    @property
    def prompt(self) -> Definition:
        return self.document.value

    def line(self, fault: Fault) -> int:
        """Inside the template, the very line that the fault quotes."""
        first = self.document.line(fault.at)
        lines = self.source()[0].splitlines()[first - 1 :] if fault.quote else ()
        return next((number for number, line in enumerate(lines, first) if fault.quote in line), first)

    def complaint(self, fault: Fault) -> PromptError:
        return PromptError(f"{self.path}:{self.line(fault)}: {fault.message}")

    def source(self) -> tuple[str, str]:
        """The text, and the encoding that it is in."""
        data = self.path.read_bytes()
        encoding = json.detect_encoding(data)
        return data.decode(encoding), encoding
