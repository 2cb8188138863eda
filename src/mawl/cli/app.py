"""The table of commands. Only the one that is run is imported and built, which is a tenth of a short run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mawl.cli.flags import RUN_HELP

# Under each heading of the help, each command's function or its group of commands
SECTIONS = {
    "Run": {"demo": "demo.demo", "run": "run.run", "doctor": "doctor.doctor"},
    "Look": {
        "runs": "runs.runs",
        "trace": "runs.trace",
        "evaluate": "evaluate.evaluate",
        "graph": "runs.graph",
        "problems": "problems.problems",
        "compare": "compare.compare",
    },
    "Learn": {"policy": "policy.app"},
    "Enforce": {"mcp": "mcp.app", "permissions": "inspect.permissions", "state": "state.app"},
    "Test": {
        "test": "test.run_specs",
        "replay": "replay.replay",
        "eval-workflow": "scenarios.eval_workflow",
        "lab": "lab.app",
    },
    "Operate": {
        "serve": "serve.serve",
        "approvals": "approvals.app",
        "stop": "stop.stop",
        "resume": "stop.resume",
        "export": "export.export",
    },
    "More": {
        "workflow": "inspect.workflow",
        "task": "inspect.task",
        "agents": "inspect.agents",
        "inspect": "inspect.inspect",
        "prompts": "prompts.app",
    },
}
COMMANDS = {name: path for section in SECTIONS.values() for name, path in section.items()}

# A paragraph that starts with \b keeps its lines.
_HELP = """Trace an app's agents, learn a policy from what they did, and enforce it.

\b
1. Run      mawl run --record app.py
2. Look     mawl evaluate last
3. Learn    mawl policy learn last --output policy.yaml
4. Enforce  mawl run --record --policy policy.yaml app.py
5. Test     mawl test --from last --output app.test.yaml
6. Operate  mawl serve

There are five ways to look at one run, each for its own question:

\b
What went wrong?            mawl evaluate RUN
What happened, in order?    mawl trace show RUN
Who calls whom?             mawl graph RUN
Which agent spent what?     mawl workflow inspect RUN
What was a delegate given?  mawl task inspect ID
"""
_EPILOG = (
    f"RUN: {RUN_HELP} A command exits with 1 if a check that you asked for fails, "
    "and with 2 if it cannot use its input."
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        """As the table has them. Typer would put those that are groups last."""
        return [name for name in COMMANDS if name in self.commands]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_flag_types(self, ctx)
        return super().parse_args(ctx, args)


def _hide_flag_types(command: Any, ctx: Any) -> None:
    """Typer's help would write `--version <bool>`, as if the flag took a value."""
    for parameter in command.get_params(ctx):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _hide_flag_types(inner, ctx)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"mawl {version('mawl')}")
        raise typer.Exit


def mawl(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print mawl's version.")
    ] = False,
) -> None:
    pass


def prepare() -> Callable[[], object]:
    """A function that carries out the command line."""
    return partial(typer.main.get_command(build(sys.argv[1] if sys.argv[1:] else None)), prog_name="mawl")


def build(wanted: str | None = None) -> typer.Typer:
    """With that one command, or with all if there is none of that name."""
    app = typer.Typer(
        cls=_Commands,
        callback=mawl,
        help=_HELP,
        epilog=_EPILOG,
        context_settings={"help_option_names": ["--help", "-h"]},
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich",
    )
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        command = _imported(COMMANDS[name])
        heading = next(heading for heading, section in SECTIONS.items() if name in section)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=heading)
        else:
            app.command(
                name,
                cls=_imported("replay.Command") if name == "replay" else None,
                context_settings=_imported("run.PASS_THROUGH") if name == "run" else None,
                rich_help_panel=heading,
            )(command)
    return app


def _imported(path: str) -> Any:
    module, _, name = path.partition(".")
    return getattr(import_module(f"mawl.cli.{module}"), name)


def __getattr__(name: str) -> typer.Typer:
    """`app`, with every command."""
    if name != "app":
        raise AttributeError(name)
    return build()
