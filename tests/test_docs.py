"""Runs the examples in the README and the manual: each page in an empty folder, from top to bottom.

A block with a `title` is written to that file. A Python block without one is run. In a console block each
`$` line is run, and the lines under it must appear in its output, in order. `...` stands for anything.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import python

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def is_runnable(page):
    return any(
        kind in ("python", "console") and not title for kind, title, _ in BLOCK.findall(page.read_text())
    )


def run_console(block):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for exchange in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *expected = exchange.splitlines()
        done = subprocess.run(
            ["bash", "-c", command],
            env={**os.environ, "PATH": path, "COLUMNS": "110"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
        )
        status = re.search(r"# exits (\d+)$", command)
        assert done.returncode == (int(status[1]) if status else 0), f"$ {command}\n{done.stdout}"
        lacking = first_missing(expected, done.stdout)
        assert lacking is None, f"$ {command}\n{done.stdout}\nlacks, or has out of order: {lacking}"


def first_missing(expected, output):
    rest = " ".join(output.split())
    for line in expected:
        found = re.search(".*?".join(map(re.escape, " ".join(line.split()).split("..."))), rest)
        if not found:
            return line
        rest = rest[found.end() :]
    return None


def test_expected_lines_are_held_to_their_order():
    assert first_missing(["a ... c", "c"], "a b\nc\nc") is None
    assert first_missing(["b", "a"], "a\nb") == "a"
    assert first_missing(["a", "a"], "a\nb") == "a"


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[] if p == PAGES[0] else pytest.mark.slow) for p in PAGES if is_runnable(p)],
    ids=name_of,
)
def test_examples(page):
    for kind, title, block in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(block)
        elif kind == "python":
            Path("example.py").write_text(block)
            python("example.py")
        elif kind == "console":
            run_console(block)
