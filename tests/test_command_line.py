"""The help leads a newcomer, and a flag means the same in every command."""

import inspect
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import get_args, get_origin, get_type_hints

import pytest
import typer
from typer.testing import CliRunner

from mawl.cli import flags
from mawl.cli.app import app
from support.scoring import bad_run, good_run


def test_a_plain_evaluation_does_not_import_the_sdk():
    line = ["-X", "importtime", "-m", "mawl", "evaluate", good_run().write(), "--fail-under", "1"]
    done = subprocess.run([sys.executable, *line], capture_output=True, text=True, check=True)
    assert "mawl.evaluation.evaluator" in done.stderr
    assert "opentelemetry" not in done.stderr


def leaves(command, path=()):
    for name, inner in getattr(command, "commands", {}).items():
        yield from leaves(inner, (*path, name))
    if not hasattr(command, "commands"):
        yield " ".join(path), command


COMMANDS = dict(leaves(typer.main.get_command(app)))
EXCEPTIONS = {
    ("replay", "--agent"),  # an agent to import, where other commands take one's name in a trace
    ("test", "--agent"),
}


def declared(command):
    """Each parameter, with the type and the settings that the command's function gives it."""
    hints = get_type_hints(inspect.unwrap(command.callback), include_extras=True)
    for one in command.params:
        kind, info = get_args(hints[one.name])
        kind = get_args(kind)[0] if NoneType in get_args(kind) else kind
        yield one, get_args(kind)[0] if get_origin(kind) is list else kind, info


def uses():
    """Each flag by command. An option goes by its first name; a later one is another spelling."""
    found = defaultdict(dict)
    for path, command in COMMANDS.items():
        for one, kind, info in declared(command):
            if one.param_type_name == "option" and (path, one.opts[0]) not in EXCEPTIONS:
                found[one.opts[0]][path] = one, kind, info
    return found


def accepted(option, kind, info):
    kind = Enum if issubclass(kind, Enum) else kind
    return kind, info.metavar, info.min, info.max, info.case_sensitive, *option.opts


def test_a_flag_that_several_commands_take_has_one_meaning_and_accepts_the_same_values():
    for flag, commands in uses().items():
        helps = {option.help for option, _, _ in commands.values()}
        if flag in flags.SHARED:
            assert all(one.startswith(flags.SHARED[flag][1]) for one in helps), flag
        else:
            assert len(helps) == 1, f"{', '.join(commands)} take {flag}: define it in cli/flags.py"
        assert len({accepted(*one) for one in commands.values()}) == 1, flag


def test_every_format_option_offers_text_and_json():
    for path, (_, kind, _) in uses()["--format"].items():
        assert {"text", "json"} <= set(kind), path


@pytest.mark.parametrize("path", COMMANDS)
def test_help_explains_the_command_and_all_that_it_takes(path):
    assert COMMANDS[path].help.strip().endswith(".")
    for one, kind, info in declared(COMMANDS[path]):
        assert info.help, one.name
        if one.param_type_name == "option":
            assert info.metavar or issubclass(kind, bool | Enum), one.name
            assert one.multiple == ("Repeatable." in info.help), one.name


def mawl(*words):
    result = CliRunner().invoke(app, list(map(str, words)), env={"COLUMNS": "100", "NO_COLOR": "1"})
    assert result.exit_code == 0, result.output
    return result.output


def test_help_leads_with_the_path_that_a_user_takes_and_its_commands_parse():
    said = mawl("-h")
    path = ["Run", "Look", "Learn", "Enforce", "Test", "Operate"]
    assert re.findall(r"(?m)^ *\d\. (\w+)  ", said) == path
    assert re.findall(r"─ (\w+) ─", said) == ["Options", *path, "More"]
    examples = re.findall(r"  mawl (.+)", said)
    assert len(examples) == 11
    for example in examples:
        name = next(name for name in COMMANDS if f"{example} ".startswith(f"{name} "))
        COMMANDS[name].make_context(name, shlex.split(example.removeprefix(name)))


@pytest.mark.parametrize("path", ["", "evaluate", "lab run", "inspect mcp server"])
def test_help_shows_no_value_for_a_flag_and_cuts_no_word_at_80_columns(path):
    said = CliRunner().invoke(app, [*path.split(), "--help"], env={"COLUMNS": "80", "NO_COLOR": "1"}).output
    assert re.search(r"--help +-h +Show this", said)
    assert not re.search("<bool>|…", said)


def test_version():
    assert re.fullmatch(r"mawl \d\S+\n", mawl("--version"))


@pytest.mark.parametrize("command", ["evaluate", "graph", "policy learn"])
def test_the_outputs_suffix_chooses_the_format_unless_one_is_given(command):
    words = [*command.split(), good_run().write(), "-o", "result.JSON"]
    mawl(*words)
    assert json.loads(Path("result.JSON").read_text())
    mawl(*words, "--format", "TEXT")
    assert not Path("result.JSON").read_text().startswith("{")


@pytest.mark.parametrize(
    ("filters", "count"),
    [("--tool wire_*", 1), ("--tool *_order", 2), ("--tool wire", 0), ("--agent re* --tool wire_money", 1)],
)
def test_runs_are_listed_by_the_globs_that_a_stop_takes(filters, count):
    files = good_run().write(Path("good.jsonl")), bad_run().write(Path("bad.jsonl"))
    assert json.loads(mawl("runs", *files, *filters.split(), "--format", "json"))["total"] == count
