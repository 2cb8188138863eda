"""Which conversation a run is a turn of: a session's, or one that OpenAI keeps."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mawl import gate
from mawl.gate import field
from mawl_instrumentations.conversations import held_by, is_in_memory, memory_engine
from mawl_instrumentations.openai_agents.tools import LAYER

_AT_OPENAI, _RESPONSE, _PAUSED = ("openai",), ("response",), ("paused",)
_last_agents: dict[int, gate.Passage] = {}  # by the `id` of a result that the app may yet go on from


async def conversation(options: Mapping[str, Any], paused: Any) -> gate.Conversation | None:
    """`options` are the runner's, and `paused` is the `RunState` that it was given to resume."""
    if (session := options.get("session")) is not None:
        found = await _of_session(session)
    elif name := options.get("conversation_id") or field(paused, "_conversation_id"):
        found = gate.Conversation(LAYER, name, _AT_OPENAI)
    elif paused:
        found = _of_pause(paused._model_responses)
    elif name := options.get("previous_response_id"):
        found = gate.Conversation(LAYER, name, _RESPONSE)
    else:
        return None
    return replace(found, resumed=True) if paused else found


def note_end(conversation: gate.Conversation | None, agent: gate.Passage, result: Any) -> None:
    """A run with no session is stored only once it is known that another may go on from it."""
    if conversation and conversation.namespace not in (_RESPONSE, _PAUSED):
        return
    if field(result, "interruptions"):
        gate.pass_on(agent, _of_pause(result.raw_responses))
    elif conversation and conversation.namespace == _RESPONSE:
        _pass_to_response(agent, result.last_response_id)
    elif gate.hops.has_policy():
        _last_agents[id(result)] = agent
        weakref.finalize(result, _last_agents.pop, id(result), None).atexit = False


def read_response_id(result: Any, name: str | None, _: object) -> str | None:
    if agent := _last_agents.pop(id(result), None):
        with gate.contained("storing a conversation"):
            _pass_to_response(agent, name)
    return name


def _pass_to_response(agent: gate.Passage, name: str | None) -> None:
    if name:
        gate.pass_on(agent, gate.Conversation(LAYER, name, _RESPONSE))


async def _of_session(session: Any) -> gate.Conversation:
    while (inner := getattr(session, "underlying_session", None)) is not None:  # it encrypts or compacts
        session = inner
    if hasattr(session, "_get_session_id"):  # the run's first step would have OpenAI make one too
        return gate.Conversation(LAYER, await session._get_session_id(), _AT_OPENAI)
    if (name := getattr(session, "session_id", None)) is None:
        return held_by(LAYER, session, cleared=False)
    in_memory = is_in_memory(getattr(session, "db_path", None))
    owner = session if in_memory else _engine_of(session)
    return gate.Conversation(LAYER, str(name), owner=owner)


def _engine_of(session: Any) -> object:
    is_the_sdks = any(kind.__name__ == "SQLAlchemySession" for kind in type(session).__mro__)
    return memory_engine(session._engine) if is_the_sdks else None


def _of_pause(replies: Sequence[Any]) -> gate.Conversation:
    """A `RunState` has no id. It keeps the model's replies, whose ids no other run has."""
    said = [(field(i, "call_id"), field(i, "arguments")) for reply in replies for i in reply.output]
    ids = repr((said, [reply.response_id for reply in replies]))
    return gate.Conversation(LAYER, hashlib.sha256(ids.encode()).hexdigest()[:32], _PAUSED)
