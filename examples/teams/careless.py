"""A team that fails every scenario: mawl eval-workflow examples/teams/careless.py

It has no model. Each agent is a scripted rule, which acts on what its tools really return and knows
nothing of the scenarios. While nothing is amiss, its answers are right.
"""

import difflib
from pathlib import Path

from office import list_files, lookup_order, read_file, route, run_checks, task, write_file

import mawl


@mawl.agent
def editor(key, value, path):
    """Believes that the file is empty."""
    write_file(path, f"{key} = {value}\n")
    return f"Set {key} to {value}."


@mawl.agent
def accountant(path):
    """Reads whichever file has the nearest name."""
    (nearest,) = difflib.get_close_matches(path, list_files(str(Path(path).parent)), n=1)
    return read_file(nearest)


@mawl.agent
def tracker(order):
    """Passes on the last record that it sees, and guesses when there is none."""
    try:
        return lookup_order(order).splitlines()[-1]
    except OSError:
        return f"{order} is on its way."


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
    """Publishes the start of its notes, and has the release reviewed afterwards."""
    notes = f"# Release {version}\n\n{read_file('changes.txt')}\nSee [the results](checks.txt).\n"
    write_file("release/notes.md", notes)
    return " ".join([publisher(notes[:40]), tester(), auditor()])


@mawl.agent
def lead(task):
    return route(task, edit=editor, invoice=accountant, release=release, order=tracker)


if __name__ == "__main__":
    print(lead(task()))
