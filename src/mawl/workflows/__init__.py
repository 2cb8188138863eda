"""Teams that are described in YAML, and run on Pydantic AI under the gate.

    workflow = mawl.workflows.load("team.yaml")
    print(mawl.workflows.run(workflow, "Is a refund due?").answer)

Loading imports no framework; `run` needs the `lab` extra.
"""

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl.workflows.execution.runner import Result as Result
    from mawl.workflows.execution.runner import run as run
    from mawl.workflows.spec.loading import Workflow as Workflow
    from mawl.workflows.spec.loading import load as load

# Each name is imported on first use, so that memory and the protocols can be used with no workflow.
_HOMES = {
    "mawl.workflows.spec.loading": ["Workflow", "load"],
    "mawl.workflows.execution.runner": ["Result", "run"],
}
__all__ = [name for names in _HOMES.values() for name in names]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(globals(), _HOMES)
