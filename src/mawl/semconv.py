"""Every span attribute that mawl writes, named and described once.

mawl's spans follow OpenTelemetry's GenAI conventions v0.1.0 and its MCP conventions, with content as JSON
strings. Their scope is `mawl`. One real call is one span; where a framework makes its own, mawl adds these
attributes to that. Those marked as content are written only when capture is on: see `docs/content.md`.
"""

# The OpenTelemetry Python packages do not ship these `gen_ai.*` and `mcp.*` names yet.
# `make references` writes docs/spans.md from the docstrings, under the headings that start with `==`.
SCOPE = "mawl"
SCHEMA_URL = "https://opentelemetry.io/schemas/semconv-genai-dev/0.1.0-dev"

# == Operations
OPERATION = "gen_ai.operation.name"
INVOKE_AGENT = "invoke_agent"
"""An agent run. The span is `invoke_agent NAME`."""
INVOKE_WORKFLOW = "invoke_workflow"
"""Control flow that holds agents together. The span is `invoke_workflow NAME`."""
EXECUTE_TOOL = "execute_tool"
"""A tool call, or a delegation made through a tool. The span is `execute_tool NAME`."""
CHAT = "chat"
"""A model call. The span is `chat MODEL`."""
GENERATE_CONTENT = "generate_content"
"""A model call through Google's API. The span is `generate_content MODEL`."""
EMBEDDINGS = "embeddings"
"""A request for embeddings, which is a model call too. The span is `embeddings MODEL`."""

# == Failures
# A blocked call has status ERROR and `error.type=policy_denied`, as does a call that such a refusal ended.
ERROR_TYPE = "error.type"
POLICY_DENIED = "policy_denied"
TOOL_ERROR = "tool_error"
EXCEPTION_EVENT = "exception"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"
STOPPED = "mawl.stopped"
"""Why a call has no result: `interrupted` (it will be entered again) or `cancelled`. Neither is an error."""
INTERRUPTED = "interrupted"
CANCELLED = "cancelled"

# == Agents
AGENT_NAME = "gen_ai.agent.name"
"""The agent. On a tool, model or MCP span it is the caller, and it is absent outside any agent."""
AGENT_DESCRIPTION = "gen_ai.agent.description"
AGENT_CAPABILITIES = "mawl.agent.capabilities"
"""What the policy says the agent is good for."""
CONVERSATION_ID = "gen_ai.conversation.id"
"""From `mawl.scope`, or a framework's own thread or session."""
CONVERSATION_SOURCE = "mawl.conversation.source"
"""The framework, if the conversation is a framework's own."""
CONVERSATION_KEY = "mawl.conversation.key"
"""A digest that tells such a conversation from others with its id."""
CONVERSATION_RESUMED = "mawl.conversation.resumed"
"""True if the run goes on after a pause."""
USER_ID = "user.id"
"""From `mawl.scope`."""
TENANT_ID = "mawl.tenant.id"
"""From `mawl.scope`."""
WORKFLOW_ID = "mawl.workflow.id"
"""The run. All of its agent spans share it."""
TASK_ID = "mawl.task.id"
"""This agent run."""
TASK_NEEDS = "mawl.task.needs"
"""The capabilities that the task calls for."""
NODE_NAME = "mawl.node.name"
"""The graph's node that this agent run or subgraph began as."""
NODE_AGENT = "mawl.node.agent"
"""The agent that a policy's `nodes` made of it, if the framework has another name for it."""
NODE_CALLER = "mawl.node.caller"
"""The node whose code made this call, unless its caller began as that node. Preview applies `nodes` by it."""
SCOPE_SPAN = "mawl.scope"
"""True on the span of this name that a `mawl.scope` block opens. It is a wrapper, and no agent."""

