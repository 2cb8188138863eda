"""The agents that are no workflows, which 0.13 removed: `AgentRunner`, `OpenAIAgent` and their kin."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from mawl import gate
from mawl.patching import Patcher, Proceed
from mawl_instrumentations.llamaindex.models import LAYER


class Chat(gate.AgentCall):
    layer = LAYER

    def read(self, result: Any) -> gate.Outcome:
        return gate.Outcome(result.response or None)  # a streamed answer has not come yet


def _chat(proceed: Proceed, self: Any, message: Any) -> Any:
    return gate.run(Chat(type(self).__name__, message), proceed)


async def _achat(proceed: Proceed, self: Any, message: Any) -> Any:
    return await gate.arun(Chat(type(self).__name__, message), proceed)


def install(patch: Patcher) -> None:
    if not patch.since("0.13"):
        base = resolve_name("llama_index.core.base.agent.types:BaseAgent")
        for method in ("chat", "stream_chat"):
            patch.intercept_overrides(base, method, _chat)
            patch.intercept_overrides(base, f"a{method}", _achat)
