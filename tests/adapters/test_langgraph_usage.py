"""What a LangChain model's calls are charged."""

import asyncio

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage

from support.provider import tokens

USED = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}


def saying(**usage):
    return GenericFakeChatModel(messages=iter([AIMessage("Done.", usage_metadata=USED | usage)] * 2))


@pytest.mark.parametrize("ask", [lambda m, q: m.invoke(q), lambda m, q: asyncio.run(m.ainvoke(q))])
def test_a_reply_from_the_cache_uses_no_tokens(traced, ask):
    traced()
    chat, text = saying(), FakeListLLM(responses=["Done."], cache=InMemoryCache())
    chat.cache = InMemoryCache()
    for model, question in (chat, "a"), (chat, "a"), (chat, "b"), (text, "a"), (text, "a"):
        ask(model, question)

    *chats, _, cached_text = map(tokens, traced.spans)
    assert (chats, cached_text) == ([(100, 20), (0, 0), (100, 20)], (0, 0))


def test_cache_writes_and_audio_are_read(traced):
    traced()
    saying(input_token_details={"cache_creation": 60, "audio": 5}).invoke("a")

    (span,) = traced.spans
    assert (span["gen_ai.usage.cache_write.input_tokens"], span["gen_ai.usage.audio.input_tokens"]) == (60, 5)
