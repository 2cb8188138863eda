"""The gate: the one path that each agent run, delegation, tool call, model call and MCP request takes.

This is all that an adapter needs; `docs/adapters.md` shows how to write one. To read the gate itself,
start with `path.py` and `action.py`.
"""

from mawl.gate import hops
from mawl.gate.calls import AgentCall, Call, McpCall, ModelCall, Outcome, ToolCall, Usage, WorkflowCall
from mawl.gate.interceptors import Interceptor, Substitute, intercepting
from mawl.gate.passage import Passage
from mawl.gate.path import abegin, ahand_off, arun, begin, hand_off, run
from mawl.gate.runtime import steering, unseen
from mawl.gate.streams import Collector, astream, stream
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, SERVER_UNKNOWN

__all__ = [
    "SERVER_PENDING",
    "SERVER_SELF",
    "SERVER_UNKNOWN",
    "AgentCall",
    "Call",
    "Collector",
    "Interceptor",
    "McpCall",
    "ModelCall",
    "Outcome",
    "Passage",
    "Substitute",
    "ToolCall",
    "Usage",
    "WorkflowCall",
    "abegin",
    "ahand_off",
    "arun",
    "astream",
    "begin",
    "hand_off",
    "hops",
    "intercepting",
    "run",
    "steering",
    "stream",
    "unseen",
]
