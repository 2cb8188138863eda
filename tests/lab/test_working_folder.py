"""A worker's copy of the system's folder: what is copied, what is linked, and what a run leaves."""

import os
from pathlib import Path

import pytest

from mawl.lab.execution import working_folder


@pytest.fixture
def real(tmp_path):
    for name, text in {
        "desk/small": "a",
        "desk/large": "b" * 50,
        "desk/env/pyvenv.cfg": "",
        "state": "old",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path.resolve() / "desk"


@pytest.fixture
def folder(real, monkeypatch):
    monkeypatch.chdir(real)
    monkeypatch.setenv("PWD", str(real))
    monkeypatch.setattr(working_folder, "MOST_COPIED", 10)
    monkeypatch.setattr(working_folder, "MOST_KEPT", 10)
    made = working_folder.WorkingFolder(str(real), [])
    made.enter()
    yield made
    os.chdir(real)
    made.remove()


def test_environments_and_the_largest_files_are_linked(folder):
    assert {path.name: path.is_symlink() for path in Path().iterdir()} == {
        "small": False,
        "large": True,
        "env": True,
    }
    assert folder.collect() == {}


def test_a_run_may_turn_a_file_into_a_folder_and_the_next_finds_the_file(folder):
    Path("small").unlink()
    Path("small").mkdir()
    Path("small/note").write_text("new")
    assert folder.collect() == {b"small/note": b"new"}
    folder.enter()
    assert Path("small").read_text() == "a"


def test_too_much_is_not_kept(folder):
    Path("log").write_text("x" * 11)
    assert folder.collect() is None


def test_what_a_run_writes_above_its_folder_reaches_the_real_place(folder, real):
    Path("../draft").write_text("new")
    Path("../draft").replace("../state")
    Path("../log").write_text("mine")
    (real.parent / "log").write_text("another worker's, ")
    assert folder.collect() == {}
    assert [(real.parent / name).read_text() for name in ("state", "log")] == [
        "new",
        "another worker's, mine",
    ]
