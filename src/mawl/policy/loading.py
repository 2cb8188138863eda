"""Reading a policy file."""

from __future__ import annotations

import os

from mawl._internal import documents
from mawl.errors import PolicyError
from mawl.policy.schema import Policy


def load(path: str | os.PathLike[str]) -> Policy:
    """Read a YAML or JSON policy. Raises `PolicyError`, which names the file, the line and the cause.

    A file that could be read in two ways does not load, in either mode.

    - An unknown key, or a key twice, is refused with the nearest right name or the other line.
    - `researcher:` or `rules:` with nothing after it is empty. An agent's `tools:` or `passes:` with nothing
      after it is refused: write `[]` or remove it.
    - `no`, `on` and `010` are text in a name, and refused in a condition unless quoted. `trusted: no` is
      false.
    - `1e3` and `100_000` are numbers.
    - `tool: a, b`, curly quotes and invisible characters in a name are refused.
    - UTF-8, UTF-16, a byte order mark, CRLF, anchors and `<<` are read.
    - Over 1,000,000 bytes, 50 levels, or 100,000 values with aliases expanded is refused.
    """
    return documents.load(path, Policy, error=PolicyError)
