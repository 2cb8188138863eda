"""A workflow as a program: its own arguments, what it prints, and its exit code."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import NoReturn

from mawl.errors import MawlError
from mawl.installation import Settings, installation
from mawl.report.phrases import clean
from mawl.store import TraceStore
from mawl.workflows.execution.runner import Result, run_into
from mawl.workflows.spec import inputs
from mawl.workflows.spec.loading import Workflow, load

_LAUNCHERS = ("--policy", "--out", "--endpoint", "--record", "--ask", "--skip")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MawlError(f"{message}; see {self.prog} --help")


def parse(path: str, arguments: Sequence[str]) -> tuple[Workflow, argparse.Namespace]:
    parser = _Parser(prog=f"mawl run {path}", description="Run this workflow.", allow_abbrev=False)
    parser.add_argument("input", nargs="?", metavar="INPUT", help="a file, - for standard input, or text")
    parser.add_argument(
        "--input-text", metavar="TEXT", help="the input, taken as text whatever it looks like"
    )
    parser.add_argument("--model", metavar="NAME", help="for every agent: PROVIDER:MODEL, or scripted")
    parser.add_argument("--model-url", metavar="URL", help="the OpenAI-compatible server that has --model")
    parser.add_argument("--model-key-env", metavar="VAR", help="the variable that holds that model's key")
    parser.add_argument(
        "--patch", metavar="FILE", action="append", default=[], help="an RFC 7396 merge patch"
    )
    parser.add_argument("--format", choices=["text", "json"], default="text", help="how to print the result")
    options, unknown = parser.parse_known_intermixed_args(arguments)
    for word in unknown:
        if (option := word.partition("=")[0]) in _LAUNCHERS:
            raise MawlError(f"{option} goes before the workflow: mawl run {option} ... {path}")
        parser.error(
            f"unknown option {word}" if word.startswith("-") else "put an INPUT with spaces in quotes"
        )
    if options.input is not None and options.input_text is not None:
        parser.error("give INPUT or --input-text, and not both")
    if options.model is None and (options.model_url or options.model_key_env):
        parser.error("name the model too, with --model")
    workflow = load(path, options.patch)
    if options.model is not None:
        workflow = workflow.with_model(options.model, options.model_url, options.model_key_env)
    return workflow, options


def main(path: str, arguments: Sequence[str]) -> None:
    workflow, options = parse(path, arguments)
    given = inputs.read(options.input) if options.input is not None else options.input_text
    spec = workflow.spec
    if scripted := [name for name in spec.agents if spec.model_of(name).scripted]:
        whose = "" if len(scripted) == len(spec.agents) else f" of {', '.join(scripted)}"
        _tell(f"the model{whose} is scripted; --model chooses a real one")
    slow = sys.stderr.isatty() or len(scripted) < len(spec.agents)
    if given is None:
        given = os.environ.get("MAWL_TASK") or None  # a scenario's
    result = Result()
    try:
        with redirect_stdout(sys.stderr):  # what a tool prints is no part of the answer
            run_into(result, workflow, given, _tell if slow else None)
    except KeyboardInterrupt:
        _report(result, "was interrupted")
        sys.exit(130)
    if options.format == "json":
        print(json.dumps({"schema": 1, **asdict(result)}, indent=2))
    elif result.status == "completed":
        _print_answer(inputs.as_text(result.answer))
    _report(result, "was blocked" if result.status == "blocked" else result.status)
    if result.status != "completed":
        sys.exit(1)


def _print_answer(answer: str) -> None:
    """A pipe gets a model's words as they are. A terminal must not take orders from them."""
    if sys.stdout.isatty():
        answer = "\n".join(clean(line, len(line)) for line in answer.expandtabs().splitlines())
    encoding = sys.stdout.encoding or "utf-8"
    print(answer.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _report(result: Result, ending: str) -> None:
    for note in result.notes:
        _tell(f"note: {note}")
    if result.run_id:
        settings = (installation.launcher or Settings()).over(installation.app or Settings())
        _tell(f"trace: {settings.out or settings.endpoint or _usual_place(result.run_id)}")
    # Last, since those who run a program quote its last line.
    _tell(f"run {result.run_id or '(not traced)'} {ending}" + (f": {result.reason}" if result.reason else ""))


def _usual_place(run_id: str) -> str:
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{kind}ENDPOINT") for kind in ("", "TRACES_")):
        return "sent to the OTLP endpoint that the environment names"
    return f"in {TraceStore.default().root}; see `mawl trace show {run_id[:12]}`"


def _tell(message: str) -> None:
    print(f"mawl: {clean(message)}", file=sys.stderr, flush=True)
