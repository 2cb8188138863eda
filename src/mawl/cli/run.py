"""`mawl run`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import flags
from mawl.cli.reporting import split
from mawl.errors import MawlError

# Everything after the program's name is the program's own, even if it looks like one of our options.
PASS_THROUGH = {"allow_interspersed_args": False, "ignore_unknown_options": True}


class HandOver(BaseException):
    """Leaves the command-line library before a program runs, since it would catch the program's exits."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.run = run


def run(
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="PROGRAM [ARGS]...",
            help="A Python file, -m and a module, an installed script such as uvicorn, or a workflow file. "
            "What follows it is its own.",
        ),
    ],
    policy: flags.EnforcedPolicyOption = None,
    out: flags.OutOption = None,
    endpoint: flags.EndpointOption = None,
    record: flags.RecordOption = False,
    ask: Annotated[bool, typer.Option("--ask", help="Ask for approvals in the terminal.")] = False,
    approver: flags.ApproverOption = None,
    watch: flags.WatchOption = False,
    skip: Annotated[
        list[str] | None, typer.Option(metavar="ADAPTER", help="An adapter to leave off. Repeatable.")
    ] = None,
    state_url: flags.StateUrlOption = None,
) -> None:
    """Run an unmodified Python program or a workflow, and trace it. With --policy, enforce that too.

    It exits as the program does.
    """
    from mawl.approvals import ask_in_terminal
    from mawl.content import commands
    from mawl.content.capture import level_from_environment
    from mawl.installation import Settings
    from mawl.instrumentation import load_policy, policy_file
    from mawl.launcher import Program
    from mawl.state import Address
    from mawl.store import Command
    from mawl.workers import launch

    if ask and approver:
        raise MawlError("Give --ask or --approver, not both.")
    program = Program.parse(command)
    settings = Settings(
        policy_file=policy_file(policy),
        policy=load_policy(policy),
        watch=watch or None,
        out=out and out.resolve(),
        endpoint=endpoint,
        capture="replay" if record else None,
        approver="queue" if approver else ask_in_terminal if ask else None,
        skip=frozenset(split(skip)),
        state=Address.parse(state_url, "--state-url") if state_url else None,
    )
    if (settings.capture or level_from_environment() or "none") == "none":
        kept = commands.without_arguments(program.command, program.arguments)
    else:
        kept = commands.without_credentials(program.command)
    launch(settings, Command(kept, str(Path.cwd())))
    raise HandOver(program.run)
