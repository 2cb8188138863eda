"""For tests of `mawl replay --agent`, each of which starts processes."""

import os
from pathlib import Path

import pytest

from support.command import script

# A framework's own environment runs no slow test, and is the only place where its oldest release is tried.
in_matrix = (lambda test: test) if "FRAMEWORK" in os.environ else pytest.mark.slow


def app_for(model, source):
    """Writes an app that may import these tests' modules, and has the model's address as `URL`."""
    return script(
        f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\nURL = {model.url!r}\n{source}"
    )
