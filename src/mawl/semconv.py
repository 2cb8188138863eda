"""Every span attribute that mawl writes, named once. `docs/spans.md` says what each one means.

The `gen_ai.*` and `mcp.*` names follow the GenAI conventions v0.1.0, which the OpenTelemetry
Python packages do not ship yet.
"""

SCOPE = "mawl"
SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"

# Operations
OPERATION = "gen_ai.operation.name"
INVOKE_AGENT = "invoke_agent"
INVOKE_WORKFLOW = "invoke_workflow"
EXECUTE_TOOL = "execute_tool"
CHAT = "chat"
GENERATE_CONTENT = "generate_content"
EMBEDDINGS = "embeddings"

# Failures. A blocked call has status ERROR and `error.type` POLICY_DENIED.
ERROR_TYPE = "error.type"
POLICY_DENIED = "policy_denied"
TOOL_ERROR = "tool_error"
EXCEPTION_EVENT = "exception"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"
# Why a call that did not fail has no result: INTERRUPTED (it waits, and is entered again) or CANCELLED.
STOPPED = "mawl.stopped"
INTERRUPTED = "interrupted"
CANCELLED = "cancelled"

# Agents. On a tool, model or MCP span, AGENT_NAME is the caller; it is absent outside any agent.
AGENT_NAME = "gen_ai.agent.name"
AGENT_DESCRIPTION = "gen_ai.agent.description"
AGENT_CAPABILITIES = "mawl.agent.capabilities"  # list, as the policy declares them
CONVERSATION_ID = "gen_ai.conversation.id"
# If the conversation is a framework's own: that framework, and a digest that tells it from all others.
CONVERSATION_SOURCE = "mawl.conversation.source"
CONVERSATION_KEY = "mawl.conversation.key"
CONVERSATION_RESUMED = "mawl.conversation.resumed"  # true if the run goes on after a pause
USER_ID = "user.id"
TENANT_ID = "mawl.tenant.id"
WORKFLOW_ID = "mawl.workflow.id"  # shared by all agent spans of one run
TASK_ID = "mawl.task.id"  # one agent run
TASK_NEEDS = "mawl.task.needs"  # list of capabilities that the task calls for
NODE_NAME = "mawl.node.name"  # on an agent span: the graph's node that it began as
NODE_AGENT = "mawl.node.agent"  # its name by the policy, where a framework may write its own over AGENT_NAME
NODE_CALLER = "mawl.node.caller"  # the node whose code made this call, unless the caller began as it
SCOPE_SPAN = "mawl.scope"  # true on the span that `mawl.scope` opens; a wrapper, not an agent

# Delegations. The tool span names its target; the delegate's agent span says where it came from.
TRANSFER_MODE = "gen_ai.transfer.mode"
TRANSFER_TARGET = "gen_ai.transfer.target.name"
RETURN_TO_CALLER = "return_to_caller"
PASS_CONTROL = "pass_control"
# On the tool span, who named the target: the "framework" or a "policy" mark, before the tool ran, or
# "late". A late one was decided as a tool call first, and as a delegation afterwards.
TARGET_NAMED_BY = "mawl.delegation.named_by"
DELEGATION_FROM = "mawl.delegation.from"
DELEGATION_FROM_TASK = "mawl.delegation.from_task"
DELEGATION_VIA = "mawl.delegation.via"  # hex id of the tool span that asked for it, if one did
DELEGATION_DEPTH = "mawl.delegation.depth"  # a root agent's delegate has depth 1
DELEGATION_MODE = "mawl.delegation.mode"
DELEGATION_CHAIN = "mawl.delegation.chain"  # list of agent names, root first, this one last
DELEGATION_REASON = "mawl.delegation.reason"  # content
TOOLS_GRANTED = "mawl.delegation.tools.granted"  # these six are lists of names or globs
TOOLS_WITHHELD = "mawl.delegation.tools.withheld"
SERVERS_GRANTED = "mawl.delegation.servers.granted"
SERVERS_WITHHELD = "mawl.delegation.servers.withheld"
CONTEXT_GRANTED = "mawl.delegation.context.granted"
CONTEXT_WITHHELD = "mawl.delegation.context.withheld"
BUDGET_LEFT = "mawl.delegation.budget"  # JSON object: what the tightest budget of each kind has left
CALLER_VERIFIED = "mawl.caller.verified"  # on a call from another process: was its chain signed?

