"""All dialects give the same run, and each one's traps are seen through."""

import json

import pytest

from support import dialects
from support.dialects import ANSWER, ARGUMENTS, RESULT, SAMPLES, TASK, oi, oi_model, oi_tool
from support.spans import Trace, edges, outline


@pytest.mark.parametrize("dialect", SAMPLES)
def test_every_dialect_gives_the_same_run(dialect):
    run = SAMPLES[dialect]().run()
    models = [step for step in run.steps if step.kind == "model"]
    [tool] = [step for step in run.steps if step.kind == "tool" and not step.plumbing and not step.delegation]
    assert [step.name for step in run.steps if step.kind == "agent"] == ["boss", "scout"]
    assert edges(run) == ["boss > scout"]
    assert TASK in run.delegations[0].child.input_key
    assert [(m.name, m.agent.name, m.usage.input_tokens, m.usage.output_tokens) for m in models] == [
        ("small", agent, 100, 20) for agent in ("boss", "scout", "boss")
    ]
    assert ANSWER in str(models[-1].input)
    assert (tool.name, tool.agent.name, tool.input, tool.input_key) == (
        "lookup",
        "scout",
        ARGUMENTS,
        '{"id":7}',
    )
    assert RESULT in tool.output_key
    assert "random" not in tool.output_key + run.delegations[0].child.input_key
    assert (run.status, {step.outcome for step in run.steps}) == ("completed", {"ok"})


def only_step(trace):
    [step] = trace.run().steps
    return step


def raised(kind):
    return [("exception", {"exception.type": kind, "exception.message": "why"})]


@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"events": raised("ValueError")}, "failed"),
        ({"extra": {"error.type": "_OTHER"}}, "failed"),
        ({"result": {"isError": True, "content": []}}, "failed"),
        ({"result": {"isError": False, "error": "a word in a result"}}, "ok"),
        ({"error": "", "events": raised("langgraph.errors.ParentCommand")}, "ok"),
        ({"error": "ParentCommand(Command(goto='billing'))"}, "ok"),
        ({"error": "", "extra": {"error.type": "GraphInterrupt"}}, "interrupted"),
        ({"error": "(Interrupt(value='approve?'),)"}, "interrupted"),
        ({"error": "", "events": raised("pydantic_ai.exceptions.ApprovalRequired")}, "interrupted"),
        ({"error": "", "events": raised("mawl.PolicyDenied")}, "denied"),
        ({"error": "Command not found"}, "failed"),
    ],
)
def test_an_outcome_is_read_from_more_than_the_status(options, outcome):
    trace = Trace()
    trace.tool("lookup", **options)
    assert only_step(trace).outcome == outcome


def test_an_exception_that_an_agent_recovered_from_is_no_failure():
    trace = Trace()
    trace.agent("support", events=raised("RateLimitError"))
    assert only_step(trace).outcome == "ok"


@pytest.mark.parametrize(
    "arguments",
    [
        "__REDACTED__",
        {"key": "[REDACTED]"},
        {"key": "[Scrubbed due to 'auth']"},
        {"text": "ab[CUT: 9 more]"},
        '{"text": "ab',
        "x" * 2048,
    ],
    ids=range(6),
)
def test_content_that_is_not_whole_has_no_key(arguments):
    trace = Trace()
    trace.tool("lookup", arguments)
    assert only_step(trace).input_key is None


def test_keys_ignore_spacing_and_order():
    trace = Trace()
    for arguments in '{"a": 1, "b": 2}', '{"b":2,"a":1}', '{"b":2,"a":3}':
        trace.tool("lookup", arguments)
    first, second, third = (step.input_key for step in trace.run().steps)
    assert first == second != third


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (
            {"gen_ai.usage.cache_read.input_tokens": 60, "gen_ai.usage.reasoning.output_tokens": 5},
            (100, 20, 60, None),
        ),
        ({"gen_ai.usage.cache_read_input_tokens": 900}, (1000, 20, 900, None)),
        ({"operation.cost": 0.25}, (100, 20, None, 0.25)),
        ({"gen_ai.usage.input_tokens": "many", "gen_ai.usage.output_tokens": -1}, None),
    ],
)
def test_usage(extra, expected):
    trace = Trace()
    trace.model(extra=extra)
    usage = only_step(trace).usage
    assert (
        usage and (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cost_usd)
    ) == expected


