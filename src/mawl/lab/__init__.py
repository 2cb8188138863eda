"""Labs: change one thing, run it many times, and learn whether it mattered. `docs/labs.md` is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mawl.lab.analysis import Analysis as Analysis
    from mawl.lab.datasets import Item as Item
    from mawl.lab.experiment import run as run
    from mawl.lab.results import Cell as Cell
    from mawl.lab.results import Difference as Difference
    from mawl.lab.results import Estimate as Estimate
    from mawl.lab.results import Results as Results
    from mawl.lab.trials import Trial as Trial

# Workers and the server have no use for scipy and matplotlib, so each name is imported on first use.
_HOMES = {
    "Analysis": "analysis",
    "Cell": "results",
    "Difference": "results",
    "Estimate": "results",
    "Item": "datasets",
    "Results": "results",
    "Trial": "trials",
    "run": "experiment",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
