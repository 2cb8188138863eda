"""Microsoft Agent Framework: a supervisor asks billing, whose refund is refused. The model is scripted."""

import asyncio
import os

os.environ.update(AGENT_FRAMEWORK_USER_AGENT_DISABLED="true")

from agent_framework import Agent
from agent_framework.openai import OpenAIChatCompletionClient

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
    "supervisor": [[("billing", {"task": "Refund order 4417."})], "A person will look at your refund."],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "The refund was refused."],
}


def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


async def main(url):
    client = OpenAIChatCompletionClient(model=MODEL, base_url=url, api_key="none")
    billing = Agent(client, prompt("billing"), name="billing", tools=[send_refund])
    supervisor = Agent(client, prompt("supervisor"), name="supervisor", tools=[billing.as_tool()])
    print((await supervisor.run("My order never came.")).text)


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    asyncio.run(main(scripted.url))
print("Now try: mawl evaluate last")
