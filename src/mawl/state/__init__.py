"""What a policy remembers between calls, and the one interface to where it is kept."""

from mawl.state.addresses import Address
from mawl.state.model import Counts, Digests, Holder, ItemKind, Mark, Origin, State
from mawl.state.operations import HeldCall, Stop, TargetSource, Waiter
from mawl.state.store import StateStore
from mawl.state.totals import Measure, Total
from mawl.state.transactions import StateError, Subject, Transaction

__all__ = [
    "Address",
    "Counts",
    "Digests",
    "HeldCall",
    "Holder",
    "ItemKind",
    "Mark",
    "Measure",
    "Origin",
    "State",
    "StateError",
    "StateStore",
    "Stop",
    "Subject",
    "TargetSource",
    "Total",
    "Transaction",
    "Waiter",
]
