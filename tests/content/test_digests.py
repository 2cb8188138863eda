import os
import re
import subprocess
import sys

from mawl.content import digest, digests

SCRIPT = """
import os, sys
from mawl.content import digest
heavy = {"pydantic", "structlog", "mawl.content.scanning"} & sys.modules.keys()
assert not heavy, heavy
child = os.fork()
os.write(1, digest(b"same").encode() + b" ")
if child:
    os.waitpid(child, 0)
"""


def test_a_digest_is_short_hex_and_follows_the_content():
    assert re.fullmatch("[0-9a-f]{16}", digest(b"a"))
    assert digest(b"a") == digest(b"a") != digest(b"b")


def test_the_key_is_random_for_a_process_and_shared_with_its_forks():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    parent, child = done.stdout.split()
    assert parent == child != digest(b"same")


def test_a_given_key_decides_the_digest(monkeypatch):
    def under(key):
        monkeypatch.setenv("MAWL_DIGEST_KEY", key)
        monkeypatch.setattr(digests, "_PROCESS_KEY", os.urandom(32))
        digests._keyed.cache_clear()
        try:
            return digest(b"same")
        finally:
            digests._keyed.cache_clear()

    assert under("one") == under("one") != under("two")
    assert under("") != under("")
