"""The table of commands. Only the one that is run is imported and built, which is a tenth of a short run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

from mawl.cli import shortcut

# Each command's function, or its group of commands, in the order of the help
COMMANDS = {
    "demo": "demo.demo",
    "run": "run.run",
    "replay": "replay.replay",
    "test": "test.run_specs",
    "export": "export.export",
    "eval-workflow": "scenarios.eval_workflow",
    "doctor": "doctor.doctor",
    "stop": "stop.stop",
    "resume": "stop.resume",
    "serve": "serve.serve",
    "evaluate": "evaluate.evaluate",
    "runs": "runs.runs",
    "problems": "problems.problems",
    "graph": "runs.graph",
    "compare": "compare.compare",
    "prompts": "prompts.app",
    "state": "state.app",
    "approvals": "approvals.app",
    "lab": "lab.app",
    "mcp": "mcp.app",
    "trace": "runs.trace",
    "policy": "policy.app",
    "permissions": "inspect.permissions",
    "inspect": "inspect.inspect",
    "agents": "inspect.agents",
    "workflow": "inspect.workflow",
    "task": "inspect.task",
}
_OFTEN_SHORT = "evaluate", "runs"  # so that starting is most of what they cost


def mawl() -> None:
    """Trace, govern and score multi-agent apps."""


def prepare() -> Callable[[], object]:
    """A function that carries out the command line."""
    words = sys.argv[1:]
    name = words[0] if words else None
    if name in _OFTEN_SHORT and os.name != "nt":  # there typer expands globs, as the shell does not
        command = _imported(COMMANDS[name])
        if (arguments := shortcut.arguments_for(command, words[1:])) is not None:
            bare = TyperCommand(name, callback=partial(command, **arguments), add_help_option=False)
            return partial(bare, [], prog_name=f"mawl {name}")
    return partial(typer.main.get_command(build(name)), prog_name="mawl")


def build(wanted: str | None = None) -> typer.Typer:
    """With that one command, or with all if there is none of that name."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(mawl)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        command = _imported(COMMANDS[name])
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        elif name == "run":
            app.command(name, context_settings=_imported("run.PASS_THROUGH"))(command)
        else:
            app.command(name, cls=_imported("replay.Command") if name == "replay" else None)(command)
    return app


def _imported(path: str) -> Any:
    module, _, name = path.partition(".")
    return getattr(import_module(f"mawl.cli.{module}"), name)


def __getattr__(name: str) -> typer.Typer:
    """`app`, with every command."""
    if name != "app":
        raise AttributeError(name)
    return build()