@pytest.mark.parametrize("operation", ["Chat", " chat ", "chat.completions", "converse"])
def test_a_model_call_under_another_operation_name(operation):
    trace = Trace()
    trace.model(extra={"gen_ai.operation.name": operation})
    assert only_step(trace).usage.input_tokens == 100


def test_embeddings_and_the_creation_of_an_agent_are_no_calls():
    trace = Trace()
    trace.span("create_agent boss", {"gen_ai.operation.name": "create_agent", "gen_ai.agent.name": "boss"})
    trace.span("openai.embeddings", {"llm.request.type": "embedding", "gen_ai.request.model": "e"}, kind=3)
    oi(trace, "EMBEDDING", "embed")
    assert trace.run() is None


def test_offered_tools_come_from_the_call_or_its_agent():
    trace = Trace()
    with trace.agent("boss", extra={"gen_ai.agent.tools": '["a"]'}):
        trace.model()
        trace.model(extra={"gen_ai.tool.definitions": '[{"name": "b"}, {"function": {"name": "c"}}]'})
        oi_model(trace, "go")
    assert [step.offered for step in trace.run().steps[1:]] == [("a",), ("b", "c"), ("lookup",)]


def hand_off_openinference(trace):
    oi(trace, "TOOL", "handoff to billing")


def hand_off_openllmetry(trace):
    trace.span("boss → unknown.handoff", {"traceloop.span.kind": "handoff"})


def hand_off_langgraph(trace):
    trace.tool("escalate", {}, {"graph": "__parent__", "update": {}, "goto": "billing"}, scope="langchain")


def hand_off_adk_without_content(trace):
    dialects.adk_tool(trace, "transfer_to_agent", {}, {})


def hand_off_strands(trace):
    events = [("gen_ai.tool.message", {"content": '{"agent_name": "billing"}'})]
    trace.tool("handoff_to_agent", events=events, scope="strands")


def hand_off_in_the_models_reply(trace):
    reply = [{"role": "assistant", "parts": [{"type": "tool_call", "name": "transfer_to_billing"}]}]
    trace.model(extra={"gen_ai.output.messages": json.dumps(reply)})


def hand_off_in_the_finish_reason(trace):
    trace.model(extra={"gen_ai.response.finish_reasons": ["tool_calls"]})


@pytest.mark.parametrize(
    "hand_off",
    [
        hand_off_openinference,
        hand_off_openllmetry,
        hand_off_langgraph,
        hand_off_adk_without_content,
        hand_off_strands,
        hand_off_in_the_models_reply,
        hand_off_in_the_finish_reason,
    ],
)
def test_a_hand_off_to_a_sibling(hand_off):
    trace = Trace()
    with trace.workflow("desk"):
        with trace.agent("boss"):
            hand_off(trace)
        with trace.agent("billing"):
            trace.model(extra={"gen_ai.response.finish_reasons": ["stop"]})
        trace.agent("next in a pipeline")
    run = trace.run()
    assert edges(run) == ["boss >> billing"]
    assert all(step.delegation for step in run.steps if step.kind == "tool")


def test_openllmetry_on_both_ends_of_an_mcp_call():
    trace = Trace("opentelemetry.instrumentation.mcp.instrumentation")
    request = json.dumps({"tool_name": "lookup", "arguments": ARGUMENTS})
    call = {
        "traceloop.span.kind": "tool",
        "traceloop.entity.name": "lookup",
        "traceloop.entity.input": request,
    }
    with trace.span("lookup.tool", call), trace.span("mcp.server", {"traceloop.span.kind": "server"}):
        trace.span("lookup.tool", call)
    assert (only_step(trace).name, only_step(trace).input) == ("lookup", ARGUMENTS)