# Tools
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"  # content
TOOL_RESULT = "gen_ai.tool.call.result"  # content
TOOL_EFFECTS = "mawl.tool.effects"  # list; absent when nobody declared any
TOOL_RISK = "mawl.tool.risk"
UNGATED = "mawl.ungated"  # `schema` or `unseen`: no hook runs it, so only deny and approve rules decided
TOOL_ISOLATED = "mawl.tool.isolated"  # true if it ran in an isolating sandbox
SANDBOX_PROVIDER = "mawl.sandbox.provider"  # bubblewrap or subprocess
EXIT_CODE = "process.exit.code"  # of a sandbox's command
TOOL_DEFINITION = "mawl.tool.definition"  # the digest that a policy's `pin` is held against

# Models
PROVIDER_NAME = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
CACHE_WRITE_1H_TOKENS = "mawl.usage.cache_write_1h.input_tokens"
AUDIO_INPUT_TOKENS = "gen_ai.usage.audio.input_tokens"
AUDIO_CACHE_READ_TOKENS = "gen_ai.usage.audio.cache_read.input_tokens"
AUDIO_OUTPUT_TOKENS = "gen_ai.usage.audio.output_tokens"
IMAGE_OUTPUT_TOKENS = "gen_ai.usage.image.output_tokens"
WEB_SEARCHES = "mawl.usage.web_searches"
FILE_SEARCHES = "mawl.usage.file_searches"
SERVICE_TIER = "mawl.usage.service_tier"
USAGE = (  # in the order of `Usage`'s fields
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    CACHE_READ_TOKENS,
    REASONING_TOKENS,
    CACHE_WRITE_TOKENS,
    CACHE_WRITE_1H_TOKENS,
    AUDIO_INPUT_TOKENS,
    AUDIO_CACHE_READ_TOKENS,
    AUDIO_OUTPUT_TOKENS,
    IMAGE_OUTPUT_TOKENS,
    WEB_SEARCHES,
    FILE_SEARCHES,
    SERVICE_TIER,
)
COST_USD = "mawl.usage.cost_usd"
USAGE_ESTIMATED = "mawl.usage.estimated"  # true if a budget was charged an estimate, for want of usage
TOOLS_REQUESTED = "mawl.tools.requested"  # list of the tools that a model's reply asks for
TOOLS_UNGATED = "mawl.tools.ungated"  # list of those that no hook was known to run
TOOLS_OFFERED = "mawl.tools.offered"  # list of the tool names that the model could choose from
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"  # read, and never written
INPUT_MESSAGES = "gen_ai.input.messages"  # content; on an agent span too, as its task
OUTPUT_MESSAGES = "gen_ai.output.messages"  # content; on an agent span too, as its answer
INSTRUCTING = ("system", "developer")  # the roles of the messages that are an agent's own instructions
MODEL_SCRIPTED = "mawl.model.scripted"  # true if a script answered, and no model
SCRIPTED_MODEL = "scripted-model"  # a reply in this model's name is marked so

# The GenAI conventions' names for the providers that frameworks and gateways know by others.
PROVIDERS = {
    **dict.fromkeys(("amazon_bedrock", "anthropic-bedrock", "bedrock", "bedrock_converse"), "aws.bedrock"),
    **dict.fromkeys(("azure", "azure_openai"), "azure.ai.openai"),
    **dict.fromkeys(("gemini", "google", "google-gla", "google_genai"), "gcp.gemini"),
    **dict.fromkeys(("google-cloud", "google-vertex", "google_vertexai", "vertex_ai"), "gcp.vertex_ai"),
    **dict.fromkeys(("grok", "xai"), "x_ai"),
    **dict.fromkeys(("ibm", "watsonx"), "ibm.watsonx.ai"),
    **dict.fromkeys(("mistral", "mistralai"), "mistral_ai"),
    **dict.fromkeys(("moonshot", "moonshotai"), "moonshot_ai"),
    "azure_ai": "azure.ai.inference",
}

# Prompts. On a model span, the first three describe the main one of those in its input.
PROMPT_NAME = "gen_ai.prompt.name"
PROMPT_VERSION = "gen_ai.prompt.version"
PROMPT_HASH = "mawl.prompt.hash"
PROMPTS = "mawl.prompts"  # list of `NAME@VERSION HASH`, when the input holds more than one

# Memory. A span is named after its operation.
SEARCH_MEMORY = "search_memory"
UPSERT_MEMORY = "upsert_memory"
MEMORY_STORE_ID = "gen_ai.memory.store.id"
MEMORY_RECORD_COUNT = "gen_ai.memory.record.count"
MEMORY_QUERY = "gen_ai.memory.query.text"  # content
MEMORY_RECORDS = "gen_ai.memory.records"  # content

