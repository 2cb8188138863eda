"""Labs: change one thing, run it many times, and learn whether it mattered. `docs/labs.md` is the guide."""

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl.lab.analysis import Analysis as Analysis
    from mawl.lab.experiment import run as run
    from mawl.lab.results import Cell as Cell
    from mawl.lab.results import Difference as Difference
    from mawl.lab.results import Estimate as Estimate
    from mawl.lab.results import Results as Results
    from mawl.lab.spec.datasets import Item as Item
    from mawl.lab.trials import Trial as Trial

# Workers and the server have no use for scipy and matplotlib, so each name is imported on first use.
_HOMES = {
    "mawl.lab.analysis": ["Analysis"],
    "mawl.lab.spec.datasets": ["Item"],
    "mawl.lab.experiment": ["run"],
    "mawl.lab.results": ["Cell", "Difference", "Estimate", "Results"],
    "mawl.lab.trials": ["Trial"],
}
__all__ = [name for names in _HOMES.values() for name in names]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(globals(), _HOMES)
