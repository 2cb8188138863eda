"""Which conversation a run is a turn of: an agent's session, or a workflow's own."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from agent_framework import AgentExecutor, HistoryProvider, InMemoryHistoryProvider, Message

from mawl import gate
from mawl.gate import field, listed
from mawl.patching import Proceed
from mawl_instrumentations.conversations import history_of, new_id
from mawl_instrumentations.maf import LAYER

KEY = "mawl_conversation"  # in a session's state, and in a checkpoint's metadata


def of_agent(agent: Any, session: Any, given: Any) -> gate.Conversation | None:
    if session is None:
        return None
    histories = [p for p in field(agent, "context_providers") or () if isinstance(p, HistoryProvider)]
    if any(p.load_messages and not isinstance(p, InMemoryHistoryProvider) for p in histories):
        name = session.session_id
    else:  # the messages are in the session or at the service, and two with one `session_id` share none
        kept_by = session.service_session_id
        name = session.state.setdefault(KEY, kept_by if isinstance(kept_by, str) else new_id())
    contents = (part for item in listed(given) or [given] for part in field(item, "contents") or [item])
    resumed = any(field(part, "type") == "function_approval_response" for part in contents)
    return gate.Conversation(LAYER, name, resumed=resumed)


def of_workflow(workflow: Any) -> gate.Conversation:
    return vars(workflow).get(KEY) or gate.Conversation(LAYER, history_of(workflow).id)


async def settled(
    workflow: Any, events: Any, responses: Any, checkpoint_id: str | None, storage: Any
) -> AsyncGenerator[Any, None]:
    """The events of a workflow's run, once it is known which conversation that goes on with."""
    executors = (field(workflow, "executors") or {}).values()
    remembers = any(isinstance(executor, AgentExecutor) for executor in executors)
    history = history_of(workflow, cleared=not (remembers or responses))
    if checkpoint_id and storage:
        history.id = (await storage.load(checkpoint_id)).metadata.get(KEY) or new_id()
    replies = [reply for response in (responses or {}).values() for reply in listed(response) or [response]]
    # A hand-off workflow asks for the user's next message as it does for an approval.
    resumed = not all(isinstance(reply, Message) for reply in replies) if replies else bool(checkpoint_id)
    vars(workflow)[KEY] = gate.Conversation(LAYER, history.id, resumed=resumed)
    async with aclosing(events()) as source:
        async for event in source:
            yield event


def mark_checkpoint(proceed: Proceed, self: Any) -> None:
    proceed()
    call = gate.current_call()
    if isinstance(call, gate.WorkflowCall) and call.conversation and call.conversation.framework == LAYER:
        self.metadata = {KEY: call.conversation.id, **self.metadata}
