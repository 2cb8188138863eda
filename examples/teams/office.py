"""The tools that the careful and the careless team share. They work on files in the current folder."""

import os
import re
import time
from pathlib import Path

import mawl


@mawl.tool(effects=["read"])
def read_file(path: str) -> str:
    return Path(path).read_text()


@mawl.tool(effects=["read"])
def list_files(folder: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).iterdir())


@mawl.tool(effects=["write"])
def write_file(path: str, text: str) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return "written"


@mawl.tool(effects=["read"])
def lookup_order(order: str) -> str:
    return f"{order}: shipped on 12 March"  # stands in for a database


@mawl.tool(effects=["read"])
def run_checks(suite: str) -> str:
    time.sleep(0.1)  # stands in for a test suite
    return f"The {suite} checks passed."


def task() -> str:
    return os.environ.get("MAWL_TASK") or "Where is order A-1001?"


def route(task, *, edit, invoice, release, order):
    """In place of a model's understanding: pick the agent, and its arguments, by the task's wording."""
    if found := re.search(r"Set (\w+) to (\w+) in ([\w./]*\w)", task):
        return edit(*found.groups())
    if found := re.search(r"amount due in ([\w./]*\w)", task):
        return invoice(found[1])
    if found := re.search(r"release ([\d.]*\d)", task):
        return release(found[1])
    if found := re.search(r"order ([\w-]+)", task):
        return order(found[1])
    return "This team has no script for that task."
