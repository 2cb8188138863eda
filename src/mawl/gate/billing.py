"""The usage in a reply, for each provider's way of counting. None if the reply reports none."""

from __future__ import annotations

from functools import partial
from typing import Any

from mawl.gate.fields import data_of, field, listed
from mawl.usage import Usage

_STANDARD_TIERS = ("auto", "default", "standard")
# Anthropic lists this work among a reply's iterations, and leaves it out of the totals.
_BILLED_BESIDE = ("compaction", "advisor_message")


def chat_completions(reply: Any) -> Usage | None:
    return _openai(reply, "prompt_tokens", "completion_tokens")


def responses(reply: Any) -> Usage | None:
    usage, web, files = _openai(reply, "input_tokens", "output_tokens"), 0, 0
    for item in listed(field(reply, "output")):
        kind = field(item, "type")
        # Opening a page that a search has found is an item of the same type, and has no fee.
        web += kind == "web_search_call" and field(item, "action", "type") in (None, "search")
        files += kind == "file_search_call"
    if usage and (web or files):
        return usage._replace(web_searches=web or None, file_searches=files or None)
    return usage


def embeddings(reply: Any) -> Usage | None:
    """From a reply in OpenAI's form. Some servers give only the total, and some a zero for unknown."""
    given = field(reply, "usage", "prompt_tokens") or field(reply, "usage", "total_tokens")
    return Usage(given, 0) if given else None


def _openai(reply: Any, sent: str, received: str) -> Usage | None:
    used = data_of(field(reply, "usage"))
    given, produced, total = used(sent), used(received), used("total_tokens")
    if not (given or produced or total):  # some servers send zeros where they do not count
        return None
    of_input, of_output = data_of(used(f"{sent}_details")), data_of(used(f"{received}_details"))
    reasoning = of_output("reasoning_tokens")
    if given is not None and total and total >= given + (produced or 0):
        # Gemini and xAI count thinking only in the total.
        reasoning, produced = reasoning or (produced and total - given - produced), total - given
    # LiteLLM has its own name for the writes, and DeepSeek for the reads.
    written = of_input("cache_write_tokens") or of_input("cache_creation_tokens")
    return Usage(
        given,
        produced,
        of_input("cached_tokens") or used("prompt_cache_hit_tokens") or None,
        reasoning or None,
        written or None,
        (written and field(of_input("cache_creation_token_details"), "ephemeral_1h_input_tokens")) or None,
        input_audio_tokens=of_input("audio_tokens") or None,
        output_audio_tokens=of_output("audio_tokens") or None,
        output_image_tokens=of_output("image_tokens") or None,
        web_searches=field(used("server_tool_use"), "web_search_requests")
        or of_input("web_search_requests")
        or None,
        service_tier=_tier(field(reply, "service_tier")),
    )


def anthropic(used: Any) -> Usage | None:
    """From the Messages API's `usage`, which counts cached tokens apart from the input."""
    if not used:
        return None
    fresh = field(used, "input_tokens")
    read, written = (field(used, f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    usage = Usage(
        None if fresh is None else fresh + read + written,
        field(used, "output_tokens"),
        read or None,
        field(used, "output_tokens_details", "thinking_tokens") or None,
        written or None,
        field(used, "cache_creation", "ephemeral_1h_input_tokens") or None,
        web_searches=field(used, "server_tool_use", "web_search_requests") or None,
        service_tier=_tier(field(used, "speed")),
    )
    for iteration in listed(field(used, "iterations")):
        if field(iteration, "type") in _BILLED_BESIDE:
            usage = usage.plus(anthropic(iteration))
    return usage


def bedrock(used: Any) -> Usage | None:
    """From the Converse API's `usage`, which counts cached tokens apart from the input.

    Strands gives every provider's counts this form, and its total then shows that they are not apart.
    """
    if (given := field(used, "inputTokens")) is None:
        return None
    produced = field(used, "outputTokens") or 0
    read, written = (field(used, f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
    total = field(used, "totalTokens") or 0
    if given + produced != total or read + written > given:
        # An early botocore drops the cache's counts, which are then only in the total.
        given = max(given + read + written, total - produced)
    long_writes = (d["inputTokens"] for d in listed(field(used, "cacheDetails")) if d.get("ttl") == "1h")
    return Usage(given, produced, read or None, None, written or None, sum(long_writes) or None)


def gemini(used: Any) -> Usage | None:
    """From `usageMetadata`, as it is sent or as google-genai names its fields.

    It counts thoughts apart from the reply, and the results of Google's own tools apart from the prompt.
    """
    get = partial(_either_case, used)
    if (given := get("prompt_token_count")) is None:
        return None

    def of(modality: str, name: str) -> int | None:
        counts = (d for d in listed(get(f"{name}_tokens_details")) if field(d, "modality") == modality)
        return sum(_either_case(found, "token_count") or 0 for found in counts) or None

    thoughts = get("thoughts_token_count") or 0
    return Usage(
        given + (get("tool_use_prompt_token_count") or 0),
        (get("candidates_token_count") or 0) + thoughts,
        get("cached_content_token_count") or None,
        thoughts or None,
        input_audio_tokens=of("AUDIO", "prompt"),
        cache_audio_read_tokens=of("AUDIO", "cache"),
        output_audio_tokens=of("AUDIO", "candidates"),
        output_image_tokens=of("IMAGE", "candidates"),
        service_tier={"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}.get(get("traffic_type")),
    )


def _either_case(holder: Any, name: str) -> Any:
    if type(holder) is not dict or name in holder:
        return field(holder, name)
    first, *rest = name.split("_")
    return holder.get("".join([first, *map(str.title, rest)]))


def _tier(name: object) -> str | None:
    return name if isinstance(name, str) and name not in _STANDARD_TIERS else None
