"""`mawl lab`."""

from __future__ import annotations

import sys
from enum import StrEnum
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import Progress, TextOrJson, print_schema, writing
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.lab.execution.runner import RunProgress
    from mawl.lab.results import Results

app = typer.Typer(
    no_args_is_help=True, help="Run experiments: change one thing, and see whether it mattered."
)


class Kind(StrEnum):
    experiment = "experiment"
    overlay = "overlay"


@app.command()
def run(
    path: Annotated[Path, typer.Argument(help="A lab's folder, or its experiment file.")],
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Run nothing. Print the plan, and why any run that was made before must be made again.",
        ),
    ] = False,
    progress: Annotated[bool, typer.Option("--progress", help="Print a line as each run ends.")] = False,
    max_runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Repeat each item at most N times.")
    ] = None,
    limit: Annotated[int, shared("--limit", "It counts each dataset's items, from the first.")] = 0,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Only this study, level or scenario, with its baseline. Repeatable."
        ),
    ] = None,
    override: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH=VALUE",
            help="Change a setting, as in dataset.limit=5. An unknown path is an error. Repeatable.",
        ),
    ] = None,
    model: Annotated[str | None, shared("--model", "It is the model for every agent of the system.")] = None,
    model_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The model's OpenAI-compatible base URL. A command gets it as OPENAI_BASE_URL.",
        ),
    ] = None,
    model_key_env: Annotated[
        str | None,
        typer.Option(
            metavar="VAR",
            help="For a workflow, the variable that holds the model's key. "
            "Without it, no key is sent to --model-url.",
        ),
    ] = None,
    judge: Annotated[str | None, shared("--judge")] = None,
    judge_url: Annotated[str | None, shared("--judge-url")] = None,
    output_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Keep runs and results in this folder, which must be empty the first time. "
            "The default is .mawl/lab in the lab's folder.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=512,
            metavar="N",
            help="How many runs to make at once. The default is one for each core.",
        ),
    ] = None,
    dask: Annotated[
        str | None,
        shared(
            "--dask",
            "Its workers need the same packages and the lab at the same path, and use their own API keys.",
        ),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Make the runs that failed again.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Make every run again.")] = False,
    strict: Annotated[
        bool, shared("--strict", "That is a run that fails, or an overlay that has no effect.")
    ] = False,
    content: Annotated[
        bool, shared("--content", "Without it, nothing that is printed or written outside runs/ has any.")
    ] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Run a lab, and write its figures and tables.

    A run is made again only if something has changed. It exits with 1 if every run fails.
    """
    if not (find_spec("scipy") and find_spec("matplotlib")):
        raise MawlError("labs need scipy and matplotlib: install mawl with its [lab] extra")
    if sys.platform == "win32":
        raise MawlError("labs need Linux or macOS; on Windows, use WSL")
    from mawl.lab.experiment import Options, prepared
    from mawl.lab.output import terminal
    from mawl.lab.spec import discovery
    from mawl.lab.spec.folder import OwnCodeError
    from mawl.report.terminal import console_for

    options = Options(
        overrides=override or (),
        max_runs=max_runs,
        limit=limit or None,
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
        content=content,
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
                partial(_each_run, content=content)
                if progress
                else lambda step: meter.say(f"{step.done:,} of {step.total:,} runs made")
            )
            try:
                results = experiment.run(count, meter.say)
            except OwnCodeError as error:
                raise (
                    error if content else MawlError(f"{error.where}; --content prints its message")
                ) from None
    except KeyboardInterrupt:
        print("\nmawl: stopped. The runs that had ended are kept; start it again to go on.", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        meter.clear()
    discovery.note_last(experiment.output)
    _show(results, experiment.output, format, content)
    doubtful = results.failed or any(cell.problems for cell in results.cells)
    if results.failed == results.runs or (strict and doubtful):
        raise typer.Exit(1)


@app.command()
def show(
    lab: Annotated[str, typer.Argument(help="`last`, or a lab's name, folder or output folder.")] = "last",
    content: Annotated[bool, shared("--content", "Here that is the error messages of failed runs.")] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show the results of a lab that has been run."""
    from mawl.lab.spec import discovery

    output = discovery.output_of(lab).resolve()
    _show(discovery.read_results(output), output, format, content)


@app.command()
def schema(kind: Annotated[Kind, typer.Argument(help="Which kind of file.")] = Kind.experiment) -> None:
    """Print the JSON Schema of experiments or overlays, for an editor."""
    from mawl.lab.spec.schema import Experiment, OverlayFile

    print_schema(Experiment if kind == Kind.experiment else OverlayFile)


def _each_run(step: RunProgress, content: bool) -> None:
    from mawl.lab.captured import without_message
    from mawl.report.phrases import clean, duration

    ending = duration(step.outcome.seconds)
    if failure := step.outcome.failure:
        ending = f"failed, {failure if content else without_message(failure)}"
    print(clean(f"mawl: [{step.done}/{step.total}] {step.name}: {ending}"), file=sys.stderr, flush=True)


def _show(results: Results, output: Path, format: TextOrJson, content: bool) -> None:
    from mawl.lab.captured import for_reader
    from mawl.lab.output.terminal import print_results
    from mawl.report.terminal import console_for

    results = for_reader(results, output, content=content)
    if format == TextOrJson.json:
        _print_json(results)
    else:
        with writing(None) as out:
            print_results(console_for(out), results, output, content=content)


def _print_json(value: object) -> None:
    import msgspec

    with writing(None) as out:
        print(msgspec.json.format(msgspec.json.encode(value)).decode(), file=out)
