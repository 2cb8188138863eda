"""What the store keeps of the command line of `mawl run`."""

from pathlib import Path

import pytest

from mawl.content import commands, redaction
from support import command

APP = """
    import sys
    from urllib.parse import urlsplit
    import mawl

    @mawl.tool
    def connect(word, url, order):
        open("seen", "a").write(f"{word} {url} {order}")

    connect(sys.argv[2], urlsplit(sys.argv[3].removeprefix("--db=")).geturl(), sys.argv[4])
"""
ARGUMENTS = "--password", "plum-tractor", "--db=postgres://ann:lilac-anvil@127.0.0.1/shop", "order-17"
SEEN = "plum-tractor postgres://ann:lilac-anvil@127.0.0.1/shop order-17"


def stored():
    return b"".join(path.read_bytes() for path in Path(".mawl").rglob("*") if path.is_file())


@pytest.mark.slow
def test_with_capture_off_no_argument_is_kept():
    command.mawl("run", command.script(APP), *ARGUMENTS)

    assert Path("seen").read_text() == SEEN
    assert b"app.py" in stored()
    assert [word for word in (b"plum", b"lilac", b"order-17") if word in stored()] == []


@pytest.mark.slow
def test_a_recorded_command_replays_without_its_credentials():
    command.mawl("run", "--record", command.script(APP), *ARGUMENTS)
    without = command.mawl("replay", "last")
    given = command.mawl("replay", "last", "--", "app.py", *ARGUMENTS)

    assert "1 served" in without.stdout
    assert "credentials were not kept" in without.stderr
    assert "1 served" in given.stdout
    assert Path("seen").read_text() == SEEN
    assert [word for word in (b"plum", b"lilac", b"order-17") if word in stored()] == [b"order-17"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--api-key=plum-tractor -v", "--api-key=[REDACTED] -v"),
        ("--token plum-tractor DB_PASSWORD=lilac", "--token [REDACTED] DB_PASSWORD=[REDACTED]"),
        ("-password plum-tractor", "-password [REDACTED]"),
        ("https://a.example/?token=plum-tractor", "https://a.example/?token=[REDACTED]"),
        ("--credentials key.json --no-auth serve caf\udce9", None),
    ],
)
def test_credentials_are_told_from_other_arguments(given, kept, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", redaction.Needles())
    Path("key.json").touch()

    assert commands.without_credentials(["app.py", *given.split()]) == ("app.py", *(kept or given).split())
