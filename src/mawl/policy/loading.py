"""Reading a policy file."""

from __future__ import annotations

import os

from mawl._internal import documents
from mawl.errors import PolicyError
from mawl.policy.schema import Policy


def load(path: str | os.PathLike[str]) -> Policy:
    """Read a YAML or JSON policy. Raises `PolicyError`, which names the file, the line and the cause."""
    return documents.load(path, Policy, error=PolicyError)
