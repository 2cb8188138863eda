"""Noticing changes in a store of many files."""

import os
from pathlib import Path

import pytest

from mawl.server import segments
from mawl.store import TraceStore


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(segments, "_TIMESTAMP_SECONDS", -1)
    monkeypatch.setattr(segments, "OLD_PER_LOOK", 5)

    def watch(files):
        store = TraceStore(f"store-{files}")
        folder = store.new_segment().parent
        for number in range(files):
            (folder / f"{number}.jsonl").write_text("\n")
            os.utime(folder / f"{number}.jsonl", (1, 1))
        os.utime(folder, (1, 1))
        watcher = segments.SegmentWatcher(store)
        assert len(watcher.changed) == files
        watcher.changed.clear()
        return watcher, folder

    return watch


def test_a_look_at_an_idle_store_asks_as_much_of_the_disk_however_many_files_it_has(watch, monkeypatch):
    asked, stat = [], Path.stat
    for watcher, _ in watch(10), watch(200):
        with monkeypatch.context() as counting:
            counting.setattr(Path, "stat", lambda path: asked.append(path) or stat(path))
            counting.delattr(TraceStore, "segments")
            watcher.look()
        assert (len(asked), watcher.changed) == (6, set())
        asked.clear()


def test_new_and_removed_files_show_at_once_and_an_old_one_that_grows_in_its_turn(watch):
    watcher, folder = watch(50)
    (folder / "new.jsonl").write_text("\n")
    (folder / "kept.unsent.jsonl").write_text("\n")
    (folder / "7.jsonl").unlink()
    watcher.look()
    assert (watcher.changed, "7.jsonl" in watcher.sizes) == ({"new.jsonl", "7.jsonl"}, False)
    for size, looks in (2, 11), (3, 1):
        (folder / "8.jsonl").write_text("\n" * size)
        for _ in range(looks):
            watcher.look()
        assert watcher.sizes["8.jsonl"] == size


def test_a_file_that_comes_within_the_same_tick_of_the_disks_clock_is_seen(watch, monkeypatch):
    monkeypatch.setattr(segments, "_TIMESTAMP_SECONDS", 60)
    watcher, folder = watch(1)
    (folder / "new.jsonl").write_text("\n")
    os.utime(folder, (1, 1))
    watcher.look()
    assert watcher.changed == {"new.jsonl"}