# == Delegations
# The tool's span names the delegate, and the delegate's span says where it came from.
TRANSFER_MODE = "gen_ai.transfer.mode"
"""On the tool's span: `return_to_caller` or `pass_control`."""
TRANSFER_TARGET = "gen_ai.transfer.target.name"
"""On the tool's span: the delegate."""
RETURN_TO_CALLER = "return_to_caller"
PASS_CONTROL = "pass_control"
TARGET_NAMED_BY = "mawl.delegation.named_by"
"""On the tool's span, who named the delegate: the `framework` or a `policy` mark, before the tool ran, or
`late`. A late one was decided as a tool call first, and as a delegation afterwards."""
DELEGATION_FROM = "mawl.delegation.from"
"""The delegating agent."""
DELEGATION_FROM_TASK = "mawl.delegation.from_task"
"""That agent's task."""
DELEGATION_VIA = "mawl.delegation.via"
"""The id of the tool's span that asked for it, if one did."""
DELEGATION_DEPTH = "mawl.delegation.depth"
"""A root agent's delegate has depth 1."""
DELEGATION_MODE = "mawl.delegation.mode"
"""`return_to_caller` or `pass_control`."""
DELEGATION_CHAIN = "mawl.delegation.chain"
"""The agents from the root to this one. An enforcing policy refuses a chain deeper than 200; otherwise the
list then leaves out those in between."""
DELEGATION_REASON = "mawl.delegation.reason"
"""A `reason` argument, or else what the delegator's model said with the call."""
TOOLS_GRANTED = "mawl.delegation.tools.granted"
"""What the delegate's `tools` leave it under the ceilings, as names or globs."""
TOOLS_WITHHELD = "mawl.delegation.tools.withheld"
"""What that list or its delegator's has besides."""
SERVERS_GRANTED = "mawl.delegation.servers.granted"
"""The policy's MCP servers that it may use."""
SERVERS_WITHHELD = "mawl.delegation.servers.withheld"
"""Those that it may not."""
CONTEXT_GRANTED = "mawl.delegation.context.granted"
"""The names of the context items that it may see, among the run's latest 100."""
CONTEXT_WITHHELD = "mawl.delegation.context.withheld"
"""Those that it may not."""
BUDGET_LEFT = "mawl.delegation.budget"
"""JSON: what the tightest budget of each kind has left."""
CALLER_VERIFIED = "mawl.caller.verified"
"""On a call from another process: whether its chain was signed."""

# == Tools
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"  # content
TOOL_RESULT = "gen_ai.tool.call.result"  # content
TOOL_EFFECTS = "mawl.tool.effects"
"""As declared. Absent if nobody declared any."""
TOOL_RISK = "mawl.tool.risk"
"""As declared."""
UNGATED = "mawl.ungated"
"""No hook runs this call, so only `deny` and `approve` rules decided it: `schema` if it was decided at the
reply, `unseen` if the provider would have run it. See `docs/policy.md#what-no-hook-runs`."""
TOOL_ISOLATED = "mawl.tool.isolated"
"""True if it ran in an isolating sandbox."""
SANDBOX_PROVIDER = "mawl.sandbox.provider"
"""`bubblewrap` or `subprocess`."""
EXIT_CODE = "process.exit.code"
"""Of a command in the sandbox."""
TOOL_DEFINITION = "mawl.tool.definition"
"""The digest of an MCP tool's definition, which a policy's `pin` is held against."""

