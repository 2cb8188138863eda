"""Microsoft Agent Framework: an `AgentSession`, or a hand-off workflow and its checkpoints."""

import asyncio
import weakref

from agent_framework import (
    Agent,
    AgentSession,
    Content,
    ContextProvider,
    InMemoryCheckpointStorage,
    Message,
    tool,
)
from agent_framework.orchestrations import HandoffAgentUserRequest, HandoffBuilder

from conformance import chat
from conformance.drivers.maf import client_at

CHECKPOINTS = InMemoryCheckpointStorage()  # as a database would be: shared by all workflows


class Chat(chat.Chat):
    transfer = "handoff_to_billing", {}

    def build(self, url, tools, triage):
        self.loop = asyncio.new_event_loop()  # an early release binds a workflow to its first
        weakref.finalize(self, self.loop.close)
        client, options = client_at(url), {"require_per_service_call_history_persistence": True}
        tools = [*tools, tool(chat.confirm, approval_mode="always_require")]
        self.agent, self.workflow = Agent(client, name="billing", tools=tools, **options), None
        if triage:
            first = Agent(client, name="triage", **options)
            team = HandoffBuilder(
                name=self.name, participants=[first, self.agent], checkpoint_storage=CHECKPOINTS
            )
            self.workflow = team.add_handoff(first, [self.agent]).with_start_agent(first).build()
            self.checkpoint, self.asked = self.saved() or (None, None)
        elif saved := self.saved():
            self.session, self.approvals = (
                AgentSession.from_dict(saved[0]),
                [*map(Content.from_dict, saved[1])],
            )
        else:
            self.session = self.agent.create_session(session_id=self.name)

    def show(self, data, media_type):
        self.say(Message("user", ["Look.", Content.from_data(data, media_type)]))

    def keep_notes(self):
        class Notes(ContextProvider):
            after_run = chat.anote

        self.agent.context_providers.append(Notes("notes"))

    def say(self, words):
        if self.workflow is None:
            self.loop.run_until_complete(self._run_agent(words))
        elif self.asked:
            self.loop.run_until_complete(
                self._run_team(responses={self.asked: HandoffAgentUserRequest.create_response(words)})
            )
        else:
            self.loop.run_until_complete(self._run_team(message=words))

    def resume(self):
        approvals = [asked.to_function_approval_response(True) for asked in self.approvals]
        if self.workflow is None:
            self.loop.run_until_complete(self._run_agent(Message("user", approvals)))
        else:
            self.loop.run_until_complete(self._run_team(responses={self.asked: approvals[0]}))

    async def _run_agent(self, given):
        self.approvals = (await self.agent.run(given, session=self.session)).user_input_requests
        self.save([self.session.to_dict(), [asked.to_dict() for asked in self.approvals]])

    async def _run_team(self, **given):
        result = await self.workflow.run(**given, checkpoint_id=self.checkpoint)
        request = result.get_request_info_events()[-1]
        self.checkpoint, self.asked, self.approvals = None, request.request_id, [request.data]
        self.save([(await CHECKPOINTS.get_latest(workflow_name=self.name)).checkpoint_id, self.asked])
