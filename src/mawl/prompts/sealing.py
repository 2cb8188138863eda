"""Writes a prompt's hash into its file, and changes nothing else there."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from pathlib import Path

from mawl.errors import PromptError
from mawl.prompts.files import File

_REPLACEABLE = ("invalid-hash", "stale-hash")
_HASH = re.compile(r"""(["']?hash["']?[ \t]*:[ \t]*)("[^"\r\n]*"|'[^'\r\n]*'|[^\s,}]+)""")


def check(file: File, *, force: bool = False) -> None:
    """Refuse a faulty prompt, and without `force` one whose content has changed under its version."""
    for fault in file.prompt.faults():
        if fault.code not in _REPLACEABLE and not (force and fault.code == "content-changed"):
            raise file.complaint(fault)


def seal(file: File) -> bool:
    """Returns whether the file changed."""
    prompt = file.prompt
    if prompt.seal == prompt.fresh_seal:
        return False
    text, encoding = file.source()
    target = file.path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(_with_hash(text, file).encode(encoding))
            _verify(draft, file)
            shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise PromptError(f"cannot write {file.path}: {error.strerror}") from None
    return True


def _with_hash(text: str, file: File) -> str:
    """In place of the old one, or else as a line above `version`, where it cannot end up in the template."""
    lines, seal = text.splitlines(keepends=True), file.prompt.fresh_seal
    at = file.document.lines.get(("hash",))
    index = (at or file.document.line(("version",))) - 1
    line = lines[index]
    braced = any(line.lstrip().startswith("{") for line in lines[: file.document.line(())][-1:])
    value = json.dumps(seal) if braced else seal
    if at:
        lines[index] = _HASH.sub(lambda old: old[1] + value, line, count=1)
    elif braced and (key := re.search(r"""["']?version["']?\s*:""", line)):
        before = line[: key.start()]
        gap = " " if before.strip() else _ending(text) + before
        lines[index] = f'{before}"hash": {value},{gap}{line[key.start() :]}'
    else:
        indent = line[: len(line) - len(line.lstrip(" "))]
        lines.insert(index, f"{indent}hash: {value}{_ending(text)}")
    return "".join(lines)


def _ending(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"


def _verify(draft: Path, file: File) -> None:
    wanted = file.prompt.model_dump() | {"seal": file.prompt.fresh_seal}
    try:
        if File.read(draft).prompt.model_dump() == wanted:
            return
    except PromptError:
        pass
    raise PromptError(
        f"{file.path}: found no place for the hash; write `hash: {file.prompt.fresh_seal}` yourself"
    )