def test_langgraph_shows_a_failure_only_in_the_tool_message():
    trace = Trace("openinference.instrumentation.langchain")
    oi_tool(trace, "lookup", "7", dialects.tool_message("no such order", "error"))
    assert (only_step(trace).outcome, only_step(trace).error_message) == ("failed", "no such order")


def test_an_unnamed_langgraph_agent_takes_its_nodes_name():
    trace = Trace("openinference.instrumentation.langchain")
    with (
        oi(trace, "CHAIN", "LangGraph"),
        dialects.graph_node(trace, "research_agent", "a:1", "AGENT"),
        dialects.graph_node(trace, "research_agent", "a:1", span_name="LangGraph"),
        dialects.graph_node(trace, "model", "a:1|model:2"),
    ):
        oi_model(trace, "go")
    assert outline(trace.run()) == ["workflow LangGraph", "  agent research_agent", "    model small"]


def test_llamaindex_agents_share_one_workflow_span():
    trace = Trace()
    with oi(trace, "CHAIN", "AgentWorkflow.run"):
        dialects.llamaindex_turn(trace, "boss", "go")
        with dialects.llamaindex_tool(trace, "handoff", {"to_agent": "billing"}, "ok"):
            pass
        dialects.llamaindex_turn(trace, "billing", "go")
    assert edges(trace.run()) == ["boss >> billing"]


def test_a_code_agents_own_failures_are_calls_and_a_tools_is_not_repeated():
    trace = Trace()
    with oi(trace, "AGENT", "CodeAgent.run"):
        with oi(trace, "CHAIN", "Step 1", error="SyntaxError"):
            oi_model(trace, "go")
        with oi(trace, "CHAIN", "Step 2", error="the tool failed"):
            oi_tool(trace, "lookup", ARGUMENTS, None, error="down")
        with oi(trace, "CHAIN", "Step 3"):
            oi_model(trace, "go")
    assert outline(trace.run())[1:] == [
        "  model small",
        "  tool code step (failed, plumbing)",
        "  tool lookup (failed)",
        "  model small",
        "  tool code step (plumbing)",
    ]


def test_adk_without_content_has_no_arguments_and_its_error_result_is_a_failure():
    trace = Trace()
    dialects.adk_tool(trace, "hidden", {}, {})
    dialects.adk_tool(trace, "no_arguments", {}, {"error": "down"})
    assert [(step.input, step.outcome) for step in trace.run().steps] == [(None, "ok"), ({}, "failed")]


def test_crewai_reports_a_failure_in_a_second_span():
    trace = Trace()
    trace.tool("lookup", extra={"crewai.event_name": "tool_usage_finished"})
    trace.tool("lookup", extra={"crewai.event_name": "tool_failure_detected"}, error="down")
    assert (only_step(trace).outcome, only_step(trace).error_message) == ("failed", "down")


@pytest.mark.parametrize("description", ["Handoff to billing.", "For money matters"])
def test_autogen_hands_off_to_another_trace(description):
    trace = Trace("autogen-core")
    with trace.agent("boss", extra={"gen_ai.agent.id": "boss_1/1"}):
        trace.tool("transfer_to_billing", extra={"gen_ai.tool.description": description})
    assert edges(trace.run()) == ["boss >> billing"]


def test_a_pydantic_ai_output_function_is_a_hand_off_or_plumbing():
    trace = Trace("pydantic-ai")
    output = {"logfire.msg": "running output function: finish"}
    with trace.agent("boss"), trace.tool("route", extra=output), trace.agent("billing"):
        trace.tool("finish", extra=output)
    run = trace.run()
    assert (edges(run), run.steps[-1].plumbing) == (["boss >> billing"], True)


