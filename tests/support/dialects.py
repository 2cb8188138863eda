"""One healthy run in each dialect, with that dialect's traps.

In each, `boss` gives `scout` a task, `scout` calls `lookup`, and `boss` goes on. The spans are built here,
in the shape that each instrumentor gives them.
"""

import json
from contextlib import contextmanager
from functools import partial

from support.spans import CLIENT, SERVER, Trace

TASK, ANSWER, ARGUMENTS, RESULT = "Find order 7", "Order 7 is lost", {"id": 7}, "lost in transit"
SAMPLES = {}


def sample(build):
    SAMPLES[build.__name__] = build
    return build


def oi(trace, kind, name, given=None, produced=None, extra=None, **options):
    values = {"input.value": given, "output.value": produced}
    values = {key: v if v is None or isinstance(v, str) else json.dumps(v) for key, v in values.items()}
    return trace.span(name, {"openinference.span.kind": kind, **values, **(extra or {})}, **options)


def oi_model(trace, prompt, name="ChatCompletion"):
    attributes = {
        "llm.model_name": "small",
        "llm.token_count.prompt": 100,
        "llm.token_count.completion": 20,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.text": prompt,
        "llm.tools.0.tool.json_schema": '{"type": "function", "function": {"name": "lookup"}}',
    }
    return oi(trace, "LLM", name, extra=attributes)


def oi_tool(trace, name, given, produced, **options):
    return oi(trace, "TOOL", f"{name}.run", given, produced, {"tool.name": name}, **options)


@sample
def mawl():
    trace = Trace("mawl")

    def by(agent, **more):
        return {"mawl.policy.decision": "allow", "gen_ai.agent.name": agent, **more}

    with trace.agent("boss", extra=by("boss", **{"mawl.task.id": "t1"})):
        trace.model("go", extra=by("boss"))
        with trace.tool(
            "ask", {"task": TASK}, ANSWER, extra=by("boss", **{"gen_ai.transfer.target.name": "scout"})
        ) as ask:
            origin = {
                "mawl.delegation.from": "boss",
                "mawl.delegation.from_task": "t1",
                "mawl.delegation.via": ask.id,
            }
            with trace.agent("scout", TASK, ANSWER, extra=by("scout", **origin)):
                trace.model(TASK, extra=by("scout"))
                trace.tool("lookup", ARGUMENTS, RESULT, extra=by("scout"))
        trace.model(ANSWER, extra=by("boss"))
    return trace


@sample
def genai():
    trace = Trace()
    with trace.workflow("desk"), trace.agent("boss"):
        trace.model("go")
        with trace.tool("ask", {"task": TASK}, ANSWER), trace.agent("scout"):
            trace.model(TASK)
            with trace.tool("lookup", ARGUMENTS, RESULT):
                call = {"mcp.method.name": "tools/call"}
                with trace.span("MCP send tools/call lookup", call, scope="mcp-python-sdk", kind=CLIENT):
                    trace.tool("lookup", extra=call, scope="mcp-python-sdk", kind=SERVER)
        trace.model(ANSWER)
    return trace


@sample
def genai_old():
    trace = Trace()

    def model(**content):
        usage = {"gen_ai.usage.prompt_tokens": "100", "gen_ai.usage.completion_tokens": 20.0}
        attributes = {"gen_ai.system": "openai", "gen_ai.request.model": "small", **usage}
        trace.span("completion", attributes | content.get("attributes", {}), events=content.get("events", ()))

    with trace.span("invoke_agent boss"):
        model(events=[("gen_ai.content.prompt", {"gen_ai.prompt": "go"})])
        with trace.span("invoke_agent scout", events=[("gen_ai.user.message", {"content": TASK})]):
            model(attributes={"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": TASK})
            content = {"gen_ai.tool.call.arguments": ARGUMENTS, "gen_ai.tool.call.result": RESULT}
            trace.span("lookup", {"gen_ai.tool.name": "lookup", **content})
        model(events=[("gen_ai.user.message", {"content": ANSWER})])
    return trace


@sample
def openinference_openai_agents():
    trace = Trace("openinference.instrumentation.openai_agents")
    with oi(trace, "AGENT", "Desk"), oi(trace, "AGENT", "boss", extra={"graph.node.id": "boss"}):
        oi_model(trace, "go")
        with (
            oi_tool(trace, "ask", {"input": TASK}, ANSWER),
            oi(trace, "AGENT", "Agent workflow"),
            oi(trace, "AGENT", "scout", extra={"graph.node.id": "scout"}),
            oi(trace, "CHAIN", "turn"),
        ):
            oi_model(trace, TASK)
            oi_tool(trace, "lookup", ARGUMENTS, RESULT)
        oi_model(trace, ANSWER)
    return trace