# Declarative workflows, and the labs that run them
WORKFLOW_LAYOUT = "mawl.workflow.layout"
WORKFLOW_PATTERN = "mawl.workflow.pattern"
WORKFLOW_PHASE = "mawl.workflow.phase"  # the part of a layout or pattern, such as plan or review
WORKFLOW_ROUND = "mawl.workflow.round"
STEP_NAME = "mawl.step.name"
STEP_ATTEMPT = "mawl.step.attempt"  # from 1
OVERLAY_NAME = "mawl.overlay.name"  # on a call that an overlay changed

# Protocols by which a team agrees
PROTOCOL_NAME = "mawl.protocol.name"
PROTOCOL_PHASE = "mawl.protocol.phase"
PROTOCOL_ROUND = "mawl.protocol.round"
PROTOCOL_STATUS = "mawl.protocol.status"
PROTOCOL_FLOOR = "mawl.protocol.floor"  # the lowest satisfaction with the leading candidate, 0 to 1
PROTOCOL_LEAST_SATISFIED = "mawl.protocol.least_satisfied"  # an agent's name
PROTOCOL_CERTIFIED = "mawl.protocol.certified"
PROTOCOL_MEMBERS = "mawl.protocol.members"  # list of agent names
PROTOCOL_SATISFACTION = "mawl.protocol.satisfaction"  # list, one for each member
PROTOCOL_THRESHOLD = "mawl.protocol.threshold"
PROTOCOL_BUDGET = "mawl.protocol.budget"  # repair rounds
PROTOCOL_CANDIDATES = "mawl.protocol.candidates"
PROTOCOL_MISSING = "mawl.protocol.missing"
PROTOCOL_SELF_PREFERENCE = "mawl.protocol.self_preference"
PROTOCOL_COVERAGE = "mawl.protocol.coverage"
PROTOCOL_FLAGGED = "mawl.protocol.flagged"
PROTOCOL_SIMILARITY = "mawl.protocol.similarity"  # `difflib`, or an embedding model's name
PROTOCOL_OUTCOME = "mawl.protocol.outcome"  # content

# MCP
MCP_METHOD = "mcp.method.name"
MCP_PROTOCOL_VERSION = "mcp.protocol.version"
MCP_RUN = "mawl.mcp.run"  # on a request that this process serves; equal for those of one session
MCP_SESSION_ID = "mcp.session.id"
MCP_RESOURCE_URI = "mcp.resource.uri"  # content
MCP_SERVER = "mawl.mcp.server"  # the name that the policy gives it, if it has one
MCP_ADDRESS = "mawl.mcp.address"  # its command or URL, without credentials
MCP_TRUSTED = "mawl.mcp.trusted"
REQUEST_ID = "jsonrpc.request.id"
RPC_STATUS_CODE = "rpc.status_code"
NETWORK_TRANSPORT = "network.transport"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"

# Decisions. A delegation is decided once: on its tool span if the target was known by then,
# else on the delegate's agent span.
HANDED_OVER = "mawl.handed_over"  # it was interrupted to be carried out elsewhere, and stays charged
UNSAMPLED = "mawl.unsampled"  # written only because of a denial or an approval; its run is not all there
POLICY_DECISION = "mawl.policy.decision"
POLICY_ENFORCED = "mawl.policy.enforced"
POLICY_RULE = "mawl.policy.rule"  # a rule's id, or one of `mawl.decisions.Check`
POLICY_REASON = "mawl.policy.reason"
POLICY_STAGE = "mawl.policy.stage"  # "result" if the call ran and only its result was refused
POLICY_NAME = "mawl.policy.name"
POLICY_DIGEST = "mawl.policy.digest"
# Of each argument whose origin a rule went by: its name, and the tool and span of the result that it was in.
PROVENANCE_ARGUMENTS = "mawl.provenance.arguments"
PROVENANCE_TOOLS = "mawl.provenance.tools"
PROVENANCE_SPANS = "mawl.provenance.spans"
USER_INPUT = "mawl.user_input"  # what was taken for a person's own words
POLICY_DEPTH_LIMIT = "mawl.policy.depth_limit"  # on agent spans, when the policy states one
APPROVAL_OUTCOME = "mawl.approval.outcome"  # approved, refused, timeout, error, no_approver or stopped
APPROVAL_APPROVER = "mawl.approval.approver"
APPROVAL_SECONDS = "mawl.approval.seconds"  # how long the call waited for its answer

# What shows that a span was lost
CHILDREN = "mawl.children"  # how many calls directly inside this one were written before it
UNCOUNTED = "mawl.uncounted"  # true if it has a parent, and no span's CHILDREN includes it
ENCLOSING_SPAN = "mawl.enclosing_span"  # the call around it, unless it is counted and that is its parent

