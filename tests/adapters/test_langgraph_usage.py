"""What a LangChain model's calls are charged."""

import asyncio
from contextlib import suppress

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from support.provider import budget, completion, tokens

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


class Ticket(BaseModel):
    summary: str


@pytest.mark.needs("langchain-openai")
def test_a_reply_that_cannot_be_parsed_is_charged(traced, provider):
    from langchain_openai import ChatOpenAI
    from openai import LengthFinishReasonError

    def ask():
        with suppress(LengthFinishReasonError):
            model.with_structured_output(Ticket).invoke("Sum it up.")

    provider.replies = [completion('{"summary": "The', "length", completion_tokens=500, total_tokens=600)]
    model = ChatOpenAI(model="m", base_url=provider.url, api_key="none")
    traced(**budget(tokens=1000))
    assert provider.reached(ask) == 2
    assert traced.runs()[0].usage.output_tokens == 1000