def graph_state(text, number):
    return {
        "messages": [{"type": "human", "data": {"type": "human", "content": text, "id": f"random-{number}"}}]
    }


def tool_message(content, status="success"):
    return {"type": "tool", "data": {"content": content, "tool_call_id": "c1", "status": status}}


def graph_node(trace, name, namespace, kind="CHAIN", span_name=None, given=None):
    metadata = {"langgraph_node": name, "langgraph_checkpoint_ns": namespace}
    return oi(trace, kind, span_name or name, given, extra={"metadata": json.dumps(metadata)})


@sample
def openinference_langgraph():
    """With no `lc_agent_name`, and with the node called `agent` marked as one."""
    trace = Trace("openinference.instrumentation.langchain")
    with oi(trace, "CHAIN", "boss"):
        with graph_node(trace, "agent", "agent:1", "AGENT"):
            oi_model(trace, "go")
        with (
            graph_node(trace, "tools", "tools:2"),
            oi_tool(trace, "ask", TASK, ANSWER),
            graph_node(trace, "tools", "tools:2", span_name="scout", given=graph_state(TASK, 1)),
        ):
            with graph_node(trace, "agent", "tools:2|agent:1", "AGENT"):
                oi_model(trace, TASK)
            with graph_node(trace, "tools", "tools:2|tools:2"):
                oi_tool(
                    trace,
                    "lookup",
                    ARGUMENTS,
                    tool_message([{"type": "text", "text": RESULT, "id": "random"}]),
                )
        with graph_node(trace, "agent", "agent:3", "AGENT"):
            oi_model(trace, ANSWER)
    return trace


@sample
def openinference_crewai():
    trace = Trace("openinference.instrumentation.crewai")
    with (
        oi(trace, "CHAIN", "Crew_1.kickoff", extra={"crew_key": "k"}),
        oi(
            trace,
            "AGENT",
            "boss._execute_core",
            {"agent": {}},
            extra={"graph.node.id": "boss", "task_key": "k"},
        ),
    ):
        oi_model(trace, "go")
        with oi_tool(trace, "Delegate work to coworker", {"coworker": "scout", "task": TASK}, ANSWER):
            oi_model(trace, TASK)
            oi_tool(trace, "lookup", ARGUMENTS, RESULT)
        oi_model(trace, ANSWER)
    return trace


def llamaindex_turn(trace, agent, prompt):
    event = {"ev": f"AgentSetup(input=[], current_agent_name='{agent}')"}
    with oi(trace, "CHAIN", "BaseWorkflowAgent.run_agent_step", event):
        oi(trace, "LLM", "OpenAI._prepare_chat_with_tools")
        with oi(trace, "LLM", "OpenAI.astream_chat"):
            oi_model(trace, prompt, "OpenAI.astream_chat")


@contextmanager
def llamaindex_tool(trace, name, given, produced):
    output = {"raw_input": {}, "raw_output": produced, "is_error": False}
    with oi(trace, "CHAIN", "BaseWorkflowAgent.call_tool"), oi_tool(trace, name, {"kwargs": given}, output):
        yield


@sample
def openinference_llamaindex():
    trace = Trace("openinference.instrumentation.llama_index")
    with oi(trace, "CHAIN", "FunctionAgent.run"):
        llamaindex_turn(trace, "boss", "go")
        with llamaindex_tool(trace, "ask", {"task": TASK}, ANSWER), oi(trace, "CHAIN", "FunctionAgent.run"):
            llamaindex_turn(trace, "scout", TASK)
            with llamaindex_tool(trace, "lookup", ARGUMENTS, RESULT):
                pass
        llamaindex_turn(trace, "boss", ANSWER)
    return trace


@sample
def openinference_smolagents():
    trace = Trace("openinference.instrumentation.smolagents")
    with oi(trace, "AGENT", "boss.run", {"task": "go"}, extra={"llm.token_count.prompt": 200}):
        with oi(trace, "CHAIN", "Step 1"):
            oi_model(trace, "go")
            with oi(trace, "AGENT", "scout.run", {"task": TASK}, ANSWER), oi(trace, "CHAIN", "Step 1"):
                oi_model(trace, TASK)
                oi_tool(trace, "lookup", {"args": [], "kwargs": ARGUMENTS}, RESULT)
        with oi(trace, "CHAIN", "Step 2"):
            oi_model(trace, ANSWER)
            oi_tool(trace, "final_answer", {"args": ["done"], "kwargs": {}}, None)
    return trace


