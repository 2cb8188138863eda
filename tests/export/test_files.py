import os
import resource
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from mawl.export import files
from support.exported import names, stored_names


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr(files, "RECHECK_SECONDS", 0)


def test_a_file_is_appended_to_and_made_private_with_its_folder(telemetry):
    for name in "ab":
        telemetry.start(out="new/t.jsonl")
        telemetry.emit(name)
        telemetry.close()
    assert names("new/t.jsonl") == ["a", "b"]
    assert Path("new/t.jsonl").stat().st_mode & 0o777 == 0o600


def test_the_file_stays_put_when_the_app_changes_folder(telemetry, tmp_path, monkeypatch):
    telemetry.start(out="t.jsonl")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    assert names(tmp_path / "t.jsonl") == ["a"]


def test_threads_share_a_file(telemetry):
    telemetry.start(out="t.jsonl")
    batches = [[f"{thread}-{n}" for n in range(200)] for thread in range(4)]
    threads = [threading.Thread(target=telemetry.emit, args=batch) for batch in batches]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(names("t.jsonl")) == sorted(name for batch in batches for name in batch)


def whole_lines(torn):
    lines = Path("t.jsonl").read_bytes().splitlines()
    Path("whole.jsonl").write_bytes(b"\n".join(line for line in lines if line.endswith(b"]}]}]}")))
    assert len(lines) == len(names("whole.jsonl")) + torn
    return names("whole.jsonl")


def test_a_line_torn_before_or_during_a_run_costs_only_itself(telemetry):
    telemetry.start(out="t.jsonl")
    for name in "ab":
        with Path("t.jsonl").open("ab") as another_writer:
            another_writer.write(b'{"resourceSpans":[{"reso')
        telemetry.emit(name)
    assert whole_lines(torn=2) == ["a", "b"]


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_fills_warns_once_counts_the_loss_and_recovers(telemetry, caplog):
    telemetry.start(out="t.jsonl")
    telemetry.emit("before")
    with room_for(Path("t.jsonl").stat().st_size + 50):
        telemetry.emit("half", "lost", "lost")
    assert not telemetry.flush()
    assert len(caplog.records) == 1
    telemetry.emit("after")
    assert telemetry.flush()
    telemetry.close()
    assert whole_lines(torn=1) == ["before", "after"]
    assert 'dropped spans" spans=3' in caplog.text


@contextmanager
def not_root():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("out", ["t.jsonl", None])
def test_a_read_only_folder_warns_once_and_recovers(telemetry, out, tmp_path, caplog, no_pause):
    files.diagnostics.logger()  # imported now, while its files can be read
    telemetry.start(out=out)
    tmp_path.chmod(0o555)
    with not_root():
        telemetry.emit("lost", "lost")
    tmp_path.chmod(0o700)
    (warning,) = caplog.messages
    assert "Permission denied" in warning
    telemetry.emit("kept")
    assert (names(out) if out else stored_names()) == ["kept"]


def test_a_rotated_file_is_made_again(telemetry, no_pause):
    telemetry.start(out="t.jsonl")
    telemetry.emit("a")
    Path("t.jsonl").rename("old.jsonl")
    telemetry.emit("b")
    assert (names("old.jsonl"), names("t.jsonl")) == (["a"], ["b"])


def test_a_pipe_that_nobody_reads_does_not_stall_the_app(telemetry):
    os.mkfifo("pipe")
    telemetry.start(out="pipe")
    telemetry.emit(*["a" * 10_000] * 200)
    assert not telemetry.flush()
