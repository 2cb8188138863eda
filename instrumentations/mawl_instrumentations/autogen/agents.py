"""An agent's turn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import HandoffMessage
from opentelemetry import trace

from mawl import gate, semconv
from mawl.gate import Last, Position, contained, current_call, listed
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.autogen import histories, requests, spans, teams


@dataclass(kw_only=True, eq=False)
class Turn(gate.AgentCall):
    agent: Any

    layer: ClassVar[str] = spans.LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.chat_message.to_model_text())

    def own_span(self) -> trace.Span | None:
        return spans.own(semconv.INVOKE_AGENT, self.name)


class _Answer(Last):
    """Ends the turn at its `Response`, since many readers never ask for the item after it."""

    inside: Position

    def __init__(self, chat: teams.Chat | None) -> None:
        self._chat = chat

    def add(self, item: Any) -> None:
        super().add(item)
        if isinstance(item, Response) and (call := self.inside.call):
            if self._chat and isinstance(item.chat_message, HandoffMessage):
                self._chat.hand(item.chat_message.target, self.inside.task)
            if isinstance(call, Turn):  # or else an outer layer ends it
                self.inside.passage.finish(item)


def _turn(agent: Any, messages: Any) -> Turn | None:
    outer = current_call()
    if isinstance(outer, Turn) and outer.agent is agent:
        return None  # one of its two methods is calling the other
    if type(agent).__name__ == "_StopAgent" and type(agent).__module__.startswith("autogen_agentchat."):
        return None  # by which an early GraphFlow ends
    if any(kind.__module__.startswith("autogen_ext.agents.") for kind in type(agent).__mro__):
        gate.unseen(f"the built-in tools of AutoGen's {type(agent).__name__}")
    call = Turn(agent.name, description=agent.description, agent=agent)
    if teams.chat_of(agent) is None:
        call.conversation = histories.conversation(agent)
    with contained("reading an agent's task"):
        call.task = "\n".join(m.to_model_text() for m in listed(messages))
    call.human = teams.said_by_user(messages)
    return call


async def _on_messages(proceed: Proceed, self: Any, messages: Any) -> Any:
    if call := _turn(self, messages):
        return await gate.arun(call, proceed)
    return await proceed()


def _on_messages_stream(proceed: Proceed, self: Any, messages: Any) -> Any:
    if (call := _turn(self, messages)) is None:
        return proceed()
    chat = teams.chat_of(self)
    answer = _Answer(chat)

    def start() -> Any:
        answer.inside = Position()
        return proceed()

    if chat is None:
        return gate.astream(call, start, answer)
    from autogen_agentchat.teams import GraphFlow  # which is half imported while it imports the agents

    call.node = self.name if isinstance(chat.team, GraphFlow) else None
    call.handed_by = chat.handed_by(self.name)
    return gate.astream(call, start, answer, at=chat.place())


def install(patch: Patcher) -> None:
    patch.intercept_overrides(BaseChatAgent, "on_messages", _on_messages)
    patch.intercept_overrides(BaseChatAgent, "on_messages_stream", _on_messages_stream)
    patch.intercept_overrides(BaseChatAgent, "on_reset", histories.reset)
    patch.intercept_overrides(BaseChatAgent, "save_state", histories.save)
    patch.intercept_overrides(BaseChatAgent, "load_state", histories.load)
    requests.install(patch)