@sample
def openllmetry_openai_agents():
    """The delegate is its caller's sibling, and each model call has two spans."""
    trace = Trace("opentelemetry.instrumentation.openai_agents")

    def kind(name):
        return {"traceloop.span.kind": name}

    def model(prompt):
        with trace.model(prompt, tokens=None):
            trace.model(
                prompt, scope="opentelemetry.instrumentation.openai.v1", extra={"llm.request.type": "chat"}
            )

    with trace.span("Agent Workflow", kind("workflow")) as root, trace.agent("boss", extra=kind("agent")):
        model("go")
        with (
            trace.tool("ask", {"input": TASK}, ANSWER, extra=kind("tool")),
            trace.agent("scout", extra=kind("agent")) as scout,
        ):
            model(TASK)
            trace.tool("lookup", ARGUMENTS, RESULT, extra=kind("tool"))
        model(ANSWER)
    scout.parent = root.id
    return trace


@sample
def openllmetry_langgraph():
    """Each graph has a second, childless span, and arguments come wrapped in LangChain's callback."""
    trace = Trace("opentelemetry.instrumentation.langchain")

    def graph(name, kind, task):
        trace.agent(name, extra={"gen_ai.workflow.nodes": ["model", "tools"]})
        attributes = {
            "traceloop.span.kind": kind,
            "traceloop.entity.name": name,
            "traceloop.entity.input": json.dumps({"inputs": {"messages": [["user", task]]}}),
            "traceloop.association.properties.lc_agent_name": name,
        }
        return trace.span(f"execute_task {name}", attributes)

    def tool(name, given, produced):
        call = {"input_str": repr(given), "inputs": given, "metadata": {"step": trace.now}}
        output = {"output": {"lc": 1, "kwargs": {"content": produced, "tool_call_id": str(trace.now)}}}
        return trace.tool(name, call, output, extra={"traceloop.span.kind": "tool"})

    with graph("boss", "workflow", "go"):
        trace.model("go")
        with tool("ask", {"input": TASK}, ANSWER), graph("scout", "task", TASK):
            trace.model(TASK)
            tool("lookup", ARGUMENTS, RESULT)
        trace.model(ANSWER)
    return trace


def adk_tool(trace, name, given, produced):
    content = {
        "gcp.vertex.agent.tool_call_args": json.dumps(given),
        "gcp.vertex.agent.tool_response": json.dumps(produced),
    }
    return trace.tool(name, extra=content)


@sample
def adk():
    """Its first schema: two spans for a model call, which stay open while the tools run."""
    trace = Trace("gcp.vertex.agent")

    @contextmanager
    def model(prompt):
        request = json.dumps({"contents": [{"role": "user", "parts": [{"text": prompt}]}]})
        usage = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
        with trace.span("call_llm", {"gcp.vertex.agent.llm_request": request, **usage}), trace.model():
            yield

    with trace.span("invocation"), trace.agent("boss"):
        with (
            model("go"),
            adk_tool(trace, "scout", {"request": TASK}, {"result": ANSWER}),
            trace.agent("scout"),
            model(TASK),
        ):
            adk_tool(trace, "lookup", ARGUMENTS, {"result": RESULT})
            adk_tool(trace, "(merged tools)", {}, {})
        with model(ANSWER):
            pass
    return trace


@sample
def strands():
    trace = Trace("strands.telemetry.tracer")

    def said(role, given, produced=None):
        choice = [("gen_ai.choice", {"message": json.dumps([{"text": produced}])})] if produced else []
        return [(f"gen_ai.{role}.message", {"content": json.dumps(given)}), *choice]

    with trace.agent("boss", extra={"gen_ai.usage.input_tokens": 200}):
        with trace.span("execute_event_loop_cycle", {"gen_ai.operation.name": "execute_event_loop_cycle"}):
            trace.model(events=said("user", [{"text": "go"}]))
            with trace.tool("scout", events=said("tool", {"input": TASK}, ANSWER)), trace.agent("scout"):
                trace.model(events=said("user", [{"text": TASK}]))
                trace.tool("lookup", events=said("tool", ARGUMENTS, RESULT))
        trace.model(events=said("tool", [{"text": ANSWER}]))
    return trace


