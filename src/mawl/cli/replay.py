"""`mawl replay`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from mawl.cli import backends, flags
from mawl.cli.reporting import TextOrJson
from mawl.cli.run import HandOver


class Mode(StrEnum):
    exact = "exact"
    model_rerun = "model-rerun"
    tool_rerun = "tool-rerun"
    dry_run = "dry-run"


class Command(TyperCommand):
    """Keeps what follows `--` apart, or the program would be taken for the mode."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["program"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- APP.py ARGS...]"]


def replay(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help=flags.RUN_HELP)],
    mode: Annotated[Mode, typer.Argument(metavar="[MODE]", help=", ".join(Mode))] = Mode.exact,
    agent: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="Give each turn to this agent, graph or function."),
    ] = None,
    model: Annotated[str | None, flags.shared("--model", "It goes with model-rerun.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore-value",
            "--ignore",
            metavar="FIELD|REGEX",
            help="A value that differs from run to run. Repeatable.",
        ),
    ] = None,
    allow_side_effect: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="A tool that may really run. Repeatable.")
    ] = None,
    policy: Annotated[
        Path | None, flags.shared("--policy", "Every call is decided again by it.", envvar="MAWL_POLICY")
    ] = None,
    out: flags.OutOption = None,
    only: flags.OnlyOption = None,
    format: flags.FormatOption = TextOrJson.text,
    from_jaeger: backends.JaegerOption = None,
    from_tempo: backends.TempoOption = None,
    service: backends.ServiceOption = None,
    since: backends.SinceOption = None,
    until: backends.UntilOption = None,
    header: backends.HeaderOption = None,
) -> None:
    """Run a program or an agent again over a recorded run, without its side effects."""
    from mawl.cli.reporting import Progress, narrowed, refuse_to_overwrite
    from mawl.errors import MawlError
    from mawl.installation import Settings
    from mawl.instrumentation import load_policy
    from mawl.replay import dry, program, session, sources
    from mawl.replay.agent import AgentReplay
    from mawl.traces.query import Query

    refuse_to_overwrite(out, [run])
    if agent is not None and context.meta["program"]:
        raise MawlError("--agent takes the place of a program: give one of the two.")
    progress = Progress()
    backend = Query(from_jaeger, from_tempo, service, since, until, header).reader([run], progress.say)
    named = (backend, only) if backend else narrowed(run, only)
    recording = sources.load(*named, by_turn=agent is not None)
    progress.clear()
    settings = Settings(policy=load_policy(policy), out=out and out.absolute())
    allowed, as_json = allow_side_effect or [], format == TextOrJson.json
    if mode == Mode.dry_run:
        listing = dry.plan_all(recording, allowed, settings.policy)
        print(dry.as_json(listing) if as_json else dry.as_text(listing))
        return
    player = session.prepare(recording, mode.value, ignore or [], allowed, model)
    launch = (
        program.choose(context.meta["program"], recording)
        if agent is None
        else AgentReplay(agent, recording, player)
    )
    raise HandOver(lambda: sys.exit(program.replay(launch, recording, player, settings, as_json=as_json)))
