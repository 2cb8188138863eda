"""The call that `mawl doctor` tries, with a scripted model."""

import asyncio
from collections.abc import Callable
from typing import Any

from llama_index.core.agent.workflow import ReActAgent
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.memory import ChatMemoryBuffer


def attempt(tool: Callable[[str], str]) -> None:
    asked = f'Thought: Refund it.\nAction: {tool.__name__}\nAction Input: {{"order_id": "4417"}}'
    script = iter([asked, "Thought: That is all.\nAnswer: Done."])

    class Scripted(MockLLM):  # type: ignore[misc]
        def complete(self, *_: Any, **__: Any) -> Any:
            return CompletionResponse(text=next(script))

        def stream_complete(self, *_: Any, **__: Any) -> Any:
            text = next(script)
            yield CompletionResponse(text=text, delta=text)

    async def main() -> None:
        # The default tokenizer may download its vocabulary.
        memory = ChatMemoryBuffer(token_limit=1000, tokenizer_fn=str.split)
        await ReActAgent(name="clerk", llm=Scripted(), tools=[tool]).run("Refund order 4417.", memory=memory)

    asyncio.run(main())
