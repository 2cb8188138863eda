"""A program's command line, as the store may keep it for a replay."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import quote

from mawl.content.capture import redacted
from mawl.content.markers import REDACTED, cut
from mawl.content.redaction import register_secret

_ARGUMENTS = cut("arguments")
_SHORTEST_SECRET = 6  # anything shorter would be found all over a trace


def without_arguments(command: Sequence[str], arguments: Sequence[str]) -> tuple[str, ...]:
    """For capture off: an argument may be a prompt, or a password under a name that says nothing."""
    return (*command[: -len(arguments)], _ARGUMENTS) if arguments else tuple(command)


def lacks_arguments(command: Sequence[str]) -> bool:
    return _ARGUMENTS in command


def without_credentials(command: Sequence[str]) -> tuple[str, ...]:
    """The command with its credentials redacted. From now on they are redacted from spans too."""
    kept = []
    for before, word in pairwise(["", *command]):
        # `--no-auth serve` has no value.
        is_value = re.fullmatch(r"--?(?!-|no-)[\w-]+", before)
        shown = redacted([f"--{before.lstrip('-')}" if is_value else "", word])[1]
        found = re.fullmatch("(.*)".join(map(re.escape, shown.split(REDACTED))), word, re.DOTALL)
        secrets = found.groups() if found else ()
        if REDACTED not in shown or (secrets and all(map(os.path.exists, secrets))):  # a key's file is no key
            kept.append(word)
            continue
        for secret in secrets:
            if len(secret) >= _SHORTEST_SECRET and secret not in (REDACTED, quote(REDACTED)):
                register_secret(secret)
        kept.append(shown.replace(f"{REDACTED}@", f"{quote(REDACTED)}@"))  # so that a URL still parses
    return tuple(kept)


def lacks_credentials(command: Sequence[str]) -> bool:
    return any(REDACTED in word or quote(REDACTED) in word for word in command)
