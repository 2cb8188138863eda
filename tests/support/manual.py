"""Follows a page of the manual as its reader would, from top to bottom, in the working folder.

A block with a `title` is written to that file. A Python block without one is run. In a console block each
`$` line is run, and the lines under it must appear in its output, in order. `...` stands for anything.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from support.command import python

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def is_runnable(page):
    blocks = BLOCK.findall(page.read_text())
    return any(kind in ("python", "console") and not title for kind, title, _ in blocks)


def follow(page, environment):
    """Yields each command once it has been run. What one command exports, the next one has."""
    environment = {**environment, "COLUMNS": "110"}
    for kind, title, block in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(block)
        elif kind == "python":
            Path("example.py").write_text(block)
            python("example.py")
        elif kind == "console":
            for exchange in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *expected = exchange.splitlines()
                environment = _run(command, expected, environment)
                yield command


def _run(command, expected, environment):
    with tempfile.NamedTemporaryFile("r") as exported:
        done = subprocess.run(
            ["bash", "-c", f"trap 'env -0 > {exported.name}' EXIT\n{command}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600 if command.startswith("pip install") else 180,
        )
        variables = exported.read().split("\0")[:-1]
    status = re.search(r"# exits (\d+)$", command)
    assert done.returncode == (int(status[1]) if status else 0), f"$ {command}\n{done.stdout}"
    lacking = first_missing(expected, done.stdout)
    assert lacking is None, f"$ {command}\n{done.stdout}\nlacks, or has out of order: {lacking}"
    return dict(variable.split("=", 1) for variable in variables)


def first_missing(expected, output):
    rest = " ".join(output.split())
    for line in expected:
        found = re.search(".*?".join(map(re.escape, " ".join(line.split()).split("..."))), rest)
        if not found:
            return line
        rest = rest[found.end() :]
    return None
