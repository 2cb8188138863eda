"""Strands: an agent's own messages, or its session manager's. Agents that hand off are a Swarm."""

from strands import Agent, ToolContext, tool
from strands.multiagent import Swarm
from strands.session import FileSessionManager, SessionManager

from conformance import chat
from conformance.drivers.strands import model_at


@tool(context=True)
def confirm(tool_context: ToolContext) -> str:
    """Wait for a person."""
    return tool_context.interrupt("sure")


class Chat(chat.Chat):
    transfer = "handoff_to_agent", {"agent_name": "billing", "message": "Over to you."}
    after_transfer = (None,)
    unsupported = {  # noqa: RUF012
        "test_a_hand_offs_ceiling_holds_in_the_next_turn": "each call of a Swarm starts at its entry point"
    }

    def build(self, url, tools, triage):
        common = {"model": model_at(url), "callback_handler": None}
        session = {"session_manager": FileSessionManager(self.name, "sessions")} if self.durable else {}
        self.top = Agent(name="billing", tools=[*map(tool, tools), confirm], **common, **session)
        if triage:
            self.top = Swarm([Agent(name="triage", **common), self.top])
        self.asked = self.saved()

    def show(self, data, media_type):
        source = {"format": media_type.partition("/")[2], "source": {"bytes": data}}
        block = {"image": source} if media_type == "image/png" else {"document": {**source, "name": "a"}}
        self.say([{"text": "Look."}, block])

    def keep_notes(self):
        class Notes(SessionManager):
            initialize = append_message = sync_agent = redact_latest_message = chat.note

        self.top = Agent(self.top.model, name="billing", session_manager=Notes(), callback_handler=None)

    def say(self, words):
        self.asked = [interrupt.id for interrupt in self.top(words).interrupts or ()]
        self.save(self.asked)

    def resume(self):
        self.say([{"interruptResponse": {"interruptId": asked, "response": "yes"}} for asked in self.asked])
