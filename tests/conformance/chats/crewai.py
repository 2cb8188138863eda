"""CrewAI: a Flow that is kicked off with the id of its state."""

from crewai import Crew, Task
from crewai.flow.flow import Flow, start
from crewai.flow.persistence import SQLiteFlowPersistence

from conformance import chat
from conformance.drivers.crewai import OneCallAtATime, agent, as_tool, scripted_llm, wait_for_event_handlers
from support.frameworks import has


class QueuedText(OneCallAtATime, chat.QueuedModel):
    pass


class Chat(chat.Chat):
    refused, options = "CrewAI checkpoints", {}
    unsupported = {  # noqa: RUF012
        **dict.fromkeys(chat.PAUSES, "a tool cannot pause its run"),
        **dict.fromkeys(chat.ATTACHMENTS, "files need a package of their own, which has not been run"),
        **dict.fromkeys(chat.HAND_OFFS, "no hand-off lasts into a later turn"),
    }
    if not has("crewai>=1.14"):
        unsupported[chat.OWN_STORE] = "its memory needs an embedder, and checkpoints came in 1.14"
    model = chat.QueuedModel if has("crewai>=1.10") else QueuedText

    def build(self, url, tools, triage):
        llm, own = scripted_llm(url), self

        class Desk(Flow):
            @start()
            def answer(self):
                billing = agent("billing", llm, tools=[*map(as_tool, tools)], cache=False)
                task = Task(description=self.state["words"], expected_output="One line.", agent=billing)
                Crew(agents=[billing], tasks=[task], cache=False, tracing=False, **own.options).kickoff()

        flow = Desk()
        self.flow = lambda: Desk(persistence=SQLiteFlowPersistence("flows.db")) if self.durable else flow

    @property
    def entry(self):
        return self.flow()

    def keep_notes(self):
        from crewai import CheckpointConfig

        self.options = {"checkpoint": CheckpointConfig(location="notes")}

    def say(self, words):
        self.flow().kickoff(inputs={"id": self.name, "words": words})
        wait_for_event_handlers()