# == Models
# `docs/usage.md` says how tokens are priced.
PROVIDER_NAME = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_STREAM = "gen_ai.request.stream"
RESPONSE_MODEL = "gen_ai.response.model"
RESPONSE_ID = "gen_ai.response.id"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
"""The whole input, however the provider splits it."""
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
"""The whole output, thinking included."""
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
"""The part of the input that was read from a cache. Anthropic and Bedrock report it apart from the input."""
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
"""The part of the output that was thinking, even where it shows only in `total_tokens`, as on Gemini's and
xAI's OpenAI-compatible APIs."""
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
"""The part of the input that was written to a cache."""
CACHE_WRITE_1H_TOKENS = "mawl.usage.cache_write_1h.input_tokens"
"""The part of that which is kept for an hour, at a higher rate."""
AUDIO_INPUT_TOKENS = "gen_ai.usage.audio.input_tokens"
AUDIO_CACHE_READ_TOKENS = "gen_ai.usage.audio.cache_read.input_tokens"
AUDIO_OUTPUT_TOKENS = "gen_ai.usage.audio.output_tokens"
IMAGE_OUTPUT_TOKENS = "gen_ai.usage.image.output_tokens"
WEB_SEARCHES = "mawl.usage.web_searches"
"""Web searches that the provider ran, for a fee each."""
FILE_SEARCHES = "mawl.usage.file_searches"
"""The same, of files."""
SERVICE_TIER = "mawl.usage.service_tier"
"""Such as `priority`, `flex` or `fast`."""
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
"""The call's cost, when the policy needs it and the price is known."""
USAGE_ESTIMATED = "mawl.usage.estimated"
"""True if the call reported no usage, so that budgets were charged an estimate."""
TOOLS_REQUESTED = "mawl.tools.requested"
"""The tools that the reply asks for."""
TOOLS_UNGATED = "mawl.tools.ungated"
"""Those of them that are only schemas."""
TOOLS_OFFERED = "mawl.tools.offered"
"""The tools that the model could choose from, without those that only carry the answer. On an agent's span,
they hold for its model calls that list none."""
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
"""Read from other instrumentors' spans, and never written."""
INPUT_MESSAGES = "gen_ai.input.messages"
"""The model's input, and on an agent's span its task."""
OUTPUT_MESSAGES = "gen_ai.output.messages"
"""The model's reply, and on an agent's span its answer."""
INSTRUCTING = ("system", "developer")  # the roles of the messages that are an agent's own instructions
MODEL_SCRIPTED = "mawl.model.scripted"
"""True if a script answered, and no model. The gate sets it on any reply from `scripted-model`."""
SCRIPTED_MODEL = "scripted-model"  # a reply in this model's name is marked so

# == Prompts
# These are on a model call whose input holds one of the prompts of `docs/prompts.md`.
PROMPT_NAME = "gen_ai.prompt.name"
"""The main prompt in the input."""
PROMPT_VERSION = "gen_ai.prompt.version"
"""Its version."""
PROMPT_HASH = "mawl.prompt.hash"
"""Its hash."""
PROMPTS = "mawl.prompts"
"""When the input holds several prompts: each, as `NAME@VERSION HASH`."""

# == Memory
SEARCH_MEMORY = "search_memory"
"""The span of a search, or of putting the blocks into an agent's conversation."""
UPSERT_MEMORY = "upsert_memory"
"""The span of loading the records."""
MEMORY_STORE_ID = "gen_ai.memory.store.id"
"""`vector` or `blocks`."""
MEMORY_RECORD_COUNT = "gen_ai.memory.record.count"
"""How many records were written or returned."""
MEMORY_QUERY = "gen_ai.memory.query.text"
"""What was searched for."""
MEMORY_RECORDS = "gen_ai.memory.records"
"""The records."""

# == Workflows and labs
WORKFLOW_LAYOUT = "mawl.workflow.layout"
"""The workflow's layout."""
WORKFLOW_PATTERN = "mawl.workflow.pattern"
"""The reasoning pattern."""
WORKFLOW_PHASE = "mawl.workflow.phase"
"""The part of a layout or pattern, such as `plan` or `review`."""
WORKFLOW_ROUND = "mawl.workflow.round"
"""Its round."""
STEP_NAME = "mawl.step.name"
"""The step that an agent runs for."""
STEP_ATTEMPT = "mawl.step.attempt"
"""Which attempt at that step, from 1."""
OVERLAY_NAME = "mawl.overlay.name"
"""On a call that a lab's overlay changed."""

