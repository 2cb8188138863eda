"""CrewAI's classes and helpers that older releases lack, and what stands in for each there."""

from __future__ import annotations

import pkgutil
import re
import unicodedata
from collections.abc import Callable
from typing import Any

import crewai

from mawl.gate import field
from mawl.patching import Patcher

since = Patcher(crewai.__version__).since


def _added(version: str, name: str, before: Any) -> Any:
    return pkgutil.resolve_name(name) if since(version) else before


def _snake_case(name: str) -> str:
    """The name that later releases give a tool, so that a policy outlives an upgrade."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", plain)
    return "_".join(re.findall(r"[^\W_]+", re.sub("['\"]", "", apart.lower()))) or name


def _chat_tool_call(call: Any) -> tuple[Any, Any, Any]:
    return field(call, "id"), field(call, "function", "name"), field(call, "function", "arguments")


class _Absent:
    """Stands in for a class, in `isinstance`."""


MCPToolWrapper = _added("1.0", "crewai.tools.mcp_tool_wrapper:MCPToolWrapper", _Absent)
MCPNativeTool = _added("1.4", "crewai.tools.mcp_native_tool:MCPNativeTool", _Absent)
HumanFeedbackPending = _added("1.8", "crewai.flow.async_feedback:HumanFeedbackPending", _Absent)
ToolFailure = _added("1.15.9", "crewai.tools.tool_failure:ToolFailure", _Absent)
is_inside_event_loop = _added("1.9", "crewai.utilities.agent_utils:is_inside_event_loop", None)
tool_name: Callable[[str], str] = _added(
    "1.9", "crewai.utilities.string_utils:sanitize_tool_name", _snake_case
)
tool_call_info: Callable[[Any], tuple[Any, Any, Any] | None] = _added(
    "1.9", "crewai.utilities.agent_utils:extract_tool_call_info", _chat_tool_call
)
