"""One tool call, asked for by a scripted model."""

from collections.abc import Callable

from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def attempt(tool: Callable[[str], str]) -> None:
    def reply(history: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        asked = ToolCallPart(tool.__name__, {"order_id": "4417"})
        return ModelResponse([asked if len(history) == 1 else TextPart("Done.")])

    Agent(FunctionModel(reply), name="clerk", tools=[tool]).run_sync("Refund my order.")
