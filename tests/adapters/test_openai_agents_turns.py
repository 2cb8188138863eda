"""`mawl replay --agent` gives a run its `context`, and keeps it from a conversation that OpenAI stores."""

import pytest

from support.command import mawl
from support.frameworks import has
from support.model import ScriptedModel
from support.turns import app_for, in_matrix

APP = """
import asyncio, agents, mawl, pydantic
from conformance.drivers.openai_agents import connect
from support.model import MODEL, prompt

class Basket(pydantic.BaseModel):
    owner: str
    items: list = []

@agents.function_tool
def add(run: agents.RunContextWrapper[Basket]) -> str:
    run.context.items.append({"item": "lamp"})
    return "Added."

def instructions(run, _):
    return f"{prompt('clerk')} {run.context.owner} has {run.context.items}."

model = agents.OpenAIResponsesModel(MODEL, connect(URL))
clerk = agents.Agent("clerk", instructions=instructions, model=model, tools=[add])

async def stored(message):
    await agents.Runner.run(clerk, message, context=Basket(owner="ann"), conversation_id="conv_1")

async def main():
    basket = Basket(owner="ann")
    with mawl.scope(conversation="ann"):
        await agents.Runner.run(clerk, "A lamp.", context=basket)
        async for _ in agents.Runner.run_streamed(clerk, "Another.", context=basket).stream_events():
            pass

if __name__ == "__main__":
    asyncio.run(main())
"""


@pytest.fixture
def model():
    with ScriptedModel({"clerk": [[("add", {})], "Done."]}) as model:
        mawl("run", "--record", app_for(model, APP))
        model.heard.clear()
        yield model


@in_matrix
def test_a_context_is_given_again_with_what_earlier_turns_put_in_it(model):
    assert "6 served" in mawl("replay", "conversation:ann", "--agent", "app:clerk").stdout
    assert model.heard == []


if has("openai-agents>=0.3"):

    @in_matrix
    def test_a_live_model_is_not_sent_a_turn_of_a_conversation_that_openai_stores(model):
        refused = mawl("replay", "conversation:ann", "model-rerun", "--agent", "app:stored", exits=2).stderr
        assert "would write to the app's conversation at OpenAI" in refused
        assert model.heard == []
