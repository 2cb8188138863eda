"""The gate: the one path that each agent run, delegation, tool call, model call and MCP request takes.

This is all that an adapter needs; `docs/adapters.md` shows how to write one. To read the gate itself,
start with `path.py`.
"""

from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained, report, warn_once
from mawl._internal.endings import ending_of, steering
from mawl.approvals import Answer
from mawl.content import encode
from mawl.content.capture import redacted
from mawl.content.history import History
from mawl.content.markers import REDACTED
from mawl.context.tasks import Task
from mawl.decisions import Decision, PolicyDenied, denial_in, engine_error, reads_as_denial
from mawl.gate import billing, gated_tools, hops, messages, native
from mawl.gate.action import Action
from mawl.gate.arguments import name_arguments
from mawl.gate.calls import (
    AgentCall,
    Attributes,
    Call,
    CannotServe,
    Conversation,
    McpCall,
    ModelCall,
    Outcome,
    State,
    ToolCall,
    WorkflowCall,
)
from mawl.gate.control import (
    Position,
    current_call,
    current_layers,
    in_model_call,
    in_node,
    intercepted,
    policy_names,
    recorded_before,
)
from mawl.gate.conversations import pass_on
from mawl.gate.generators import Collector, Kept, Last, continued, first_step
from mawl.gate.interceptors import Hindrance, Interceptor, Substitute, intercepting, is_staged
from mawl.gate.messages import field, listed, parsed
from mawl.gate.nodes import agent_of_node
from mawl.gate.passage import Passage, StillRunning
from mawl.gate.path import abegin, ahand_off, arun, begin, hand_off, run
from mawl.gate.runtime import enforcing
from mawl.gate.scopes import user_input
from mawl.gate.secrets import conceal, shows_secret
from mawl.gate.span_writer import error_type
from mawl.gate.streams import aprogress, astream, stream
from mawl.gate.tool_state import in_arguments
from mawl.gate.ungated import unseen
from mawl.gate.unnamed import name_of_unnamed, watch_agents
from mawl.policy.request import SERVER_PENDING, SERVER_SELF, SERVER_UNKNOWN
from mawl.policy.uncertain import Uncertain, off_this_disk
from mawl.usage import Usage

__all__ = [
    "REDACTED",
    "SERVER_PENDING",
    "SERVER_SELF",
    "SERVER_UNKNOWN",
    "Action",
    "AgentCall",
    "Answer",
    "Attributes",
    "Call",
    "CannotServe",
    "Collector",
    "Conversation",
    "Decision",
    "Hindrance",
    "History",
    "Interceptor",
    "Kept",
    "Last",
    "McpCall",
    "ModelCall",
    "Outcome",
    "Passage",
    "PolicyDenied",
    "Position",
    "State",
    "StillRunning",
    "Substitute",
    "Task",
    "ToolCall",
    "Uncertain",
    "Usage",
    "WorkflowCall",
    "abegin",
    "agent_of_node",
    "ahand_off",
    "aprogress",
    "arun",
    "astream",
    "begin",
    "billing",
    "conceal",
    "contained",
    "contextmanager",
    "continued",
    "current_call",
    "current_layers",
    "denial_in",
    "encode",
    "ending_of",
    "enforcing",
    "engine_error",
    "error_type",
    "field",
    "first_step",
    "gated_tools",
    "hand_off",
    "hops",
    "in_arguments",
    "in_model_call",
    "in_node",
    "intercepted",
    "intercepting",
    "is_staged",
    "listed",
    "messages",
    "name_arguments",
    "name_of_unnamed",
    "native",
    "off_this_disk",
    "parsed",
    "pass_on",
    "policy_names",
    "reads_as_denial",
    "recorded_before",
    "redacted",
    "report",
    "run",
    "shows_secret",
    "steering",
    "stream",
    "unseen",
    "user_input",
    "warn_once",
    "watch_agents",
]