def test_claude_code():
    trace = Trace("com.anthropic.claude_code.tracing")
    usage = {"model": "big[1m]", "input_tokens": 2, "cache_read_tokens": 90, "cache_creation_tokens": 8}
    with trace.span("claude_code.interaction"):
        trace.span("claude_code.llm_request", usage)
        with (
            trace.span("claude_code.tool", {"tool_name": "Agent", "subagent_type": "Explore"}),
            trace.span("claude_code.tool.execution"),
        ):
            with trace.span("claude_code.tool", {"tool_name": "Edit", "file_path": "a.py"}):
                trace.span("claude_code.tool.execution", {"success": False})
            with trace.span("claude_code.tool", {"tool_name": "Bash", "full_command": "ls"}):
                trace.span("claude_code.tool.blocked_on_user", {"decision": "reject"})
    run = trace.run()
    assert outline(run) == [
        "agent claude-code",
        "  model big",
        "  tool Agent",
        "    agent Explore",
        "      tool Edit (failed)",
        "      tool Bash (denied)",
    ]
    assert (edges(run), run.steps[1].usage.input_tokens) == (["claude-code > Explore"], 100)
    assert [step.input_key for step in run.steps[-2:]] == [None, '{"command":"ls"}']


def test_haystack_2_has_one_span_for_all_of_a_turns_tool_calls():
    def result(name, error):
        call = {"result": "done", "error": error, "origin": {"tool_name": name, "arguments": ARGUMENTS}}
        return {"role": "tool", "content": [{"tool_call_result": call}]}

    trace = Trace("haystack")
    output = json.dumps({"tool_messages": [result("lookup", False), result("refund", True)]})
    with trace.span("haystack.agent.run"):
        invoker = {"haystack.component.type": "ToolInvoker", "haystack.component.output": output}
        trace.span("haystack.component.run", invoker)
    assert outline(run := trace.run()) == ["agent agent", "  tool lookup", "  tool refund (failed)"]
    assert run.steps[2].input == ARGUMENTS


def test_the_agents_sdks_hand_off_counts_though_its_status_is_error():
    trace = Trace()
    with trace.span("Agent workflow", {"gen_ai.operation.name": "invoke_agent"}):
        with trace.agent("boss"):
            handoff = {"gen_ai.operation.name": "agent_handoff", "gen_ai.handoff.to_agent": "scout"}
            trace.span("agent_handoff OpenAI Agent", handoff, error="")
        trace.agent("scout")
    assert outline(run := trace.run())[0] == "workflow Agent workflow"
    assert [(d.source, d.target, d.mode, d.via.outcome) for d in run.delegations] == [
        ("boss", "scout", "pass_control", "ok")
    ]


def test_langfuse_once_gave_langchains_tools_no_type():
    trace = Trace()
    reply = {"type": "tool", "tool_call_id": "c1", "content": "no such order", "status": "error"}
    dialects.observe(trace, "span", "lookup", input=ARGUMENTS, output=reply)
    assert outline(trace.run()) == ["tool lookup (failed)"]


def test_agntcy_marks_a_tool_under_its_own_prefix():
    trace = Trace()
    call = json.dumps({"args": [], "kwargs": ARGUMENTS})
    trace.span("lookup.tool", {"ioa_observe.span.kind": "tool", "ioa_observe.entity.input": call})
    assert (only_step(trace).name, only_step(trace).input) == ("lookup", ARGUMENTS)


@pytest.mark.parametrize(
    "reply",
    [
        {
            "choices": [
                {"message": {"tool_calls": [{"function": {"name": "lookup", "arguments": '{"id": 7}'}}]}}
            ]
        },
        {"type": "ai", "content": "", "tool_calls": [{"name": "lookup", "args": ARGUMENTS}]},
        {"role": "assistant", "content": [{"type": "tool_use", "name": "lookup", "input": ARGUMENTS}]},
        {"replies": [{"content": [{"tool_call": {"tool_name": "lookup", "arguments": ARGUMENTS}}]}]},
        {"assistant": [{"tool_name": "lookup", "tool_arguments": '{"id": 7}'}]},
    ],
)
def test_a_reply_in_any_clients_shape(reply):
    trace = Trace()
    dialects.observe(trace, "generation", "model", output=reply)
    call = {"type": "tool_call", "name": "lookup", "arguments": ARGUMENTS}
    assert only_step(trace).output == [{"role": "assistant", "parts": [call]}]
