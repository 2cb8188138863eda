"""Which frameworks this run of the tests is for."""

import functools
import os
import platform
from importlib import metadata

from packaging.requirements import Requirement

# These install together, so `make test` runs them. Each session of `make matrix` names its own.
TOGETHER = ["langgraph", "mcp", "openai", "openai_agents", "pydantic_ai"]
CHOSEN = os.environ.get("FRAMEWORK", ",".join(TOGETHER)).split(",")


@functools.cache
def has(requirement):
    """Whether an installed release meets a requirement such as `crewai>=1`."""
    wanted = Requirement(requirement)
    versions = [found.version for found in metadata.distributions(name=wanted.name)]
    versions = [platform.python_version()] if wanted.name == "python" else versions
    return bool(versions) and wanted.specifier.contains(versions[0], prereleases=True)
