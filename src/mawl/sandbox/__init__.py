"""Run a command as a traced, gated call of the tool `sandbox`."""

from mawl.sandbox.commands import arun, run
from mawl.sandbox.process import Result
from mawl.sandbox.providers import Bubblewrap, SandboxError, Subprocess

__all__ = ["Bubblewrap", "Result", "SandboxError", "Subprocess", "arun", "run"]
