"""MLflow Tracing: its decorator and its autologging. Each attribute is JSON in a string."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mawl.traces.dialects import runnables
from mawl.traces.dialects.content import set_output
from mawl.traces.dialects.steps import delegate, new_step
from mawl.traces.dialects.table import Table, find
from mawl.traces.dialects.values import mapping, parsed
from mawl.traces.model import Step, StepKind
from mawl.traces.span import Span
from mawl.traces.trace import Trace

MARKER = "mlflow.spanType"
TABLE = Table(
    input=("mlflow.spanInputs",),
    output=("mlflow.spanOutputs",),
    name=("name", "role", "agent_name"),
    model=("mlflow.llm.model", "model", "model_name", "mlflow.spanInputs model", "invocation_params model"),
    provider=("mlflow.llm.provider",),
    usage=("mlflow.chat.tokenUsage", "mlflow.spanOutputs usage"),
    cost=("mlflow.llm.cost total_cost",),
    offered=("mlflow.chat.tools", "tools"),
)

_KINDS: dict[str, StepKind] = {
    "AGENT": "agent",
    "TOOL": "tool",
    "LLM": "model",
    "CHAT_MODEL": "model",
    "WORKFLOW": "workflow",
}


def read(span: Span, trace: Trace) -> Step | None:
    if span.name.startswith("AgentRunner."):  # of the OpenAI Agents SDK, around the agents that it runs
        return None
    if span.name == "Handoff" and (target := find(span, ("mlflow.spanOutputs to_agent",))):
        delegate(handoff := new_step("tool", "handoff", span), str(target), "pass_control")
        return handoff
    if kind := _KINDS.get(str(parsed(span.attributes[MARKER]))):
        step = TABLE.read(kind, span, trace)
        if kind == "agent" and "handoffs" in span.attributes:  # its output is only the type of its answer
            set_output(step, None)
        return step
    if graph := runnables.read(span, span.name, trace, _metadata):
        TABLE.complete(graph, span, trace)
    return graph


def _metadata(span: Span) -> Mapping[str, Any]:
    return mapping(span.attributes.get("metadata"))
