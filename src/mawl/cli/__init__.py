"""The `mawl` command. Each module parses, calls and prints, and imports the heavy parts only when run."""

import gc
import sys

from mawl.errors import MawlError


def main() -> None:
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # importing makes many objects and no garbage
    try:
        from mawl.cli.app import prepare
        from mawl.cli.run import HandOver

        command = prepare()
    finally:
        gc.set_threshold(*thresholds)
    try:
        try:
            command()
            return
        except HandOver as hand_over:
            run_program = hand_over.run
        run_program()  # outside the handler, or each of the program's errors would be chained to it
    except MawlError as error:
        print(f"mawl: {error}", file=sys.stderr)
        sys.exit(2)
