"""AutoGen: a supervisor hands off to billing, whose refund is refused. The model is scripted.

AutoGen has no telemetry of its own to turn off.
"""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMessageTermination
from autogen_agentchat.teams import Swarm
from autogen_ext.models.openai import OpenAIChatCompletionClient

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    rules=[
        {"id": "large-refund", "effect": "deny", "tool": "send_refund", "when": {"args.amount": {"gt": 100}}}
    ],
)
SCRIPT = {
    "supervisor": [[("transfer_to_billing", {})]],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "A person will look at your refund."],
}
ABILITIES = {
    "family": "unknown",
    "function_calling": True,
    "json_output": False,
    "structured_output": False,
    "vision": False,
}


def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


async def main(url):
    model = OpenAIChatCompletionClient(model=MODEL, base_url=url, api_key="none", model_info=ABILITIES)
    supervisor = AssistantAgent(
        "supervisor", model, system_message=prompt("supervisor"), handoffs=["billing"]
    )
    billing = AssistantAgent(
        "billing", model, system_message=prompt("billing"), tools=[send_refund], reflect_on_tool_use=True
    )
    desk = Swarm([supervisor, billing], termination_condition=TextMessageTermination("billing"))
    print((await desk.run(task="My order never came.")).messages[-1].content)
    await model.close()


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    asyncio.run(main(scripted.url))
print("Now try: mawl evaluate last")
