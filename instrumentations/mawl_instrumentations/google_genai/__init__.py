"""The `google-genai` client. Each request for a reply is one model call, and the functions it runs are gated.

    models and chats, sync and async: generate_content, generate_content_stream, embed_content
      -> BaseApiClient.request, .request_streamed, and their async twins     decided once, outside the retries

    automatic function calling -> invoke_function_from_dict_args             one tool call

The public methods are no seam: with automatic function calling, one of them makes many requests.
"""

from mawl.adapters import Adapter, Hook, Probe

ADAPTER = Adapter(
    (Hook("google.genai", f"{__name__}.client:install", "google-genai", oldest="1.0", below="3.13"),),
    Probe(f"{__name__}.probe:attempt"),
)