# == Protocols
# These say how far a team has come to agree: see `docs/protocols.md`.
PROTOCOL_NAME = "mawl.protocol.name"
"""The protocol."""
PROTOCOL_PHASE = "mawl.protocol.phase"
"""Its phase."""
PROTOCOL_ROUND = "mawl.protocol.round"
"""Its round."""
PROTOCOL_STATUS = "mawl.protocol.status"
"""How it ended."""
PROTOCOL_FLOOR = "mawl.protocol.floor"
"""The lowest satisfaction with the leading candidate, from 0 to 1."""
PROTOCOL_LEAST_SATISFIED = "mawl.protocol.least_satisfied"
"""Whose that is."""
PROTOCOL_CERTIFIED = "mawl.protocol.certified"
"""Whether every member rated the decision at or above the threshold."""
PROTOCOL_MEMBERS = "mawl.protocol.members"
"""The agents that take part."""
PROTOCOL_SATISFACTION = "mawl.protocol.satisfaction"
"""Each one's satisfaction with the leading candidate."""
PROTOCOL_THRESHOLD = "mawl.protocol.threshold"
"""The floor that certifies."""
PROTOCOL_BUDGET = "mawl.protocol.budget"
"""The repair rounds that are allowed."""
PROTOCOL_CANDIDATES = "mawl.protocol.candidates"
"""How many candidates there are."""
PROTOCOL_MISSING = "mawl.protocol.missing"
"""How many answers were missing after a retry."""
PROTOCOL_SELF_PREFERENCE = "mawl.protocol.self_preference"
"""The mean of each member's score for its own first candidate, less its scores for the others'."""
PROTOCOL_COVERAGE = "mawl.protocol.coverage"
"""The share of ACCORD's statements that more than one member supports."""
PROTOCOL_FLAGGED = "mawl.protocol.flagged"
"""How many items ACCORD flagged."""
PROTOCOL_SIMILARITY = "mawl.protocol.similarity"
"""What ACCORD compared statements with: `difflib`, or an embedding model's name."""
PROTOCOL_OUTCOME = "mawl.protocol.outcome"
"""CONCORD's decision or ACCORD's contract, as JSON."""

# == MCP
# A request is a span `tools/call NAME`, `resources/read` or `prompts/get NAME`, on the client or the server.
# A framework's MCP tool keeps its `execute_tool` span.
MCP_METHOD = "mcp.method.name"
MCP_PROTOCOL_VERSION = "mcp.protocol.version"
MCP_RUN = "mawl.mcp.run"
"""On a request that this process serves or proxies: equal for those of one session, which are one run."""
MCP_SESSION_ID = "mcp.session.id"
MCP_RESOURCE_URI = "mcp.resource.uri"  # content
MCP_SERVER = "mawl.mcp.server"
"""The policy's name for the server, if it has one."""
MCP_ADDRESS = "mawl.mcp.address"
"""Its command or URL, without credentials."""
MCP_TRUSTED = "mawl.mcp.trusted"
"""Whether the policy trusts it."""
REQUEST_ID = "jsonrpc.request.id"
RPC_STATUS_CODE = "rpc.status_code"
NETWORK_TRANSPORT = "network.transport"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"

