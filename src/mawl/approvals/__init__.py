"""Approval of the calls that an `approve` rule holds."""

from mawl.approvals.asking import Answer, Approval, ApprovalRequest, Approver, ask, ask_async
from mawl.approvals.terminal import ask_in_terminal

__all__ = ["Answer", "Approval", "ApprovalRequest", "Approver", "ask", "ask_async", "ask_in_terminal"]
