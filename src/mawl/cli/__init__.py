"""The `mawl` command. Each module parses, calls and prints, and imports the heavy parts only when run."""

import sys

from mawl.errors import MawlError


def main() -> None:
    from mawl.cli.app import app
    from mawl.cli.run import HandOver

    try:
        try:
            app(prog_name="mawl")
            return
        except HandOver as hand_over:
            run_program = hand_over.run
        run_program()  # outside the handler, or each of the program's errors would be chained to it
    except MawlError as error:
        print(f"mawl: {error}", file=sys.stderr)
        sys.exit(2)
