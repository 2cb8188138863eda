"""AutoGen: an agent or a Swarm, whose state the app saves and loads."""

import asyncio
import weakref

from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.messages import MultiModalMessage
from autogen_agentchat.teams import Swarm
from autogen_core import Image
from autogen_core.model_context import UnboundedChatCompletionContext
from pydantic_core import to_jsonable_python

from conformance import chat
from conformance.drivers.autogen import assistant, client, tool_of


class Chat(chat.Chat):
    unsupported = dict.fromkeys(chat.PAUSES, "a tool cannot pause its run") | {
        chat.ATTACHMENTS[1]: "a message cannot hold a document"
    }

    def build(self, url, tools, triage):
        self.loop = asyncio.new_event_loop()  # a team is bound to its first
        weakref.finalize(self, self.loop.close)
        model = client(url)
        self.top = assistant("billing", model, tools=[*map(tool_of, tools)])
        if triage:
            members = [assistant("triage", model, handoffs=["billing"]), self.top]
            self.top = Swarm(members, termination_condition=TextMessageTermination("billing"))

    def show(self, data, media_type):
        self.say(
            MultiModalMessage(
                content=["Look.", Image.from_uri(chat.data_uri(data, media_type))], source="user"
            )
        )

    def keep_notes(self):
        class Notes(UnboundedChatCompletionContext):
            async def add_message(self, message):
                chat.note()
                await super().add_message(message)

        self.top._model_context = Notes()

    def say(self, words):
        async def turn():
            if saved := self.saved():
                await self.top.load_state(saved)
            await self.top.run(task=words)
            self.save(to_jsonable_python(await self.top.save_state()))

        self.loop.run_until_complete(turn())
