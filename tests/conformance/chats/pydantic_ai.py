"""Pydantic AI: the app passes the message history."""

from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    Tool,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from conformance import chat
from conformance.drivers.pydantic_ai import NO_KEEPALIVE, NO_TLS
from support.model import MODEL


class Chat(chat.Chat):
    unsupported = dict.fromkeys(chat.HAND_OFFS, "a hand-off runs inside its agent, which gets the next turn")
    unsupported[chat.OWN_STORE] = "it stores nothing: the app passes the history"

    def build(self, url, tools, triage):
        http = DefaultAsyncHttpxClient(verify=NO_TLS, limits=NO_KEEPALIVE)
        client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=http)
        self.agent = Agent(
            OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client)),
            name="billing",
            tools=[*tools, Tool(chat.confirm, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
        )
        self.history = ModelMessagesTypeAdapter.validate_json(self.saved() or "[]")

    def show(self, data, media_type):
        self.say(["Look.", BinaryContent(data, media_type=media_type)])

    def say(self, words, **more):
        result = self.agent.run_sync(words, message_history=self.history, **more)
        self.history = result.all_messages()
        self.save(result.all_messages_json().decode())

    def resume(self):
        (call,) = self.history[-1].tool_calls
        self.say(None, deferred_tool_results=DeferredToolResults(approvals={call.tool_call_id: True}))
