"""`mawl lab`."""

from __future__ import annotations

import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli.reporting import FormatOption, Progress, TextOrJson, print_schema, writing
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.lab.execution.runner import RunProgress
    from mawl.lab.results import Results

app = typer.Typer(no_args_is_help=True, help="Run experiments, and show their results.")


class Kind(StrEnum):
    experiment = "experiment"
    overlay = "overlay"


@app.command()
def run(
    path: Annotated[Path, typer.Argument(help="A lab's folder, or its experiment file.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and run nothing.")] = False,
    progress: Annotated[bool, typer.Option("--progress", help="Print a line as each run ends.")] = False,
    max_runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Repeat each item at most N times.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only each dataset's first N items.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this study, level or scenario, with its baseline."),
    ] = None,
    override: Annotated[
        list[str] | None, typer.Option(metavar="PATH=VALUE", help="Change a setting, as in dataset.limit=5.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model for the whole system.")] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Its OpenAI-compatible server.")
    ] = None,
    model_key_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="For a workflow: the variable that holds its key.")
    ] = None,
    judge: Annotated[str | None, typer.Option(metavar="NAME", help="The model that judges answers.")] = None,
    judge_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Its OpenAI-compatible server.")
    ] = None,
    output_dir: Annotated[
        Path | None, typer.Option(help="For runs and results. Default: .mawl/lab in the lab.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=512, metavar="N", help="Runs at once. Default: one a core.")
    ] = None,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Make the runs on this Dask cluster.")
    ] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Make failed runs again.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Make every run again.")] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if a run fails or an overlay has no effect.")
    ] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Run a lab. Runs that have been made before, with nothing changed, are not made again."""
    if not (find_spec("scipy") and find_spec("matplotlib")):
        raise MawlError("labs need scipy and matplotlib: install mawl with its [lab] extra")
    if sys.platform == "win32":
        raise MawlError("labs need Linux or macOS; on Windows, use WSL")
    from mawl.lab.experiment import Options, prepared
    from mawl.lab.output import terminal
    from mawl.lab.spec import discovery
    from mawl.report.terminal import console_for

    options = Options(
        overrides=override or (),
        max_runs=max_runs,
        limit=limit,
        only=only or (),
        model=model,
        model_url=model_url,
        model_key_env=model_key_env,
        judge=judge,
        judge_url=judge_url,
        output_dir=output_dir,
        workers=workers,
        dask=dask,
        retry_failed=retry_failed,
        fresh=fresh,
    )
    if dry_run:
        with prepared(path, options) as experiment:
            plan = experiment.dry_run()
        if format == TextOrJson.json:
            _print_json(plan)
        else:
            with writing(None) as out:
                terminal.print_plan(console_for(out), plan)
        return
    meter = Progress()
    try:
        with prepared(path, options) as experiment:
            count = (
                _each_run
                if progress
                else lambda step: meter.say(f"{step.done:,} of {step.total:,} runs made")
            )
            results = experiment.run(count, meter.say)
    except KeyboardInterrupt:
        print("\nmawl: stopped. The runs that had ended are kept; start it again to go on.", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        meter.clear()
    discovery.note_last(experiment.output)
    _show(results, experiment.output, format)
    doubtful = results.failed or any(cell.problems for cell in results.cells)
    if results.failed == results.runs or (strict and doubtful):
        raise typer.Exit(1)


@app.command()
def show(
    lab: Annotated[str, typer.Argument(help="`last`, or a lab's name, folder or output folder.")] = "last",
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show the results of a lab that has been run."""
    from mawl.lab.spec import discovery

    output = discovery.output_of(lab).resolve()
    _show(discovery.read_results(output), output, format)


@app.command()
def schema(kind: Annotated[Kind, typer.Argument()] = Kind.experiment) -> None:
    """Print the JSON Schema of experiments or overlays, for editors."""
    from mawl.lab.spec.schema import Experiment, OverlayFile

    print_schema(Experiment if kind == Kind.experiment else OverlayFile)


def _each_run(step: RunProgress) -> None:
    from mawl.report.phrases import clean, duration

    ending = f"failed, {step.outcome.failure}" if step.outcome.failure else duration(step.outcome.seconds)
    print(clean(f"mawl: [{step.done}/{step.total}] {step.name}: {ending}"), file=sys.stderr, flush=True)


def _show(results: Results, output: Path, format: TextOrJson) -> None:
    from mawl.lab.output.terminal import print_results
    from mawl.report.terminal import console_for

    if format == TextOrJson.json:
        _print_json(results)
    else:
        with writing(None) as out:
            print_results(console_for(out), results, output)


def _print_json(value: object) -> None:
    import msgspec

    with writing(None) as out:
        print(msgspec.json.format(msgspec.json.encode(value)).decode(), file=out)
