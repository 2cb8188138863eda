"""Resolves the command line to an app and the scenarios to run on it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from mawl._internal.suggestions import suggest
from mawl.errors import MawlError
from mawl.launcher import names_a_workflow
from mawl.policy import load as load_policy
from mawl.testing.scenarios.orchestration import structure_of
from mawl.testing.scenarios.scenario_run import App, Inapplicable
from mawl.testing.scenarios.schema import BUILT_IN, Scenario, load


def is_scenario_file(word: str) -> bool:
    return word.lower().endswith((".yaml", ".yml", ".json"))


def select(
    target: list[str], wanted: list[str], policy: Path | None, task: str | None
) -> tuple[App, dict[str, Scenario]]:
    """`target` is a program or a scenario file. Each of `wanted` is a scenario's name, or another file."""
    own = Path(target[0]) if is_scenario_file(target[0]) and not names_a_workflow(target[0]) else None
    paths = [*filter(None, [own]), *map(Path, filter(is_scenario_file, wanted))]
    files = {path: load(path) for path in paths}
    policy = policy or next((Path(file.policy) for file in files.values() if file.policy), None)
    if policy:
        load_policy(policy)  # what is wrong with the input is said before anything runs
    if own is None:
        app = App.parse(target, Path(), policy)
    elif command := files[own].command:
        app = App.parse(command, own.parent, policy)
        app = replace(app, program=replace(app.program, arguments=(*app.program.arguments, *target[1:])))
    else:
        raise MawlError(
            f"{own} has no `command`; add one, or run: mawl eval-workflow APP.py --scenario {own}"
        )

    if app.program.is_workflow:
        from mawl.workflows import command as workflow

        workflow.parse(app.program.target, app.program.arguments)

    written: dict[str, Scenario] = {}
    for path, file in files.items():
        if twice := written.keys() & file.scenarios.keys():
            raise MawlError(f"{path}: another file has a scenario named {min(twice)} too")
        written |= file.scenarios
    known = load(BUILT_IN).scenarios | written
    names = [name for name in wanted if not is_scenario_file(name)] or list(written or known)
    for name in names:
        if name not in known:
            raise MawlError(f"there is no scenario named {name!r}; {suggest(name, known)}")
        for template in filter(None, (artifact.template for artifact in known[name].artifacts)):
            try:
                structure_of(Path(template))
            except Inapplicable as reason:
                raise MawlError(str(reason)) from None
    task = task.strip() if task else None
    return app, {name: known[name].model_copy(update={"task": known[name].task or task}) for name in names}
