"""Runs the examples in the README and the manual, each page in an empty folder: see `support.manual`."""

import os
import sys
from pathlib import Path

import pytest

from support.manual import first_missing, follow, is_runnable

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
TUTORIAL = ROOT / "docs/tutorial.md"  # it installs mawl, so test_install.py runs it
PAGES = [page for page in (README, *sorted(ROOT.glob("docs/**/*.md"))) if page != TUTORIAL]


def test_expected_lines_are_held_to_their_order():
    assert first_missing(["a ... c", "c"], "a b\nc\nc") is None
    assert first_missing(["b", "a"], "a\nb") == "a"
    assert first_missing(["a", "a"], "a\nb") == "a"


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=[] if p == README else pytest.mark.slow) for p in PAGES if is_runnable(p)],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_examples(page):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    list(follow(page, {**os.environ, "PATH": path}))
