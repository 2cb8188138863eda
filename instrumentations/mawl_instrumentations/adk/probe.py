"""One agent whose scripted model asks for one tool."""

import asyncio
from collections.abc import AsyncGenerator, Callable

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent, Part


def attempt(tool: Callable[[str], str]) -> None:
    replies = [Part.from_function_call(name=tool.__name__, args={"order_id": "4417"}), Part(text="Done.")]

    class Scripted(BaseLlm):  # type: ignore[misc]
        async def generate_content_async(
            self, llm_request: LlmRequest, stream: bool = False
        ) -> AsyncGenerator[LlmResponse, None]:
            yield LlmResponse(content=ModelContent([replies.pop(0)]))

    agent = LlmAgent(name="clerk", model=Scripted(model="scripted"), tools=[tool])
    asyncio.run(InMemoryRunner(agent).run_debug("Refund order 4417.", quiet=True))
