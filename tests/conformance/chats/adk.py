"""Google ADK: a session. A turn starts at the agent that was last transferred to."""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.genai import types

from conformance import chat
from conformance.drivers.adk import model_at


class Chat(chat.Chat):
    refused = None
    transfer = "transfer_to_agent", {"agent_name": "billing"}

    def build(self, url, tools, triage):
        model, pausing = model_at(url), FunctionTool(chat.confirm, require_confirmation=True)
        root = LlmAgent(name="billing", model=model, tools=[*tools, pausing])
        root = LlmAgent(name="triage", model=model, sub_agents=[root]) if triage else root
        service = SqliteSessionService("sessions.db") if self.durable else InMemorySessionService()
        self.runner = Runner(app_name="desk", agent=root, session_service=service, auto_create_session=True)
        self.user, self.asked = "customer", self.saved()

    def show(self, data, media_type):
        self.say([types.Part(text="Look."), types.Part.from_bytes(data=data, mime_type=media_type)])

    def keep_notes(self):
        class Notes(InMemorySessionService):
            async def append_event(self, session, event):
                chat.note()
                return await super().append_event(session, event)

        self.runner.session_service = Notes()

    def say(self, words):
        async def turn():
            ids = {"user_id": self.user, "session_id": self.name}
            async for event in self.runner.run_async(**ids, new_message=types.UserContent(words)):
                if event.long_running_tool_ids:
                    (self.asked,) = event.long_running_tool_ids
                    self.save(self.asked)

        asyncio.run(turn())

    def resume(self):
        answer = {"id": self.asked, "name": "adk_request_confirmation", "response": {"confirmed": True}}
        self.say([types.Part(function_response=answer)])
