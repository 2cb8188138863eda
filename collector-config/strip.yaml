# Takes the content out of every span, whoever made it, before it goes anywhere. What is left is what mawl
# keeps with capture off: kinds, names, ids, counts and outcomes. An attribute that is not listed here goes.

processors:
  filter/events:  # an event's name can be a log message
    error_mode: propagate
    trace_conditions:
      - not IsMatch(spanevent.name, "^(exception|(gen_ai|mawl)[.][a-z_.]+)$$")

  transform/strip:
    error_mode: silent
    trace_statements:
      - context: span
        statements:
          - set(span.status.message, "")
          - set(span.links, nil)  # OTTL cannot reach their attributes

          # Instrumentors put these in a span's name as well. The name keeps what stood before them.
          - >-
            set(span.name, Trim(Split(span.name, span.attributes["mcp.resource.uri"])[0]))
            where IsString(span.attributes["mcp.resource.uri"]) and span.attributes["mcp.resource.uri"] != ""
          - >-
            set(span.name, Trim(Split(span.name, span.attributes["url.full"])[0]))
            where IsString(span.attributes["url.full"]) and span.attributes["url.full"] != ""
          - >-
            set(span.name, Trim(Split(span.name, span.attributes["http.url"])[0]))
            where IsString(span.attributes["http.url"]) and span.attributes["http.url"] != ""
          - >-
            set(span.name, Trim(Split(span.name, span.attributes["db.query.text"])[0]))
            where IsString(span.attributes["db.query.text"]) and span.attributes["db.query.text"] != ""
          - >-
            set(span.name, Trim(Split(span.name, span.attributes["db.statement"])[0]))
            where IsString(span.attributes["db.statement"]) and span.attributes["db.statement"] != ""

          # Set aside what is kept by the form of its name, and a LangGraph node's place in its graph.
          - set(span.cache["kept"], span.attributes)
          - >-
            keep_matching_keys(span.cache["kept"], Concat([
            "^mawl[.]",
            "^ai[.](operationId|telemetry[.]functionId|toolCall[.](id|name)|model[.](id|provider))$$",
            "^langfuse[.]observation[.](type|level|model[.]name|usage_details|cost_details)$$",
            "^langfuse[.]observation[.]metadata[.](langgraph_(node|checkpoint_ns|step)|lc_agent_name|ls_provider)$$",
            "^mlflow[.](spanType|llm[.](model|provider|cost)|chat[.]tokenUsage)$$",
            "^haystack[.](component[.](name|type)|tool[.]name)$$",
            "^llm[.]output_messages[.][0-9]+[.]message[.]tool_calls[.][0-9]+[.]tool_call[.](id|function[.]name)$$",
            "^gen_ai[.]completion[.][0-9]+[.](finish_reason|tool_calls[.][0-9]+[.](id|name))$$",
            "^(llm[.]request[.]functions|smolagents[.]managed_agents)[.][0-9]+[.]name$$"
            ], "|"))
          - >-
            delete_matching_keys(span.cache["kept"],
            "^mawl[.](delegation[.]reason|protocol[.]outcome|replay[.](result|turn)|user_input|capture)$$")
          - set(span.cache["place"], ParseJSON(span.attributes["metadata"])) where IsString(span.attributes["metadata"])
          - >-
            keep_keys(span.cache["place"], ["langgraph_node", "langgraph_checkpoint_ns", "langgraph_step", "lc_agent_name"])
            where IsMap(span.cache["place"])
          - >-
            set(span.cache["kept"]["metadata"], String(span.cache["place"]))
            where IsMap(span.cache["place"]) and Len(span.cache["place"]) > 0

          # Claude Code's names are too plain to be kept on any other span.
          - set(span.cache["claude"], span.attributes) where HasPrefix(span.name, "claude_code.")
          - >-
            keep_keys(span.cache["claude"], [
            "cache_creation_tokens", "cache_read_tokens", "decision", "input_tokens", "model", "output_tokens",
            "span.type", "status_code", "subagent_type", "success", "tool_name", "tool_use_id"
            ]) where IsMap(span.cache["claude"])
          - merge_maps(span.cache["kept"], span.cache["claude"], "upsert") where IsMap(span.cache["claude"])

          # So are Monocle's.
          - set(span.cache["monocle"], span.attributes) where span.attributes["monocle_apptrace.version"] != nil
          - >-
            keep_keys(span.cache["monocle"], [
            "entity.1.name", "entity.1.to_agent", "entity.1.type", "entity.2.name", "monocle_apptrace.version", "span.type"
            ]) where IsMap(span.cache["monocle"])
          - merge_maps(span.cache["kept"], span.cache["monocle"], "upsert") where IsMap(span.cache["monocle"])

          # And numbers. Text under one of their names is emptied.
          - set(span.cache["numbers"], span.attributes)
          - >-
            keep_matching_keys(span.cache["numbers"], Concat([
            "^(gen_ai[.](usage|aggregated_usage|cost)|llm[.](token_count|usage|cost)|ai[.]usage)[.]|^operation[.]cost$$",
            "^gen_ai[.]request[.](max_tokens|temperature|top_p|top_k|seed|(frequency|presence)_penalty)$$"
            ], "|"))
          - replace_all_patterns(span.cache["numbers"], "value", "(?s).*[^0-9.].*", "")

          - >-
            keep_keys(span.attributes, [
            "a2a.method.name", "a2a.task.id", "a2a.task.state", "agent.name", "agent_name", "code.file.path",
            "code.filepath", "code.function", "code.function.name", "code.line.number", "code.lineno",
            "code.namespace", "crew_id", "crew_key", "crewai.agent.role", "crewai.crew.id",
            "crewai.crew.name", "crewai.event_name", "crewai.llm.call_id", "crewai.task.id",
            "crewai.tool.failure.code", "db.collection.name", "db.namespace", "db.operation.name",
            "db.system", "db.system.name", "embedding.model_name", "error.type", "event_loop.cycle_id",
            "event_loop.parent_cycle_id", "exception.escaped", "exception.type", "fastmcp.component.type",
            "fastmcp.server.name", "gcp.vertex.agent.event_id", "gcp.vertex.agent.invocation_id",
            "gcp.vertex.agent.session_id", "gen_ai.agent.call.id", "gen_ai.agent.id", "gen_ai.agent.name",
            "gen_ai.agent.tools", "gen_ai.agent.version", "gen_ai.conversation.id", "gen_ai.data_source.id",
            "gen_ai.evaluation.name", "gen_ai.evaluation.result",
            "gen_ai.evaluation.score.label", "gen_ai.evaluation.score.value", "gen_ai.event.start_time",
            "gen_ai.handoff.from_agent", "gen_ai.handoff.to_agent", "gen_ai.is_streaming",
            "gen_ai.memory.record.count", "gen_ai.memory.store.id",
            "gen_ai.operation.name", "gen_ai.output.type", "gen_ai.prompt.name", "gen_ai.prompt.version",
            "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.request.stream",
            "gen_ai.response.finish_reasons", "gen_ai.response.id", "gen_ai.response.model",
            "gen_ai.skill.name", "gen_ai.system", "gen_ai.task.id", "gen_ai.task.name",
            "gen_ai.task.parent.id", "gen_ai.task.status", "gen_ai.tool.call.id", "gen_ai.tool.name",
            "gen_ai.tool.status", "gen_ai.tool.type", "gen_ai.transfer.mode", "gen_ai.transfer.target.name",
            "gen_ai.token.modality", "gen_ai.usage.audio.cache_read.input_tokens",
            "gen_ai.usage.audio.input_tokens", "gen_ai.usage.audio.output_tokens",
            "gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.image.output_tokens",
            "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens",
            "gen_ai.usage.reasoning.output_tokens", "gen_ai.workflow.edges", "gen_ai.workflow.name",
            "gen_ai.workflow.nested", "gen_ai.workflow.nodes", "graph.node.id", "graph.node.name",
            "graph.node.parent_id", "http.method", "http.request.method", "http.response.status_code",
            "http.route", "http.status_code", "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev",
            "input.mime_type", "jsonrpc.protocol.version", "jsonrpc.request.id",
            "langgraph.command.goto_node", "langgraph.command.source_node", "llm.finish_reason",
            "llm.model_name", "llm.provider", "llm.request.type", "llm.system", "logfire.level_num",
            "logfire.span_type", "mcp.method.name", "mcp.protocol.version", "mcp.session.id",
            "messaging.destination", "messaging.destination.name", "messaging.message.type",
            "messaging.operation", "messaging.operation.type", "messaging.system", "model_name",
            "network.protocol.name", "network.protocol.version", "network.transport",
            "openinference.span.kind", "output.mime_type", "peer.service", "process.exit.code",
            "pydantic_ai.root_conversation_id", "recipient_agent_class", "recipient_agent_type",
            "reranker.model_name", "rpc.grpc.status_code", "rpc.jsonrpc.error_code", "rpc.method",
            "rpc.response.status_code", "rpc.service", "rpc.status_code", "rpc.system", "rpc.system.name",
            "sender_agent_class", "sender_agent_type", "server.address", "server.port", "session.id",
            "smolagents.tools_names", "task_id", "task_key", "thread.id", "thread.name", "tool.id",
            "tool.name", "tool_call.function.name", "tool_call.id",
            "traceloop.association.properties.langgraph_checkpoint_ns",
            "traceloop.association.properties.langgraph_node",
            "traceloop.association.properties.langgraph_step",
            "traceloop.association.properties.lc_agent_name",
            "traceloop.association.properties.lc_tool_call_id",
            "traceloop.association.properties.ls_model_name", "traceloop.association.properties.ls_provider",
            "traceloop.entity.name", "traceloop.entity.path", "traceloop.span.kind",
            "traceloop.workflow.name", "url.scheme", "url.template", "user.id", "workflow.id", "workflow.name"
            ])
          - merge_maps(span.attributes, span.cache["kept"], "upsert")
          - merge_maps(span.attributes, span.cache["numbers"], "upsert")
      - context: spanevent
        statements:
          - >-
            keep_keys(spanevent.attributes, [
            "exception.escaped", "exception.type", "gen_ai.evaluation.name", "gen_ai.evaluation.score.label",
            "gen_ai.evaluation.score.value", "gen_ai.tool.call.id", "mawl.evaluation.scoring", "mawl.monitor.name",
            "mawl.monitor.stopped", "mawl.monitor.threshold", "mawl.monitor.value"
            ])
      - context: scope
        statements:
          - set(scope.attributes, {})
      - context: resource
        statements:
          - delete_matching_keys(resource.attributes, "^process[.]command_(args|line)$$")  # a task is often an argument

service:
  pipelines:
    traces/content:
      processors: [filter/events, transform/strip]
