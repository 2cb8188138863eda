"""How the cost of each command that reads runs grows from 2,000 spans to ten times that.

    python tests/benchmarks/commands.py

Each figure is a fresh process's CPU time. With start-up included, growth in proportion is a ratio under ten.
"""

import tempfile
from pathlib import Path

from evaluator import made, measure

COMMANDS = (
    "evaluate RUNS --format json",
    "evaluate RUNS --format html",
    "evaluate RUNS --format json --baseline RUNS",
    "compare RUNS RUNS",
    "problems RUNS",
    "policy learn RUNS",
    "policy preview POLICY RUNS",
)
POLICY = (
    "{version: 1, default: allow, rules: [{id: late, effect: deny, tool: '*', when: {args.page: {gt: 9}}}]}"
)


def seconds(folder, command, runs):
    files = {"RUNS": runs, "POLICY": folder / "policy.yaml"}
    return measure(folder, "-m", "mawl", *(files.get(word, word) for word in command.split()))[0]


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "policy.yaml").write_text(POLICY)
        for shape, title in ("service", "many runs"), ("wide", "one long run"):
            small, large = (made(folder, shape, size) for size in (2000, 20_000))
            print(f"{title:<46}{'2,000':>8}{'20,000':>8}{'ratio':>8}")
            for command in COMMANDS:
                seconds(folder, command, small)  # fills the bytecode cache
                few, many = (seconds(folder, command, runs) for runs in (small, large))
                print(f"{command:<46}{few:>8.2f}{many:>8.2f}{many / few:>8.1f}", flush=True)


if __name__ == "__main__":
    main()
