"""Teams that are described in YAML, and run on Pydantic AI under the gate.

    workflow = mawl.workflows.load("team.yaml")
    print(mawl.workflows.run(workflow, "Is a refund due?").answer)

Loading imports no framework; `run` needs the `lab` extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mawl.workflows.loading import Workflow as Workflow
    from mawl.workflows.loading import load as load
    from mawl.workflows.running import Result as Result
    from mawl.workflows.running import run as run

# Each name is imported on first use, so that memory and the protocols can be used with no workflow.
_HOMES = {"Result": "running", "Workflow": "loading", "load": "loading", "run": "running"}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
