"""Two protocols by which a team agrees: ACCORD on what the problem is, CONCORD on what to do about it.

Their logic is plain code. Members, which are agents or functions, supply only ratings and statements.
"""

from mawl.workflows.protocols.accord import Accord, Contract
from mawl.workflows.protocols.concord import Concord, Decision
from mawl.workflows.protocols.measures import Outcome, measure, outcomes
from mawl.workflows.protocols.members import Member, Question
from mawl.workflows.protocols.ratings import Anchor, Propose, Rate
from mawl.workflows.protocols.settings import ProtocolSettings
from mawl.workflows.protocols.statements import Convene, Frame, Ground, Verify
from mawl.workflows.protocols.team import Team

__all__ = [
    "Accord",
    "Anchor",
    "Concord",
    "Contract",
    "Convene",
    "Decision",
    "Frame",
    "Ground",
    "Member",
    "Outcome",
    "Propose",
    "ProtocolSettings",
    "Question",
    "Rate",
    "Team",
    "Verify",
    "measure",
    "outcomes",
]
