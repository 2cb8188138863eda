"""`mawl replay --agent` makes up no event for a tool that waited for one."""

from support.command import mawl
from support.frameworks import has
from support.model import ScriptedModel
from support.turns import app_for

APP = """
import asyncio
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from conformance.drivers.llamaindex import llm
from support.model import prompt

async def pay(ctx: Context) -> str:
    "Pay, once a person agrees."
    return (await ctx.wait_for_event(HumanResponseEvent, InputRequiredEvent(), "sure")).response

clerk = FunctionAgent(name="clerk", system_prompt=prompt("clerk"), llm=llm(URL), tools=[pay])

async def turn(message):
    handler = clerk.run(user_msg=message)
    async for event in handler.stream_events():
        if isinstance(event, InputRequiredEvent):
            handler.ctx.send_event(HumanResponseEvent(response="Agreed."))
    await handler

if __name__ == "__main__":
    asyncio.run(turn("Pay."))
"""


def test_a_wait_for_an_event_is_refused_by_name_and_a_function_can_send_it():
    with ScriptedModel({"clerk": [[("pay", {})], "Done."]}) as model:
        mawl("run", "--record", app_for(model, APP))
    if has("llama-index-workflows>=2.9"):  # before that, the wait is inside the one call that is served
        refused = mawl("replay", "last", "--agent", "app:clerk", exits=2).stderr
        assert "The tool pay in clerk waited for an event" in refused
    rerun = "tool-rerun", "--allow-side-effect", "pay"
    assert "held" in mawl("replay", "last", *rerun, "--agent", "app:turn").stdout
