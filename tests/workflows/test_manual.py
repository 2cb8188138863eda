"""The manual's examples that run a workflow are run here, since a process would spend seconds on imports."""

import re
import runpy
from pathlib import Path

from support.teams import EXAMPLES, play

DOCS = EXAMPLES.parent.parent / "docs"
FILE = re.compile(r'^```\w+ title="(.+?)"\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def write_files_of(page):
    for name, text in FILE.findall((DOCS / page).read_text()):
        Path(name).write_text(text)


def test_from_python():
    write_files_of("workflows.md")
    assert "budget.model_calls" in runpy.run_path("run_desk.py")["result"].reason


def test_memory():
    write_files_of("memory.md")
    played = play("concierge.yaml")

    assert "allergic to shellfish" in played.turns[0].data
    assert "search_memory" in played.trace.read_text()