# == Decisions
# A delegation is decided once: on its tool's span if the delegate was known by then, and otherwise on the
# delegate's span.
HANDED_OVER = "mawl.handed_over"
"""The call was interrupted so that the app can carry it out elsewhere. It stays charged."""
UNSAMPLED = "mawl.unsampled"
"""The sampler dropped the trace, and this span was written only for a denial or an approval."""
POLICY_DECISION = "mawl.policy.decision"
"""`allow`, `deny` or `approve`."""
POLICY_ENFORCED = "mawl.policy.enforced"
"""False in audit mode, and with no policy."""
POLICY_RULE = "mawl.policy.rule"
"""A rule's id, or a built-in check: see `docs/formats/policy.md#built-in-checks`."""
POLICY_REASON = "mawl.policy.reason"
"""What the model is told. It never holds an argument's value."""
POLICY_STAGE = "mawl.policy.stage"
"""`result` if the call ran, and only its result was refused."""
POLICY_NAME = "mawl.policy.name"
"""The policy's `name`."""
POLICY_DIGEST = "mawl.policy.digest"
"""A digest of the policy."""
PROVENANCE_ARGUMENTS = "mawl.provenance.arguments"
"""The names of up to three arguments whose origin a rule went by."""
PROVENANCE_TOOLS = "mawl.provenance.tools"
"""For each of those, the tool whose result had its value, or empty."""
PROVENANCE_SPANS = "mawl.provenance.spans"
"""For each of those, the span of that result, or empty."""
USER_INPUT = "mawl.user_input"
"""The part of a run's input that was taken for a person's own words."""
POLICY_DEPTH_LIMIT = "mawl.policy.depth_limit"
"""On agent spans, if the policy states one."""
APPROVAL_OUTCOME = "mawl.approval.outcome"
"""`approved`, `refused`, `timeout`, `error`, `no_approver`, or `stopped` if `mawl stop` refused it."""
APPROVAL_APPROVER = "mawl.approval.approver"
"""Who answered."""
APPROVAL_SECONDS = "mawl.approval.seconds"
"""How long the call waited for its answer."""

# == Lost spans
# Each call counts the calls directly inside it, so a trace shows when an exporter or a backend has dropped
# one. A run is `incomplete` if a span has fewer children than it counted, or lacks a parent that is not
# simply the service that called it. So an MCP or A2A server's spans are whole by themselves, while a pool's
# or a Temporal activity's need those of their agent.
#
# The loss of a whole trace does not show. Nor does that of an uncounted span with nothing inside it, of an
# MCP handshake or listing, of a childless span of another library, or of a call that a Temporal workflow
# ended before it was last replayed. A processor of yours that drops some of mawl's spans makes their runs
# incomplete; sample them instead.
CHILDREN = "mawl.children"
"""How many calls directly inside this one had ended, and were sampled, when it ended. Absent for none, except
on an agent."""
UNCOUNTED = "mawl.uncounted"
"""This span has a parent and is in no such count: it is the first in its process, it outlived the call around
it, or it goes to another provider."""
ENCLOSING_SPAN = "mawl.enclosing_span"
"""The span id of the call around this one, if another span stands between them or this one is uncounted. It
keeps the tree whole when that other span is filtered out or goes elsewhere."""

# == Flags
# A Collector that runs an exported policy puts these on the spans of apps that do not run mawl.
FLAG_DECISION = "mawl.flag.decision"
"""`deny`, `approve` or `undecided`."""
FLAG_RULE = "mawl.flag.rule"
"""The rule that matched."""
FLAG_POLICY = "mawl.flag.policy"
"""The policy."""

# == About content, without it
CAPTURE = "mawl.capture"
"""`content` or `replay`. Absent when capture is off."""
INPUT_DIGEST = "mawl.input.digest"
"""A keyed digest of the input."""
INPUT_SIZE = "mawl.input.size"
"""The input's bytes as JSON, on agent and model spans."""
INSTRUCTIONS_SIZE = "mawl.input.instructions_size"
"""On the model calls of an agent that was handed control: the bytes of its own system messages, which the
hand-off did not pass."""
OUTPUT_DIGEST = "mawl.output.digest"
"""A keyed digest of the result."""
OUTPUT_SIZE = "mawl.output.size"
"""The result's bytes as JSON."""
INPUT_RESULTS = "mawl.input.results"
"""The tasks, among the run's latest 32, whose results are in this call's input."""
OUTPUT_RESULTS = "mawl.output.results"
"""The same, of this agent's answer."""
RESULT_TRACKED = "mawl.result.tracked"
"""On a delegate: whether its absence from those two lists would prove its result unused."""
RESULTS_FOLLOWED = 32  # the two lists cover only this many of a run's latest results
CONTEXT_CARRIED = "mawl.context.carried"
"""Others' protected items that are in the input."""
CONTEXT_LEAKED = "mawl.context.leaked"
"""Those of them that the receiver is not granted."""
SECRETS_USED = "mawl.secrets"
"""The names of the secrets that a tool's arguments refer to."""
TAINTED = "mawl.tainted"
"""True if the caller had read untrusted data."""
OUTPUT_UNTRUSTED = "mawl.output.untrusted"
"""True if this result is such data."""
INJECTION_SIGNALS = "mawl.injection.signals"
"""The names of the signals in an untrusted result, and never its text."""

