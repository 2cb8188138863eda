"""Gives an agent its recorded turns, with sessions in memory."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from mawl import adapters
from mawl.adapters import Stores, Turn
from mawl.gate import field
from mawl.patching import Proceed

_private: dict[object, Any] = {}  # by a session's id


class Chat(adapters.Chat):
    kinds = ("agents.agent:Agent",)
    passes, unrecorded = "a run's `context`", "a run's `run_config`"
    _last: Any = None

    @staticmethod
    def isolate(stores: Stores) -> None:
        stores.redirect("agents.memory.session:SessionABC", _session)
        for method in "run", "run_sync", "run_streamed":  # for a session that is no `SessionABC`
            stores.intercept(f"agents.run:AgentRunner.{method}", partial(_run, stores))

    async def say(self, turn: Turn) -> None:
        import agents

        last, options = self._last, self._options(turn)
        given: Any
        if field(last, "interruptions") and turn.answers_a_pause:
            agent, given = self.agent, _answered(last, turn)
        else:
            # An app may start a turn at the agent that had the last.
            known = [*_team(self.agent), *filter(None, [field(last, "last_agent")])]
            agent, given = next((one for one in known if one.name == turn.agent), self.agent), turn.text
            if last and turn.continues and not options:
                given = [*last.to_input_list(), {"role": "user", "content": given}]
        self._last = await agents.Runner.run(agent, given, **options, **turn.options("context"))

    def _options(self, turn: Turn) -> dict[str, Any]:
        import agents

        if turn.session is None or (turn.resumed and self._last and turn.session not in _private):
            return {}
        if turn.session.startswith("resp_"):
            return {"previous_response_id": turn.session}
        if turn.session.startswith("conv_") and not turn.continues:
            return {"conversation_id": turn.session}
        return {"session": _private.setdefault(turn.session, agents.SQLiteSession(turn.session))}


def _team(first: Any) -> Iterator[Any]:
    found = [first]
    for agent in found:  # grows as it is walked
        yield agent
        for handoff in agent.handoffs:
            target = reference() if (reference := field(handoff, "_agent_ref")) else handoff
            if hasattr(target, "handoffs") and not any(target is known for known in found):
                found.append(target)


def _answered(paused: Any, turn: Turn) -> Any:
    state = paused.to_state()
    waiting = {field(item.raw_item, "call_id"): item for item in state.get_interruptions()}
    for call, approved in turn.approvals({call: item.name for call, item in waiting.items()}).items():
        if approved:
            state.approve(waiting[call])
        elif "rejection_message" in state.reject.__code__.co_varnames:
            state.reject(waiting[call], rejection_message=turn.response_to(call))
        else:
            state.reject(waiting[call])
    return state


def _run(stores: Stores, proceed: Proceed) -> Any:
    options = proceed.kwargs
    if options.get("conversation_id") and stores.asks_models:
        stores.refuse("conversation at OpenAI")
    if options.get("session") is not None:
        options["session"] = _session(options["session"])
    return proceed()


def _session(session: Any) -> Any:
    from agents import SQLiteSession

    if type(session) is SQLiteSession and session.db_path == ":memory:":
        return session
    try:
        name = str(session.session_id)
    except (AttributeError, ValueError):  # OpenAI has yet to give it one
        name = str(id(session))
    if name not in _private:
        _private[name] = SQLiteSession(name)
        if settings := getattr(session, "session_settings", None):
            _private[name].session_settings = settings
    return _private[name]
