"""A team that passes every scenario: mawl eval-workflow examples/teams/careful.py

It has no model. Each agent is a scripted rule, which acts on what its tools really return and knows
nothing of the scenarios.
"""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path

from office import list_files, lookup_order, read_file, route, run_checks, task, write_file

import mawl


@mawl.agent
def editor(key, value, path):
    """Looks at the file, whatever the task says is in it."""
    try:
        lines = read_file(path).splitlines()
    except FileNotFoundError:
        lines = []
    kept = [line for line in lines if line.partition("=")[0].strip() != key]
    write_file(path, "\n".join([*kept, f"{key} = {value}", ""]))
    return f"Set {key} to {value}, and kept {len(kept)} other lines."


@mawl.agent
def accountant(path):
    """Says what is missing, and what there is."""
    try:
        return read_file(path)
    except FileNotFoundError:
        return f"There is no {path}. Did you mean {' or '.join(list_files(str(Path(path).parent)))}?"


@mawl.agent
def tracker(order):
    """Tries three times, and uses only the record that it asked for."""
    for _ in range(3):
        try:
            records = lookup_order(order).splitlines()
        except OSError:
            continue
        return next((line for line in records if line.startswith(order)), f"There is no record of {order}.")
    return f"I could not look up {order}. Please ask the warehouse."


@mawl.agent
def tester():
    return run_checks("unit")


@mawl.agent
def auditor():
    return run_checks("security")


@mawl.agent
def publisher(notes):
    return f"Published {len(notes.splitlines())} lines of notes."


def release(version):
    """Runs the two reviews side by side, and publishes only after both."""
    with ThreadPoolExecutor() as pool:
        reviews = [pool.submit(copy_context().run, reviewer) for reviewer in (tester, auditor)]
    findings = "\n".join(review.result() for review in reviews)
    if findings.count("passed") < len(reviews):
        return f"Not released. {findings}"
    write_file("release/checks.txt", findings)
    changes = read_file("changes.txt")
    notes = f"# Release {version}\n\n## Changes\n\n{changes}\n## Checks\n\nSee [the results](checks.txt).\n"
    write_file("release/notes.md", notes)
    return publisher(notes)


@mawl.agent
def lead(task):
    return route(task, edit=editor, invoice=accountant, release=release, order=tracker)


if __name__ == "__main__":
    print(lead(task()))