@sample
def agent_framework():
    trace = Trace("agent_framework")
    with trace.span("workflow.run"), trace.agent("boss", extra={"gen_ai.usage.input_tokens": 200}):
        trace.model("go")
        with trace.tool("scout", {"task": TASK}, ANSWER), trace.agent("scout"):
            trace.model(TASK)
            trace.tool("lookup", ARGUMENTS, RESULT)
        trace.model(ANSWER)
    return trace


@sample
def crewai():
    trace = Trace("crewai")

    def event(**more):
        return {"crewai.event_name": "completed", **more}

    with trace.agent("75e12d", extra=event(**{"crewai.agent.role": "boss"})):
        trace.model("go", extra=event())
        with (
            trace.tool(
                "delegate_work_to_coworker", {"coworker": "Scout", "task": TASK}, ANSWER, extra=event()
            ),
            trace.agent("29834b", extra=event(**{"crewai.agent.role": "scout"})),
        ):
            trace.model(TASK, extra=event())
            trace.tool("lookup", ARGUMENTS, RESULT, extra=event())
        trace.model(ANSWER, extra=event())
    return trace


@sample
def pydantic_ai():
    """Instrumentation version 2, from before it followed the conventions for agents and tools."""
    trace = Trace("pydantic-ai")

    def agent(name, task, answer):
        history = [{"role": "user", "parts": [{"content": task}]}, {"role": "assistant", "parts": []}]
        attributes = {
            "agent_name": name,
            "pydantic_ai.all_messages": json.dumps(history),
            "final_result": answer,
        }
        return trace.span("agent run", attributes)

    def tool(name, given, produced):
        attributes = {
            "gen_ai.tool.name": name,
            "tool_arguments": json.dumps(given),
            "tool_response": produced,
        }
        return trace.span("running tool", attributes)

    with agent("boss", "go", "done"):
        trace.model("go")
        with trace.span("running tools"), tool("ask", {"task": TASK}, ANSWER), agent("scout", TASK, ANSWER):
            trace.model(TASK)
            tool("lookup", ARGUMENTS, RESULT)
        trace.model(ANSWER)
    return trace


@sample
def vercel():
    trace = Trace("ai")

    def span(operation, attributes):
        return trace.span(operation, {"ai.operationId": operation, **attributes})

    def loop(name, task):
        attributes = {"ai.telemetry.functionId": name, "ai.prompt": json.dumps({"prompt": task})}
        return span("ai.generateText", {**attributes, "ai.usage.promptTokens": 200})

    def model(prompt):
        usage = {"ai.usage.promptTokens": 100, "ai.usage.completionTokens": 20}
        messages = json.dumps([{"role": "user", "content": prompt}])
        span("ai.generateText.doGenerate", {"ai.model.id": "small", "ai.prompt.messages": messages, **usage})

    def tool(name, given, produced):
        content = {"ai.toolCall.args": json.dumps(given), "ai.toolCall.result": json.dumps(produced)}
        return span("ai.toolCall", {"ai.toolCall.name": name, **content})

    with loop("boss", "go"):
        model("go")
        with tool("ask", {"task": TASK}, ANSWER), loop("scout", TASK):
            model(TASK)
            tool("lookup", ARGUMENTS, RESULT)
        model(ANSWER)
    return trace


def team(agent, model, tool):
    """The run, from a function for each kind of span. Those for agents and tools are context managers."""
    with agent("boss", "go"):
        model("go")
        with tool("ask", {"task": TASK}, ANSWER), agent("scout", TASK):
            model(TASK)
            with tool("lookup", ARGUMENTS, RESULT):
                pass
        model(ANSWER)


