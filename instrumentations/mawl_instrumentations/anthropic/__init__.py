"""The `anthropic` client. Each request for a reply is one model call, and its runners' tools are gated.

    messages, beta.messages, completions: create, parse, stream, threads, tool_runner,
    with_raw_response and with_streaming_response, on Anthropic and the cloud clients
      -> SyncAPIClient.request, AsyncAPIClient.request        one call, retries too; decided here before 0.108
        -> the app's middleware
          -> _attempt_request                                 decided here from 0.108, on what is really sent
            -> the HTTP response                              watched, if its body is still to be read

    tool_runner -> generate_tool_call_response                before 1.9, each tool that it looks up is a call
                -> _run_tool                                  from 1.9, one tool call
                -> a toolset's tool_result                    one tool call
    a session's tool runner -> run_runnable_tool              one tool call

Middleware can change the model, and its refusal fallback asks other models in the middle of a stream. So a
patch on `request` alone would let those through undecided. A tool's own `call` is no seam, since a runner
takes any object that has one.
"""

from mawl.adapters import Adapter, Hook, Probe

ADAPTER = Adapter(
    (Hook("anthropic", f"{__name__}.client:install", "anthropic", oldest="0.16", below="2.26"),),
    Probe(f"{__name__}.probe:attempt", {"ANTHROPIC_OPEN_TELEMETRY": "false"}),
)
