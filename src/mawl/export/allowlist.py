"""The span attributes that hold no content.

They are all that is left of another library's span when capture is off. Kinds, names, ids, counts
and outcomes belong here; free text never does, descriptions and schemas included.
"""

from __future__ import annotations

import functools
import json
import re
from contextlib import suppress
from typing import Any

from mawl import semconv

# What mawl itself writes
OWN = frozenset(
    name for key, name in vars(semconv).items() if key.isupper() and isinstance(name, str) and "." in name
)

_GEN_AI = """
    gen_ai.system gen_ai.output.type gen_ai.is_streaming gen_ai.data_source.id
    gen_ai.agent.id gen_ai.agent.version gen_ai.agent.call.id gen_ai.workflow.name gen_ai.workflow.nested
    gen_ai.handoff.from_agent gen_ai.handoff.to_agent gen_ai.tool.status gen_ai.skill.name
    gen_ai.task.id gen_ai.task.name gen_ai.task.parent.id gen_ai.task.status
    gen_ai.evaluation.name gen_ai.evaluation.score.value gen_ai.evaluation.score.label
    gen_ai.workflow.nodes gen_ai.workflow.edges gen_ai.agent.tools
"""
_OPENINFERENCE = """
    openinference.span.kind agent.name tool.name tool.id tool_call.id tool_call.function.name session.id
    graph.node.id graph.node.name graph.node.parent_id input.mime_type output.mime_type
    llm.model_name llm.provider llm.system llm.finish_reason embedding.model_name reranker.model_name
"""
_OPENLLMETRY = """
    traceloop.span.kind traceloop.workflow.name traceloop.entity.name traceloop.entity.path llm.request.type
    traceloop.association.properties.langgraph_node traceloop.association.properties.langgraph_step
    traceloop.association.properties.lc_agent_name traceloop.association.properties.lc_tool_call_id
    traceloop.association.properties.ls_model_name traceloop.association.properties.ls_provider
    traceloop.association.properties.langgraph_checkpoint_ns
    langgraph.command.goto_node langgraph.command.source_node
"""
_FRAMEWORKS = """
    agent_name model_name logfire.span_type logfire.level_num pydantic_ai.root_conversation_id
    gcp.vertex.agent.event_id gcp.vertex.agent.invocation_id gcp.vertex.agent.session_id
    crewai.agent.role crewai.crew.id crewai.crew.name crewai.task.id crewai.event_name crewai.llm.call_id
    crewai.tool.failure.code event_loop.cycle_id event_loop.parent_cycle_id smolagents.tools_names
    sender_agent_type sender_agent_class recipient_agent_type recipient_agent_class
    crew_key crew_id task_key task_id workflow.name workflow.id gen_ai.event.start_time
    fastmcp.server.name fastmcp.component.type a2a.method.name a2a.task.id a2a.task.state
"""
_PLATFORMS = """
    langfuse.observation.type langfuse.observation.level langfuse.observation.model.name
    mlflow.spanType mlflow.llm.model mlflow.llm.provider
    haystack.component.name haystack.component.type haystack.tool.name
"""
_GENERAL = """
    exception.escaped peer.service thread.id thread.name url.scheme url.template
    code.function code.function.name code.namespace code.filepath code.file.path code.lineno code.line.number
    http.method http.request.method http.route http.status_code http.response.status_code
    rpc.system rpc.system.name rpc.service rpc.method rpc.response.status_code rpc.grpc.status_code
    rpc.jsonrpc.error_code jsonrpc.protocol.version network.protocol.name network.protocol.version
    db.system db.system.name db.namespace db.operation.name db.collection.name
    messaging.system messaging.operation messaging.operation.type messaging.message.type
    messaging.destination messaging.destination.name
"""
# Frameworks fill an agent's description with its instructions.
_KEPT = (OWN - semconv.CONTENT - {semconv.AGENT_DESCRIPTION}).union(
    *map(str.split, (_GEN_AI, _OPENINFERENCE, _OPENLLMETRY, _FRAMEWORKS, _PLATFORMS, _GENERAL))
)

# Which tools a model was offered and asked for, in the dialects that spread messages over many keys
_TOOL_CALLS = (
    r"llm\.output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call\.(id|function\.name)"
    r"|gen_ai\.completion\.\d+\.(finish_reason|tool_calls\.\d+\.(id|name))"
    r"|(llm\.request\.functions|smolagents\.managed_agents)\.\d+\.name"
)
# Under these any number is kept, and nothing else.
_MEASURES = (
    *("gen_ai.usage.", "gen_ai.aggregated_usage.", "gen_ai.request.", "gen_ai.response.", "gen_ai.server."),
    *("llm.token_count.", "llm.usage.", "llm.cost.", "gen_ai.cost.", "operation.cost"),
)

# JSON that mixes names with free text
_GRAPH_PLACE = ("langgraph_node", "langgraph_checkpoint_ns", "langgraph_step", "lc_agent_name")
_COUNTS = (
    *("langfuse.observation.usage_details", "langfuse.observation.cost_details"),
    *("mlflow.chat.tokenUsage", "mlflow.llm.cost"),
)
_DEFINITION = re.compile(r"gen_ai\.tool\.definitions|llm\.tools\.\d+\.tool\.json_schema")


def allows(key: str, value: object) -> bool:
    return _names_no_content(key) or (isinstance(value, int | float) and key.startswith(_MEASURES))


def kept_of(key: str, value: Any) -> str | None:
    """What is kept of an attribute that is not allowed whole: a node's place, the tools on offer, counts."""
    if key != "metadata" and key not in _COUNTS and not _DEFINITION.fullmatch(key):
        return None
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        parsed = json.loads(value) if isinstance(value, str) else value
        if key in _COUNTS:
            return json.dumps({name: n for name, n in parsed.items() if isinstance(n, int | float)})
        if key == "metadata":
            place = {name: parsed[name] for name in _GRAPH_PLACE if isinstance(parsed.get(name), str | int)}
            return json.dumps(place) if place else None
        return json.dumps(_named(parsed) if isinstance(parsed, dict) else [_named(tool) for tool in parsed])
    return None


def _named(tool: Any) -> dict[str, str]:
    return {"type": "function", "name": str(tool.get("function", tool)["name"])}


def allows_event(name: str) -> bool:
    """An event's name can be a log message, so other events are dropped."""
    return name == semconv.EXCEPTION_EVENT or re.fullmatch(r"(gen_ai|mawl)\.[a-z_.]+", name) is not None


@functools.lru_cache(maxsize=4096)
def _names_no_content(key: str) -> bool:
    if key.startswith("mawl."):
        return key not in semconv.CONTENT
    return key in _KEPT or re.fullmatch(_TOOL_CALLS, key) is not None
