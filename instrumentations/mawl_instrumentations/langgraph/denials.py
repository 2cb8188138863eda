"""Keeps a denial from being retried, passed to a fallback, or taken for an agent's answer.

Each seam is looked up when it is used, so an agent that was built before mawl was on is covered too.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from mawl.gate import PolicyDenied, denial_in, field, listed, reads_as_denial
from mawl.patching import Patcher, Proceed

_MIDDLEWARE = "langchain.agents.middleware"
# The prebuilt agents' edges from their tools. The first destination of each leads back to the model.
_AFTER_TOOLS = {
    ("langchain.agents.factory", "tools_to_model"),
    ("langgraph.prebuilt.chat_agent_executor", "route_tool_responses"),
}


def _route(proceed: Proceed, self: Any, input: Any) -> Any:
    """A `return_direct` tool ends the run whatever came of the call."""
    edge = getattr(self.path, "func", None)
    if (getattr(edge, "__module__", None), getattr(edge, "__name__", None)) in _AFTER_TOOLS:
        for update in input if isinstance(input, list) else [input]:
            for message in listed(field(update, "messages")):
                if field(message, "status") == "error" and reads_as_denial(message.content):
                    return proceed(result=next(iter(self.ends)))
    return proceed()


def _retries_node(proceed: Proceed, exc: Exception) -> Any:
    return denial_in(exc) is None and proceed()


def _raise_if_denied(proceed: Proceed, exc: Exception) -> Any:
    if denial_in(exc):
        raise exc
    return proceed()


def _spare_models(_: object, models: list[Any], reader: FrameType) -> Any:
    """Before 1.6 the middleware asks nothing of an error, and only keeps it in a variable."""

    def until_denied() -> Iterator[Any]:
        for model in models:
            if denial_in(reader.f_locals["last_exception"]):
                return
            yield model

    is_own = reader.f_globals.get("__name__") == f"{_MIDDLEWARE}.model_fallback"
    return until_denied() if is_own and "last_exception" in reader.f_locals else models


def _handled_errors(_: object, kinds: tuple[type, ...], reader: FrameType) -> Any:
    """What `with_fallbacks` falls back on: no denial, unless the app has listed `PolicyDenied` itself."""
    if reader.f_globals.get("__name__") != "langchain_core.runnables.fallbacks" or PolicyDenied in kinds:
        return kinds
    if reader.f_code.co_name not in ("batch", "abatch"):  # the others read it in an `except` clause
        return () if (error := sys.exception()) and denial_in(error) else kinds

    class Handled(type):
        def __instancecheck__(cls, error: Any) -> bool:
            return isinstance(error, kinds) and denial_in(error) is None  # type: ignore[arg-type]

    return Handled("Handled", (), {})


def _retrying(proceed: Proceed, self: Any) -> Any:
    from tenacity import retry_if_exception

    retrying = proceed()
    # Not for a batch, which would lose its other results to an error that is not retried.
    if retrying.reraise and PolicyDenied not in self.retry_exception_types:
        retrying.retry &= retry_if_exception(lambda error: denial_in(error) is None)
    return retrying


def install_for_edges(patch: Patcher) -> None:
    patch.intercept("langgraph.graph._branch:BranchSpec._finish", _route)


def install_for_node_retries(patch: Patcher) -> None:
    patch.intercept("langgraph.pregel._retry:_should_retry_on", _retries_node)


def install_for_runnable_fallbacks(patch: Patcher) -> None:
    from langchain_core.runnables.fallbacks import RunnableWithFallbacks

    patch.intercept_reads(RunnableWithFallbacks, "exceptions_to_handle", _handled_errors)


def install_for_runnable_retries(patch: Patcher) -> None:
    for kind in ("sync", "async"):
        patch.intercept(f"langchain_core.runnables.retry:RunnableRetry._{kind}_retrying", _retrying)


def install_for_model_fallbacks(patch: Patcher) -> None:
    module = f"{_MIDDLEWARE}.model_fallback"
    if patch.since("1.6"):
        patch.intercept(f"{module}:should_fallback_on", _raise_if_denied)
    else:
        patch.intercept_reads(sys.modules[module].ModelFallbackMiddleware, "models", _spare_models)


def install_for_model_retries(patch: Patcher) -> None:
    patch.intercept(f"{_MIDDLEWARE}.model_retry:should_retry_exception", _raise_if_denied)
