"""The turns of a run's conversation, and what was said in each."""

from __future__ import annotations

import sqlite3

import msgspec

from mawl.evaluation.words import text_of
from mawl.server.bitmaps import Selection
from mawl.server.catalog import Stored
from mawl.server.rows import THREAD
from mawl.testing.contents import answer_of
from mawl.traces import Run


class Exchange(msgspec.Struct):
    """Empty where nothing was captured."""

    asked: str
    answered: str

    @classmethod
    def of(cls, run: Run) -> Exchange:
        inputs = (step.input for step in run.steps if step.kind in ("workflow", "agent", "model"))
        given = next(filter(None, inputs), None)
        items = given if isinstance(given, list) else []
        said = [item for item in items if isinstance(item, dict) and item.get("role") == "user"]
        return cls(text_of(said[-1] if said else given), answer_of(run).text or "")


def turns_of(stored: Stored, trace: sqlite3.Row) -> tuple[Selection, int]:
    """Also how many of them are before this one."""
    threads = [term for term in msgspec.json.decode(trace["terms"] or b"[]") if term.startswith(THREAD)]
    turns = stored.runs.within(stored.having(*threads))
    return turns, turns.count_before(trace["start"], trace["number"])