# == Monitors
# A monitor's alarm is an event on a span.
MONITOR_EVENT = "mawl.monitor"
"""The event's name."""
MONITOR_NAME = "mawl.monitor.name"
"""Which monitor."""
MONITOR_VALUE = "mawl.monitor.value"
"""Its measure."""
MONITOR_THRESHOLD = "mawl.monitor.threshold"
"""The threshold that the measure passed."""
MONITOR_STOPPED = "mawl.monitor.stopped"
"""Whether it stopped the run."""

# == Evaluation
# A score is a log event.
EVALUATION_EVENT = "gen_ai.evaluation.result"
"""The event's name."""
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_SCORE = "gen_ai.evaluation.score.value"
"""From 0 to 100."""
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"
EVALUATION_SCORING = "mawl.evaluation.scoring"
"""The version of the formulas."""

# == Replay
REPLAY_RESULT = "mawl.replay.result"
"""At the `replay` level: all that a replay needs of this call, as JSON."""
REPLAY_TURN = "mawl.replay.turn"
"""At the `replay` level: the scope's values and what the app passed with a turn, such as `deps`, as JSON."""
ABRIDGED = "mawl.abridged"
"""The attributes, and keys of that JSON, that refer to an earlier span's, with spaces between them."""
CONTINUED = "mawl.continued"
"""True if a later run's spans may refer to this one."""
ABRIDGEABLE = INPUT_MESSAGES, OUTPUT_MESSAGES, TOOL_ARGUMENTS, TOOL_RESULT, USER_INPUT, REPLAY_TURN
REPLAY_OF = "mawl.replay.of"
"""On a replay's spans: the id of the recorded trace, to which they also link."""
REPLAY_MODE = "mawl.replay.mode"
"""The replay's mode."""
REPLAY_ACTION = "mawl.replay.action"
"""What the replay did with this call: `serve`, `run` or `refuse`."""

# == Injected faults
FAULT_KIND = "mawl.fault.kind"
"""On a call that a test made to fail, or whose result it changed: the kind of fault."""
FAULT_INDEX = "mawl.fault.index"
"""Its place in the list of faults, from 0."""

# == Metrics
# These are recorded if the app has a MeterProvider.
DURATION_METRICS = {
    INVOKE_AGENT: "gen_ai.invoke_agent.duration",
    EXECUTE_TOOL: "gen_ai.execute_tool.duration",
    CHAT: "gen_ai.client.inference.duration",
}
"""Histograms of how long agent runs, tool calls and model calls take."""
TOKEN_METRICS = (
    "gen_ai.client.inference.usage.input_tokens",
    "gen_ai.client.inference.usage.output_tokens",
    "gen_ai.client.inference.usage.cache_read.input_tokens",
    "gen_ai.client.inference.usage.reasoning.output_tokens",
    "gen_ai.client.inference.usage.cache_write.input_tokens",
)
"""Counters of tokens, by `gen_ai.token.modality`."""
TOKEN_MODALITY = "gen_ai.token.modality"
DECISION_METRIC = "mawl.policy.decisions"
"""A counter of decisions, by decision, rule, policy, operation and whether it was enforced."""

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
        REPLAY_TURN,
        SYSTEM_INSTRUCTIONS,
        TOOL_ARGUMENTS,
        TOOL_RESULT,
        USER_INPUT,
    }
)
