"""The command line, from the commands' own help."""

import inspect
from enum import Enum
from pathlib import Path

import typer.main

from references.markdown import code, link, table

INTRODUCTION = """\
A RUN is a run's id or the start of one, `last`, `conversation:ID`, or a trace file, folder or glob.
A command exits with 1 if a check that you asked for fails, and with 2 if it cannot use its input."""
VALUES = {int: "N", float: "N", Path: "PATH", list[Path]: "PATH"}


def blocks(app):
    yield from ("# Command line", INTRODUCTION)
    root = typer.main.get_command(app)
    panels = {}
    for name in root.list_commands(None):  # in the order of the help
        command = root.commands[name]
        panel = command.rich_help_panel if isinstance(command.rich_help_panel, str) else "Commands"
        panels.setdefault(panel, []).extend(_leaves(command, f"mawl {name}"))
    for panel, commands in panels.items():
        yield table([panel, "What it does"], [(link(path), _help(one)[0]) for path, one in commands])
    for commands in panels.values():
        for path, command in commands:
            yield from _described(path, command)


def _leaves(command, path):
    if not hasattr(command, "commands"):
        return [(path, command)]
    return [leaf for name, inner in command.commands.items() for leaf in _leaves(inner, f"{path} {name}")]


def _help(command):
    text = f"{inspect.cleandoc(command.help or '')}\n\n{command.epilog or ''}"
    return text.replace("\b\n", "").strip().split("\n\n")


def _described(path, command):
    shown = [one for one in command.params if not one.hidden]
    arguments = [_usage(one) for one in shown if one.param_type_name == "argument"]
    options = ["[OPTIONS]"] if len(shown) > len(arguments) else []
    yield f"## {code(path)}"
    yield f"```text\n{' '.join([path, *options, *arguments])}\n```"
    yield from _help(command)
    yield table(["Argument or option", "Meaning"], map(_row, shown))


def _usage(argument):
    name = argument.metavar or argument.name.upper()
    if argument.nargs == -1 and "..." not in name:
        name += "..."
    return name if argument.required or name.startswith("[") else f"[{name}]"


def _row(parameter):
    annotation = parameter.type_descriptor.annotation
    is_choice = inspect.isclass(annotation) and issubclass(annotation, Enum)
    choices = [str(choice.value) for choice in annotation] if is_choice else []
    default = getattr(parameter.default, "value", parameter.default)
    notes = [parameter.help or ""]
    if parameter.param_type_name == "argument":
        name = code(_usage(parameter))
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or VALUES.get(annotation, 'VALUE')}"
        name = code(*(flag + value for flag in (*parameter.opts, *parameter.secondary_opts)))
        marks = {"Required.": parameter.required, "Repeatable.": parameter.multiple}
        notes += [mark for mark, holds in marks.items() if holds and mark not in notes[0]]
    if choices:
        notes.append(f"One of {code(*choices)}.")
    if parameter.show_default and default is not False and default not in (None, "", (), []):
        notes.append(f"Default: {code(default)}.")
    if parameter.envvar:
        notes.append(f"Variable: {code(parameter.envvar)}.")
    return name, " ".join(notes)