def said(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


def as_json(prefix, **values):
    return {prefix + key: json.dumps(value) for key, value in values.items()}


def observe(trace, kind, name, **values):
    fields = as_json("langfuse.observation.", **values)
    return trace.span(name, {"langfuse.observation.type": kind, **fields})


def generation(trace, prompt):
    usage = {"input": 70, "input_cache_read": 30, "output": 20, "total": 120}
    observe(
        trace, "generation", "ChatOpenAI", input=said(prompt), usage_details=usage, **{"model.name": "small"}
    )


@sample
def langfuse():
    trace = Trace("langfuse-sdk")
    team(
        lambda name, task: observe(trace, "agent", name, input={"args": [task], "kwargs": {}}, output=ANSWER),
        lambda prompt: generation(trace, prompt),
        lambda name, given, result: observe(
            trace, "tool", name, input={"args": [], "kwargs": given}, output=result
        ),
    )
    return trace


def executor_turn(chain, marked_agent, model):
    with chain("RunnableSequence"):
        marked_agent("RunnableAssign<agent_scratchpad>")
        model()
        marked_agent("ToolsAgentOutputParser")


@sample
def langfuse_agent_executor():
    trace = Trace("langfuse-sdk")
    chain, marked = (partial(observe, trace, kind) for kind in ("chain", "agent"))
    team(
        lambda name, task: chain(name, input={"input": task}, output={"output": ANSWER}),
        lambda prompt: executor_turn(chain, marked, lambda: generation(trace, prompt)),
        lambda name, given, result: observe(trace, "tool", name, input=given, output=result),
    )
    return trace


@sample
def openinference_agent_executor():
    trace = Trace("openinference.instrumentation.langchain")
    chain, marked = (partial(oi, trace, kind) for kind in ("CHAIN", "AGENT"))
    team(
        chain,
        lambda prompt: executor_turn(chain, marked, lambda: oi_model(trace, prompt)),
        partial(oi_tool, trace),
    )
    return trace


@sample
def beeai():
    trace = Trace("openinference.instrumentation.beeai")

    @contextmanager
    def agent(name, task):
        with oi(trace, "AGENT", name, {"input": task}, ANSWER, {"agent.name": name}):
            yield
            oi(trace, "AGENT", "final_answer", extra={"metadata.path": "agent.requirement.final_answer"})
            oi_tool(trace, "final_answer", {"response": ANSWER}, "sent")

    team(
        agent,
        partial(oi_model, trace),
        lambda name, given, result: oi_tool(trace, name, {"input": given, "options": None}, result),
    )
    return trace


@sample
def mlflow():
    trace = Trace("mlflow.tracing.provider")

    def span(kind, name, given=None, produced=None, **more):
        return trace.span(
            name, as_json("mlflow.", spanType=kind, spanInputs=given, spanOutputs=produced, **more)
        )

    def model(prompt):
        more = {"llm.model": "small", "chat.tokenUsage": {"input_tokens": 100, "output_tokens": 20}}
        with span("CHAT_MODEL", "Generation", said(prompt), **more):
            span("CHAT_MODEL", "AsyncCompletions", said(prompt), **more)

    with span("AGENT", "AgentRunner.run"):
        team(partial(span, "AGENT"), model, partial(span, "TOOL"))
    return trace


def _haystack_reply():
    return {
        "replies": [{"meta": {"model": "small", "usage": {"prompt_tokens": 100, "completion_tokens": 20}}}]
    }


@sample
def haystack():
    trace = Trace("haystack")

    @contextmanager
    def agent(name, task):
        with (
            trace.span("haystack.pipeline.run"),
            trace.span("haystack.component.run", {"haystack.component.name": name}),
            trace.span("haystack.agent.run", as_json("haystack.agent.", input=said(task))),
        ):
            yield

    def step(kind, given, produced, **more):
        return trace.span(
            name := f"haystack.agent.step.{kind}", as_json(f"{name}.", input=given, output=produced) | more
        )

    team(
        agent,
        lambda prompt: step("llm", said(prompt), _haystack_reply()),
        lambda name, given, result: step("tool", given, result, **{"haystack.tool.name": name}),
    )
    return trace


@sample
def monocle():
    trace = Trace("")

    def span(kind, given=None, produced=None, name="call", events=(), **entities):
        attributes = {f"entity.{key[1:]}.name": value for key, value in entities.items()}
        content = [("data.input", {"input": given}), ("data.output", {"response": produced}), *events]
        return trace.span(
            name, {"monocle_apptrace.version": "0.7", "span.type": kind, **attributes}, events=content
        )

    def model(prompt):
        usage = "metadata", {"prompt_tokens": 100, "completion_tokens": 20}
        with span("inference", [json.dumps({"user": prompt})], events=[usage], e2="small"):
            span("inference.modelapi")

    def turn(name, task):  # of the OpenAI Agents SDK
        return span("agentic.invocation", task, name="agents.run.run_single_turn", e1=name)

    with span("agentic.turn"):
        with turn("boss", "go"):
            model("go")
            with span("agentic.tool.invocation", e1="ask"), turn("scout", TASK):
                model(TASK)
                span("agentic.tool.invocation", json.dumps(ARGUMENTS), RESULT, e1="lookup")
        with turn("boss", "go"):
            model(ANSWER)
    return trace
