"""Reading back what mawl wrote, and running small programs that write it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from mawl.store import TraceStore


def spans(*paths):
    """The spans in files of OTLP JSON Lines, with attributes as plain dicts."""
    found = []
    for path in paths:
        for line in filter(None, Path(path).read_bytes().splitlines()):
            for origin in json.loads(line)["resourceSpans"]:
                for source in origin["scopeSpans"]:
                    resource = _plain(origin["resource"]["attributes"])
                    for span in source["spans"]:
                        found.append(span | {"attributes": _plain(span["attributes"]), "resource": resource})
    return found


def names(*paths):
    return [span["name"] for span in spans(*paths)]


def stored_names():
    return names(*TraceStore.default().segments())


def _plain(pairs):
    return {pair["key"]: next(iter(pair["value"].values()), None) for pair in pairs}


def start(source, *args, **environment):
    """Start a program that has mawl imported and a tool called `work`."""
    prelude = "import os, signal, sys, mawl\n@mawl.tool\ndef work(n=0): return n\n"
    Path("program.py").write_text(prelude + textwrap.dedent(source))
    return subprocess.Popen(
        [sys.executable, "program.py", *args],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    with process:
        try:
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(source, *args, **environment):
    return finish(start(source, *args, **environment))
