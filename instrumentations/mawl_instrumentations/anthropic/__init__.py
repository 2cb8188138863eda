"""The `anthropic` client. Each request for a message is one model call, and its runners' tools are gated.

    messages and beta.messages: create, parse, stream, threads, tool_runner,
    with_raw_response and with_streaming_response, on Anthropic and the cloud clients
      -> SyncAPIClient._request, AsyncAPIClient._request      makes the retries one call
        -> the app's middleware
          -> _attempt_request                                 decided here, on what is really sent
            -> the HTTP response                              watched, if its body is still to be read

    tool_runner -> _run_tool                                  one tool call
                -> a toolset's tool_result                    one tool call
    a session's tool runner -> run_runnable_tool              one tool call

Middleware can change the model, and its refusal fallback asks other models in the middle of a stream. So a
patch on `request`, which is enough for the `openai` client, would let those through undecided.
"""

from mawl.adapters import Adapter, Hook

ADAPTER = Adapter(
    (Hook("anthropic", f"{__name__}.client:install", "anthropic", oldest="0.28", below="2.26"),)
)
