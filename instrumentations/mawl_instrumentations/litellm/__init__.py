"""LiteLLM. Each request that it makes of a provider is one model call.

    completion, acompletion, embedding, aembedding, and all that is built on them, a Router too
      -> LiteLLM's `client` decorator: its cache, retries and callbacks
        -> the function that it decorates                   decided here

    fallbacks=, and a Router's methods of those names       a denial inside them is final

Apps write `from litellm import completion`, often before mawl is on, so a patch on the module would
miss them. The function is replaced inside its decorator, where every name for it leads.
"""

from mawl.adapters import Adapter, Hook, Probe


def _hook(module: str, install: str) -> Hook:
    patches, optional = f"{__name__}.patches:{install}", module != "litellm"
    exports = () if optional else ("ModelResponse",)
    return Hook(module, patches, "litellm", "1.53.1", "1.116", exports, optional=optional)


ADAPTER = Adapter(
    (_hook("litellm", "install"), _hook("litellm.router_rust.core", "install_for_router_core")),
    Probe(f"{__name__}.probe:attempt", {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}),
)
