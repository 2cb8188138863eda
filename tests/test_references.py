"""The CLI and API references list exactly the commands, options, names and parameters that the code has."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer.main

from mawl.cli.app import app

DOCS = Path(__file__).parent.parent / "docs"
PUBLIC = "web evaluation traces replay testing sandbox prompts workflows lab gate"
MODULES = ["mawl", *(f"mawl.{name}" for name in PUBLIC.split())]


def commands(command, path="mawl"):
    if hasattr(command, "commands"):
        for name, inner in command.commands.items():
            yield from commands(inner, f"{path} {name}")
    else:
        yield path, command


def options_of(command):
    options = (one for one in command.params if one.param_type_name == "option")
    return [flag for option in options for flag in (*option.opts, *option.secondary_opts)]


def spelt(module, name):
    """A function with the names of its parameters, and anything else by its name alone."""
    value = getattr(module, name)
    if not inspect.isfunction(value):
        return name
    signature = inspect.signature(value)
    bare = [one.replace(annotation=one.empty, default=one.empty) for one in signature.parameters.values()]
    return f"{name}{inspect.Signature(bare)}"


def rows(text):
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


def test_the_cli_reference_has_each_command_with_its_options():
    listed = {
        re.match(r"`([a-z -]*[a-z])", row[0])[1]: sorted(code_in("".join(row[2:])))
        for row in rows((DOCS / "cli.md").read_text())
    }
    found = commands(typer.main.get_command(app))
    assert listed == {path: sorted(options_of(command)) for path, command in found}


@pytest.mark.parametrize("name", MODULES)
def test_the_api_reference_has_each_export_with_its_parameters(name):
    module = importlib.import_module(name)
    section = (DOCS / "api.md").read_text().split(f"\n## `{name}`\n")[1].split("\n## ")[0]
    listed = [one for row in rows(section) for one in code_in(row[0])]
    assert sorted(listed) == sorted(spelt(module, export) for export in module.__all__)
