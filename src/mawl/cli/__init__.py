"""The `mawl` command. Each module parses, calls and prints, and imports the heavy parts only when run."""

import sys

from mawl.errors import MawlError


def main() -> None:
    from mawl.cli.app import app

    try:
        app(prog_name="mawl")
    except MawlError as error:
        print(f"mawl: {error}", file=sys.stderr)
        sys.exit(2)
