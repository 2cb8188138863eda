"""LlamaIndex: a `Context`, which the app serialises. A turn starts at the agent that had the last."""

import asyncio
from contextlib import suppress

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, DocumentBlock, ImageBlock, TextBlock
from llama_index.core.memory import BaseMemoryBlock, Memory
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, JsonPickleSerializer
from workflows.errors import WorkflowCancelledByUser

from conformance import chat
from conformance.drivers.llamaindex import llm
from support.frameworks import has

PICKLING = JsonPickleSerializer()  # as JSON, a context loses its memory


async def confirm(ctx: Context) -> str:
    """Wait for a person."""
    await ctx.wait_for_event(HumanResponseEvent, waiter_id="sure", waiter_event=InputRequiredEvent())
    return "confirmed"


class Chat(chat.Chat):
    memory = None
    transfer = "handoff", {"to_agent": "billing", "reason": "It is theirs to do."}
    unsupported = {chat.PAUSES[3]: "a wait for an event is not replayed"}  # noqa: RUF012
    if not has("llama-index-workflows>=2.9"):
        unsupported |= dict.fromkeys(chat.PAUSES[:2], "before workflows 2.9 a paused call is charged twice")

    def build(self, url, tools, triage):
        model = llm(url)
        self.top = FunctionAgent(name="billing", description="Refunds.", llm=model, tools=[*tools, confirm])
        if triage:
            first = FunctionAgent(name="triage", description="Sorts.", llm=model)
            self.top = AgentWorkflow([first, self.top], root_agent="triage")
        self.context = self.saved()

    def show(self, data, media_type):
        block = (
            ImageBlock(image=data) if media_type == "image/png" else DocumentBlock(data=data, title="a.pdf")
        )
        self.say(ChatMessage(blocks=[TextBlock(text="Look."), block]))

    def keep_notes(self):
        class Notes(BaseMemoryBlock[str]):
            async def _aput(self, messages):
                chat.note()

            async def _aget(self, messages=None, **_):
                return ""

        blocks = [Notes(name="notes")]  # which get the older messages, once these pass a few tokens
        self.memory = Memory.from_defaults(
            chat_history_token_ratio=0.0001, token_flush_size=1, memory_blocks=blocks
        )

    def say(self, words):
        asyncio.run(self._run(words))

    def resume(self):
        self.say(None)

    async def _run(self, words):
        ctx = Context.from_dict(self.top, self.context, PICKLING) if self.context else Context(self.top)
        handler = self.top.run(user_msg=words, ctx=ctx, memory=self.memory)
        if words is None:
            handler.ctx.send_event(HumanResponseEvent())
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent) and words:
                self.context = handler.ctx.to_dict(PICKLING)
                await handler.cancel_run()
                break
        with suppress(WorkflowCancelledByUser):
            await handler
            self.context = None if self.memory else handler.ctx.to_dict(PICKLING)  # which would break it
        self.save(self.context)
