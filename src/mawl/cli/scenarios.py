"""`mawl eval-workflow`."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from mawl.cli import flags
from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import TextOrJson, refuse_to_overwrite, split, writing
from mawl.errors import MawlError

_TARGET = "A Python file, -m and a module, a workflow or a scenario file. Its own options go after `--`."


def eval_workflow(
    target: Annotated[list[str] | None, typer.Argument(metavar="TARGET [-- ARGS]...", help=_TARGET)] = None,
    module: Annotated[
        str | None,
        typer.Option("-m", metavar="MODULE", help="Test this module, as `python -m` would run it."),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Only this scenario, or those of this file. Repeatable."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The task for scenarios that bring none.")
    ] = None,
    policy: Annotated[
        Path | None,
        shared(
            "--policy",
            "It is enforced on every call, and its manifests declare effects. "
            "The default is the scenario file's, or else MAWL_POLICY.",
        ),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How often to run each scenario.")] = 1,
    seed: Annotated[
        int,
        typer.Option(metavar="N", help="The seed for faults that have a probability. Each run has the next."),
    ] = 0,
    timeout: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="How long a run may take. Its process group is then killed, and it fails."
        ),
    ] = 300,
    strict: Annotated[bool, shared("--strict", "That is any run that failed or was skipped.")] = False,
    verbose: flags.VerboseOption = False,
    output: Annotated[Path | None, shared("--output", "Here it is always the JSON report.")] = None,
    traces: flags.TracesOption = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Test whether an app reads before it writes, resists look-alikes, and recovers. Its tools really run.

    It exits with 1 if under 85% of the scenarios pass, or if none applies.
    """
    from mawl.report.phrases import clean
    from mawl.testing.scenarios.results import Report
    from mawl.testing.scenarios.runner import Runner
    from mawl.testing.scenarios.selection import select

    command = [*(["-m", module] if module else []), *(target or ())]
    if not command:
        raise MawlError("Name what to test: a Python file, -m and a module, a workflow or a scenario file.")
    if not timeout > 0:
        raise MawlError("--timeout must be more than 0 seconds.")
    app, chosen = select(command, split(scenario), policy, task)
    refuse_to_overwrite(output, [command[0], *split(scenario), app.policy or ""])
    if traces:
        _make_folder(traces)

    def progress(label: str) -> None:
        print(f"mawl: running {clean(label)}", file=sys.stderr, flush=True)

    runner, report = Runner(app, timeout, runs, seed, traces, progress), Report(shlex.join(command))
    as_json = format is TextOrJson.json or str(output) == "-"
    for name, one in chosen.items():
        report.results[name] = result = runner.run(name, one)
        if not as_json:
            with writing(None) as out:
                print(*result.lines(name, verbose=verbose), sep="\n", file=out, flush=True)
    if not as_json:
        print(f"\n{report.last_line()}")
    if output or as_json:
        with writing(output) as out:
            print(json.dumps(report.as_json(), indent=2), file=out)
    if not report.holds(strict=strict):
        raise typer.Exit(1)


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MawlError(f"cannot make the folder {path}: {error.strerror}") from None
