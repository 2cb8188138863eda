"""Test what agents do. `docs/testing.md` is the guide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mawl.testing.assertions import Expect as Expect
    from mawl.testing.assertions import expect as expect
    from mawl.testing.faults import Fault as Fault
    from mawl.testing.faults import injecting as injecting
    from mawl.testing.observed import Undecided as Undecided
    from mawl.testing.observed import Unmet as Unmet

# Every pytest run imports this package for its plugin, so each name is imported on first use.
_HOMES = {
    "Expect": "assertions",
    "Fault": "faults",
    "Undecided": "observed",
    "Unmet": "observed",
    "expect": "assertions",
    "injecting": "faults",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
