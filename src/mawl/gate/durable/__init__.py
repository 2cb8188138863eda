"""The gate under durable execution, where a workflow's code is run again and its work is done elsewhere.

`journal.py` makes a rerun take the same decisions, and record and charge nothing twice.
`dispatch.py` takes a call and its run's accounts to another worker, and brings back what was spent there.
"""

from mawl.gate.decorators import call_for
from mawl.gate.durable.dispatch import Dispatch, Receipt
from mawl.gate.durable.journal import Journal, WorkflowHistory
from mawl.gate.durable.sandbox import SHARED_PACKAGES, reimporting

__all__ = ["SHARED_PACKAGES", "Dispatch", "Journal", "Receipt", "WorkflowHistory", "call_for", "reimporting"]
