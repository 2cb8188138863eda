"""`mawl replay`, each time in a new process, whose keyed digests are its own."""

import json
import shutil
from pathlib import Path

from typer.testing import CliRunner

import mawl
from mawl.cli.app import app
from support import command
from support.replays import RUN, diverging

APP = """
    import atexit, contextlib, os, sys, threading
    import mawl

    @mawl.tool
    def pay(amount):
        with open("ledger", "a") as ledger:
            print(amount, file=ledger)
        return f"paid {amount}"

    @mawl.agent
    def clerk():
        with contextlib.suppress(Exception):
            return pay(int(os.environ.get("AMOUNT", sys.argv[1])))

    print(clerk())
    threading.Timer(0.05, pay, [1]).start()
    if "AMOUNT" in os.environ:
        atexit.register(pay, 2)
    sys.exit(int(os.environ.get("EXIT", 0)))
"""


def test_a_program_replays_from_the_stores_own_record_of_its_command(monkeypatch):
    command.mawl("run", "--record", command.script(APP), "10")

    held = command.mawl("replay", "last")
    assert held.stdout.startswith("paid 10\n")
    assert "and 1 more held: 2 served, 0 ran" in held.stdout

    monkeypatch.setenv("EXIT", "3")
    failed = command.mawl("replay", "last", "--format", "json", "--", "app.py", "10", exits=1)
    assert "The program failed (exit 3)" in json.loads(failed.stdout)["divergence"]["message"]

    monkeypatch.setenv("EXIT", "0")
    monkeypatch.setenv("AMOUNT", "99")
    diverged = command.mawl("replay", "last", "exact", exits=1)
    assert '-  "amount": 10\n+  "amount": 99' in diverged.stdout
    assert Path("ledger").read_text() == "10\n1\n"

    # Beside a trace file, the very same record of a command counts for nothing.
    copied = shutil.copytree(".mawl/traces", "copied")
    first = min(Path(copied).glob("*.jsonl"))
    assert "Name the program to run" in str(CliRunner().invoke(app, ["replay", str(first)]).exception)
    assert "choose one with --run" in str(CliRunner().invoke(app, ["replay", copied]).exception)


def test_a_dry_run_runs_nothing_and_lists_what_each_mode_would_do(shop):
    @mawl.tool
    def both():
        return shop.get_stock("A")

    @mawl.agent
    def clerk():
        shop.ask("Hello"), shop.get_stock("A"), shop.pay(1), both()
        shop.ask("password=hunter2-hunter2")

    shop.record(clerk)
    program = command.script("open('ran', 'w')")

    listed = CliRunner().invoke(app, ["replay", RUN, "dry-run", "--", program]).output
    assert [line.split()[:5] for line in listed.splitlines()] == [
        ["call", "exact", "model-rerun", "tool-rerun"],
        ["agent", "clerk", "run", "run", "run"],
        ["model", "scripted", "serve", "run", "serve"],
        ["tool", "get_stock", "serve", "serve", "run"],
        ["tool", "pay", "serve", "serve", "serve"],
        ["tool", "both", "serve", "serve", "serve"],
        ["tool", "get_stock", "-", "-", "-"],
        ["model", "scripted", "serve", "refuse", "serve"],
    ]
    assert (shop.ran, Path("ran").exists()) == ([], False)

    Path("policy.yaml").write_text("version: 1\ntools: {get_stock: {effects: [write]}}")
    options = ["--format", "json", "--allow-side-effect", "pay", "--policy", "policy.yaml"]
    calls = json.loads(CliRunner().invoke(app, ["replay", RUN, "dry-run", *options]).output)["calls"]
    assert [call["modes"]["tool-rerun"]["action"] for call in calls[2:4]] == ["serve", "run"]


def test_one_run_of_a_file_can_be_chosen(shop):
    shop.record(lambda: (shop.pay(1), shop.get_stock("A")))
    with diverging("2 unused") as replay:
        pass

    listed = CliRunner().invoke(app, ["replay", RUN, "dry-run", "--run", replay.recorded[1][:10]]).output

    assert [line.split()[1] for line in listed.splitlines()[1:]] == ["get_stock"]