# What a Collector makes of a policy, on the spans of apps that do not run mawl
FLAG_DECISION = "mawl.flag.decision"  # deny, approve or undecided
FLAG_RULE = "mawl.flag.rule"
FLAG_POLICY = "mawl.flag.policy"

# What can be said of content without showing it
CAPTURE = "mawl.capture"  # "content" or "replay"; absent when capture is off
INPUT_DIGEST = "mawl.input.digest"
INPUT_SIZE = "mawl.input.size"  # bytes; on agent and model spans
INSTRUCTIONS_SIZE = "mawl.input.instructions_size"  # the part of that which is system messages
OUTPUT_DIGEST = "mawl.output.digest"
OUTPUT_SIZE = "mawl.output.size"
INPUT_RESULTS = "mawl.input.results"  # list of the task ids whose results this call was given
OUTPUT_RESULTS = "mawl.output.results"  # list of the task ids whose results are in this agent's answer
RESULT_TRACKED = "mawl.result.tracked"  # true if the two above would show this delegate's result
RESULTS_FOLLOWED = 32  # the two lists cover only this many of a run's latest results
CONTEXT_CARRIED = "mawl.context.carried"  # list of others' protected items in this call's input
CONTEXT_LEAKED = "mawl.context.leaked"  # list of those among them that the receiver is not granted
SECRETS_USED = "mawl.secrets"  # list of the secrets that a tool's arguments refer to
TAINTED = "mawl.tainted"  # true if the caller had read untrusted data
OUTPUT_UNTRUSTED = "mawl.output.untrusted"
INJECTION_SIGNALS = "mawl.injection.signals"  # list of signal names, never the text

# Monitors, as span events
MONITOR_EVENT = "mawl.monitor"
MONITOR_NAME = "mawl.monitor.name"
MONITOR_VALUE = "mawl.monitor.value"
MONITOR_THRESHOLD = "mawl.monitor.threshold"
MONITOR_STOPPED = "mawl.monitor.stopped"

# Evaluation results, as log events
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_SCORE = "gen_ai.evaluation.score.value"  # 0 to 100
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"
EVALUATION_SCORING = "mawl.evaluation.scoring"  # the version of the formulas

# Replay
REPLAY_RESULT = "mawl.replay.result"  # content: JSON, with all that a replay needs of this call
ABRIDGED = "mawl.abridged"  # the attributes, and keys of that JSON, that refer to an earlier span's
CONTINUED = "mawl.continued"  # true if a later run's spans may refer to this one
ABRIDGEABLE = INPUT_MESSAGES, OUTPUT_MESSAGES, TOOL_ARGUMENTS, TOOL_RESULT, USER_INPUT
REPLAY_OF = "mawl.replay.of"  # on a replay's spans: the id of the recorded trace, to which they also link
REPLAY_MODE = "mawl.replay.mode"
REPLAY_ACTION = "mawl.replay.action"  # what the replay did with this call: serve, run or refuse

# Fault injection
FAULT_KIND = "mawl.fault.kind"  # on a call that was made to fail, or whose result was changed
FAULT_INDEX = "mawl.fault.index"  # which of the faults it was, from 0

# A span with any of these describes a call that the gate saw.
MARKERS = frozenset({POLICY_DECISION, TASK_ID, WORKFLOW_ID, INPUT_DIGEST, SCOPE_SPAN, DELEGATION_FROM})

# Attributes that hold what was said. They are written only when capture is on.
CONTENT = frozenset(
    {
        DELEGATION_REASON,
        EVALUATION_EXPLANATION,
        EXCEPTION_MESSAGE,
        EXCEPTION_STACKTRACE,
        INPUT_MESSAGES,
        MCP_RESOURCE_URI,
        MEMORY_QUERY,
        MEMORY_RECORDS,
        OUTPUT_MESSAGES,
        PROTOCOL_OUTCOME,
        REPLAY_RESULT,
        SYSTEM_INSTRUCTIONS,
        TOOL_ARGUMENTS,
        TOOL_RESULT,
        USER_INPUT,
    }
)

# Metrics
DURATION_METRICS = {
    INVOKE_AGENT: "gen_ai.invoke_agent.duration",
    EXECUTE_TOOL: "gen_ai.execute_tool.duration",
    CHAT: "gen_ai.client.inference.duration",
}
TOKEN_METRICS = (
    "gen_ai.client.inference.usage.input_tokens",
    "gen_ai.client.inference.usage.output_tokens",
    "gen_ai.client.inference.usage.cache_read.input_tokens",
    "gen_ai.client.inference.usage.reasoning.output_tokens",
    "gen_ai.client.inference.usage.cache_write.input_tokens",
)
TOKEN_MODALITY = "gen_ai.token.modality"
DECISION_METRIC = "mawl.policy.decisions"
