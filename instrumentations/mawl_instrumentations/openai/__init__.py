"""The `openai` client. Each request for a model's reply is one model call.

    chat.completions, responses, completions: create, parse, stream, compact,
    with_raw_response and with_streaming_response, on OpenAI, Azure and the other clients
      -> SyncAPIClient.request, AsyncAPIClient.request     decided here, once, outside the retries
        -> the HTTP response                               watched, if its body is still to be read

    responses.connect, realtime.connect                    WebSockets, which are only warned about

The resources' own methods are left alone: `with_raw_response` and `client.post` are bound when a client is
built, so a patch on either would miss the clients that exist already.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str) -> Hook:
    return Hook(module, f"{__name__}.{install}", "openai", "1.3.8", below="3.78", optional=module != "openai")


ADAPTER = Adapter(
    (
        _hook("openai", "client:install"),
        # The client imports these on first use, and they are slow to import.
        _hook("openai.resources.responses.responses", "sockets:responses"),
        _hook("openai.resources.realtime.realtime", "sockets:realtime"),
        _hook("openai.resources.beta.responses.responses", "sockets:beta_responses"),
        _hook("openai.resources.beta.realtime.realtime", "sockets:beta_realtime"),
    ),
    Probe(f"{__name__}.probe:attempt"),
)
