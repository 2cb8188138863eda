import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from mawl import store
from mawl.errors import MawlError
from mawl.export import files
from mawl.store import Command, TraceStore
from support.exported import names, stored_names


def test_reading_a_store_that_is_not_there_creates_nothing():
    assert TraceStore.default().segments() == []
    assert list(Path().iterdir()) == []


def test_the_store_is_versioned_private_and_ignored_by_git(telemetry):
    subprocess.run(["git", "init", "-q"], check=True)
    TraceStore.note_command(["app.py"])
    telemetry.start()
    telemetry.emit("a")
    assert Path(".mawl/version").read_text() == "1\n"
    for path in Path(".mawl"), *Path(".mawl").rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


def test_the_variable_moves_the_store(telemetry, monkeypatch):
    monkeypatch.setenv("MAWL_STORE", "a/b")
    telemetry.start()
    telemetry.emit("a")
    assert names(*Path("a/b/traces").iterdir()) == ["a"]


def test_a_store_of_another_format_is_neither_read_nor_written(telemetry, caplog):
    Path(".mawl").mkdir()
    Path(".mawl/version").write_text("2\n")
    with pytest.raises(MawlError, match="has format '2'"):
        TraceStore.default().segments()
    telemetry.start()
    telemetry.emit("a")
    assert "upgrade mawl" in caplog.text
    assert list(Path(".mawl").iterdir()) == [Path(".mawl/version")]


def test_the_command_is_kept_beside_each_segment(telemetry, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 1)
    telemetry.start()
    telemetry.emit("before")
    TraceStore.note_command(["app.py", "caf\udce9"])
    telemetry.emit("a", "b")
    noted = Command(("app.py", "caf\udce9"), str(tmp_path))
    local = TraceStore.default()
    assert [local.command_of(segment) for segment in local.segments()] == [None, noted, noted]


def test_the_oldest_segments_go_when_the_store_is_full(telemetry, monkeypatch):
    monkeypatch.setattr(store, "SEGMENT_BYTES", 2_000)
    monkeypatch.setattr(store, "MAX_BYTES", 10_000)
    TraceStore.note_command(["app.py"])
    telemetry.start()
    written = [str(n) for n in range(100)]
    telemetry.emit(*written)
    kept, segments = stored_names(), TraceStore.default().segments()
    assert 5 < len(kept) < 20
    assert kept == written[-len(kept) :]
    assert len(list(Path(".mawl/traces").iterdir())) == 2 * len(segments)


def test_old_segments_go_and_undelivered_spans_among_them_are_counted(caplog):
    local = TraceStore.default()
    old, recent = local.keep_unsent(b"{}\n{}\n"), local.keep_unsent(b"{}\n")
    for segment, days in (old, 31), (recent, 29):
        os.utime(segment, (0, time.time() - days * 86400))
    local.new_segment()
    assert local.segments() == [recent]
    assert 'never delivered" spans=2' in caplog.text


def test_a_store_deleted_under_a_running_app_is_made_again(telemetry, monkeypatch):
    monkeypatch.setattr(files, "RECHECK_SECONDS", 0)
    telemetry.start()
    telemetry.emit("a")
    shutil.rmtree(".mawl")
    telemetry.emit("b")
    assert stored_names() == ["b"]
