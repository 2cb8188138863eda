"""`mawl prompts list`, `inspect`, `lint`, `seal` and `schema`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mawl.cli.flags import FormatOption, shared
from mawl.cli.reporting import TextOrJson, emit, print_schema
from mawl.errors import MawlError

if TYPE_CHECKING:
    from mawl.policy import Policy
    from mawl.prompts import Library, Prompt

_PLACES = "Prompt files, and folders of them. The default is `prompts`."
Places = Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help=_PLACES)]

app = typer.Typer(no_args_is_help=True, help="List, inspect, lint and seal versioned prompts.")


@app.command("list")
def list_prompts(places: Places = None, format: FormatOption = TextOrJson.text) -> None:
    """List every version of every prompt."""
    from mawl import prompts
    from mawl.report.prompts import print_list

    library = prompts.load(*places or ())
    emit(print_list, {"prompts": [_record(library, prompt) for prompt in library]}, format)


@app.command()
def inspect(
    id: Annotated[str, typer.Argument(metavar="ID", help="A prompt's id.")],
    version: Annotated[
        str | None, typer.Argument(help="Which version. The default is the newest release.")
    ] = None,
    places: Annotated[
        list[Path] | None, typer.Option("--prompts", "--from", metavar="PATH", help=f"{_PLACES} Repeatable.")
    ] = None,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Show one prompt in full."""
    from mawl import prompts
    from mawl.report.prompts import print_prompt

    library = prompts.load(*places or ())
    prompt = library.get(id, version)
    emit(print_prompt, _record(library, prompt) | {"versions": library.versions(prompt.id)}, format)


@app.command()
def lint(
    places: Places = None,
    policy: Annotated[
        Path | None, shared("--policy", "The agents and tools that prompts name must be in it.")
    ] = None,
    workflow: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A workflow, whose policy takes the place of --policy."),
    ] = None,
    strict: Annotated[bool, shared("--strict", "That is any warning.")] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Find duplicates, bad versions and placeholders, missing metadata, and content that has changed.

    It exits with 1 if it finds an error.
    """
    from mawl.prompts import files, lint
    from mawl.report.prompts import print_lint

    paths = files.find(places or ())
    remarks = lint.lint(paths, _declared(policy, workflow))
    report = {
        "files": len(paths),
        "policy": str(policy or workflow or "") or None,
        "remarks": list(map(asdict, remarks)),
    }
    emit(print_lint, report, format)
    if any(strict or remark.severity == "error" for remark in remarks):
        raise typer.Exit(1)


@app.command()
def seal(
    places: Places = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept changed content under the same version, as for a draft.")
    ] = False,
    format: FormatOption = TextOrJson.text,
) -> None:
    """Write each prompt's hash into its file, so that a change under that version is caught."""
    from mawl.prompts import files, sealing
    from mawl.report.prompts import print_sealed

    found = [files.File.read(path) for path in files.find(places or ())]
    for file in found:
        sealing.check(file, force=force)
    sealed = [
        {"file": str(file.path), "prompt": file.prompt.reference} for file in found if sealing.seal(file)
    ]
    emit(print_sealed, {"files": len(found), "sealed": sealed}, format)


@app.command()
def schema() -> None:
    """Print the JSON Schema of prompt files, for an editor."""
    from mawl.prompts.schema import Definition

    print_schema(Definition)


def _declared(policy: Path | None, workflow: Path | None) -> Policy | None:
    if policy and workflow:
        raise MawlError("give --policy or --workflow, not both")
    if workflow:
        from mawl import workflows

        return workflows.load(workflow).policy
    from mawl.policy import load

    return load(policy) if policy else None


def _record(library: Library, prompt: Prompt) -> dict[str, Any]:
    written = prompt.model_dump(exclude={"format", "seal"})
    return written | {
        "hash": prompt.hash,
        "sealed": prompt.seal is not None,
        "file": str(library.path(prompt)),
    }
