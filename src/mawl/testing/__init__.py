"""Test what agents do. `docs/testing.md` is the guide."""

from typing import TYPE_CHECKING

from mawl._internal.lazy import on_first_use

if TYPE_CHECKING:
    from mawl.testing.assertions import Expect as Expect
    from mawl.testing.assertions import expect as expect
    from mawl.testing.faults import Fault as Fault
    from mawl.testing.faults import injecting as injecting
    from mawl.testing.observed import Undecided as Undecided
    from mawl.testing.observed import Unmet as Unmet

# Every pytest run imports this package for its plugin, so each name is imported on first use.
_HOMES = {
    "mawl.testing.assertions": ["Expect", "expect"],
    "mawl.testing.faults": ["Fault", "injecting"],
    "mawl.testing.observed": ["Undecided", "Unmet"],
}
__all__ = [name for names in _HOMES.values() for name in names]

if not TYPE_CHECKING:
    __getattr__ = on_first_use(globals(), _HOMES)
