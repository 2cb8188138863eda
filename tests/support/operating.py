"""An operator's commands, run in this process, and calls that wait for them."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from typer.testing import CliRunner

import mawl
from mawl.approvals import queue
from mawl.cli.app import app
from mawl.gate import runtime
from mawl.state import Address
from support.serving import eventually


def command(*words):
    """Its output. It raises `MawlError` where the real one exits with 2."""
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "json" in words else result.output


def soon(condition):
    return eventually(condition, pause=0.005)


def polled():
    """Wait until this process has looked for stops and policies again."""
    for poller in runtime.setup.pollers:
        poller.wake().result(60)


def listed(*options, count=1):
    def found():
        calls = command("approvals", "list", "--format", "json", *options)["approvals"]
        return [calls] if len(calls) == count else None

    return soon(found)[0]


def approve_the_next():
    """Without the command, which takes over the standard output of every thread."""
    with closing(Address.default().open()) as store:
        queue.answer(store, soon(lambda: queue.waiting(store))[0].id, True, "bea")


def outcome(work, *arguments, **scope):
    """What a call returns, or its denial."""
    try:
        with mawl.scope(**scope):
            return work(*arguments)
    except mawl.PolicyDenied as denied:
        return denied


@contextmanager
def in_thread(work, *arguments, **scope):
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(outcome, work, *arguments, **scope)
        except BaseException:
            mawl.uninstrument()  # or the test would wait for the approval's timeout
            raise
