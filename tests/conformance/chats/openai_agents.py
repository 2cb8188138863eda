"""The OpenAI Agents SDK: a `SQLiteSession`. A turn starts at the last result's `last_agent`."""

import asyncio
import weakref

import agents
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool

from conformance import chat
from conformance.drivers.openai_agents import connect
from support.frameworks import has
from support.model import MODEL

HAS_SESSIONS = has("openai-agents>=0.2")  # before that, a turn names the response that it follows


class Chat(chat.Chat):
    refused = None
    if not has("openai-agents>=0.8"):
        unsupported = dict.fromkeys(chat.PAUSES, "a run cannot pause before 0.8")
    is_one_conversation = HAS_SESSIONS
    if not HAS_SESSIONS:
        unsupported[chat.TENANTS] = "each turn has a new id, which only its own tenant knows"
        unsupported[chat.OWN_STORE] = "there are no sessions before 0.2"
        unsupported[chat.DELEGATES] = "a delegate's run has no session before 0.2"

    def build(self, url, tools, triage):
        model = (OpenAIChatCompletionsModel if HAS_SESSIONS else OpenAIResponsesModel)(MODEL, connect(url))
        pausing = [function_tool(chat.confirm, needs_approval=True)] if has("openai-agents>=0.8") else []
        billing = Agent("billing", model=model, tools=[*map(function_tool, tools), *pausing])
        self.first = Agent("triage", model=model, handoffs=[billing]) if triage else billing
        last, self.paused, response = self.saved() or (None, None, None)
        self.options = {"previous_response_id": response}
        if HAS_SESSIONS:
            self.options = {
                "session": agents.SQLiteSession(self.name, "chats.db" if self.durable else ":memory:")
            }
            weakref.finalize(self, self.options["session"].close)
        self.agent = billing if last == "billing" else self.first

    def show(self, data, media_type):
        uri = chat.data_uri(data, media_type)
        picture = {"type": "input_image", "image_url": uri, "detail": "auto"}
        file = {"type": "input_file", "file_data": uri, "filename": "a.pdf"}
        self.options = {}
        self.say([{"role": "user", "content": [picture if media_type == "image/png" else file]}])

    def keep_notes(self):
        kept = []

        class Notes:  # a session by its protocol alone
            session_id, session_settings = self.name, None
            pop_item = clear_session = chat.anote

            async def add_items(self, items):
                chat.note()
                kept.extend(items)

            async def get_items(self, limit=None):
                return list(kept)

        self.options = {"session": Notes()}

    def say(self, words):
        asyncio.run(self._run(self.agent, words))

    def resume(self):
        async def approved():
            state = await agents.RunState.from_json(self.first, self.paused)
            state.approve(*state.get_interruptions())
            await self._run(self.first, state)

        asyncio.run(approved())

    async def _run(self, agent, given):
        result = await Runner.run(agent, given, **self.options)
        self.agent = result.last_agent
        self.paused = None if result.final_output else result.to_state().to_json()
        if not HAS_SESSIONS:
            self.options = {"previous_response_id": result.last_response_id}
        self.save([self.agent.name, self.paused, result.last_response_id])
