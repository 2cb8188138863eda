"""A command line means the same whether typer parses it or the shortcut does."""

import functools
import inspect
import subprocess
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from mawl.cli import evaluate, runs, shortcut
from support.scoring import good_run

VALUES = [
    "a.json",
    "-",
    "",
    "7",
    "0",
    "-1",
    "9.5",
    "1e3",
    "json",
    "JSON",
    "error",
    "--",
    "--nonsense",
    "--run=a",
]


@functools.cache
def parser(function):
    app = typer.Typer(add_completion=False)
    app.command()(functools.wraps(function)(lambda **arguments: arguments))
    return typer.main.get_command(app)


@pytest.mark.parametrize("function", [evaluate.evaluate, runs.runs])
@given(data=st.data())
def test_the_shortcut_agrees_with_typer(function, data):
    options = [name for one in parser(function).params for name in (*one.opts, *one.secondary_opts)]
    pairs = st.tuples(st.sampled_from(options), st.sampled_from(VALUES))
    words = [word for pair in data.draw(st.lists(pairs, max_size=3)) for word in pair]
    if (arguments := shortcut.arguments_for(function, words)) is not None:
        defaults = {name: one.default for name, one in inspect.signature(function).parameters.items()}
        parsed = parser(function)(words, standalone_mode=False)
        assert defaults | arguments == {
            name: None if value == [] else value for name, value in parsed.items()
        }


def test_an_option_in_the_environment_is_left_to_typer(monkeypatch):
    assert shortcut.arguments_for(evaluate.evaluate, ["last"]) == {"runs": ["last"]}
    monkeypatch.setenv("MAWL_JUDGE_URL", "http://127.0.0.1:1")
    assert shortcut.arguments_for(evaluate.evaluate, ["last"]) is None


def test_a_plain_evaluation_imports_neither_typers_parser_nor_the_sdk():
    line = ["-X", "importtime", "-m", "mawl", "evaluate", good_run().write(), "--fail-under", "1"]
    done = subprocess.run([sys.executable, *line], capture_output=True, text=True, check=True)
    assert "mawl.evaluation.evaluator" in done.stderr
    assert not any(name in done.stderr for name in ("typer._adapters", "opentelemetry"))
