"""Runs `mawl`, or a script, in a process of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path


def python(*arguments, exits=0, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, **options)
    assert done.returncode == exits, done.stdout + done.stderr
    return done


def mawl(*arguments, **options):
    return python("-m", "mawl", *arguments, **options)


def script(source, name="app.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name
