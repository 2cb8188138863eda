"""`mawl run`."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli.state import StateUrl
from mawl.errors import MawlError

# Everything after the program's name is the program's own, even if it looks like one of our options.
PASS_THROUGH = {"allow_interspersed_args": False, "ignore_unknown_options": True}


class Approver(StrEnum):
    queue = "queue"


ApproverOption = Annotated[
    Approver | None,
    typer.Option(help="Hold calls that need approval in the state store, for `mawl approvals`."),
]
WatchOption = Annotated[bool, typer.Option("--watch", help="Reload the policy when its file changes.")]


class HandOver(BaseException):
    """Leaves the command-line library before a program runs, since it would catch the program's exits."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.run = run


def run(
    command: Annotated[
        list[str], typer.Argument(metavar="(APP.py | -m MODULE | SCRIPT | WORKFLOW.yaml) [ARGS]...")
    ],
    policy: Annotated[
        Path | None, typer.Option(envvar="MAWL_POLICY", help="The policy to hold it to.")
    ] = None,
    out: Annotated[Path | None, typer.Option(envvar="MAWL_OUT", help="Append spans to this file.")] = None,
    endpoint: Annotated[str | None, typer.Option(help="Send spans to this OTLP base URL.")] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Capture all content, redacted, for replay.")
    ] = False,
    ask: Annotated[bool, typer.Option("--ask", help="Ask for approvals in the terminal.")] = False,
    approver: ApproverOption = None,
    watch: WatchOption = False,
    skip: Annotated[list[str] | None, typer.Option(help="An adapter to leave off.")] = None,
    state_url: StateUrl = None,
) -> None:
    """Run an unmodified Python program, or a workflow, instrumented."""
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
        skip=frozenset(skip or ()),
        state=Address.parse(state_url, "--state-url") if state_url else None,
    )
    if (settings.capture or level_from_environment() or "none") == "none":
        kept = commands.without_arguments(program.command, program.arguments)
    else:
        kept = commands.without_credentials(program.command)
    launch(settings, Command(kept, str(Path.cwd())))
    raise HandOver(program.run)
