"""Pydantic AI: a supervisor asks billing, whose refund is refused. The model is scripted."""

import os

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    tools={"ask_billing": {"delegates_to": "billing"}},
    rules=[
        {"id": "large-refund", "effect": "deny", "tool": "send_refund", "when": {"args.amount": {"gt": 100}}}
    ],
)
SCRIPT = {
    "supervisor": [[("ask_billing", {"task": "Refund order 4417."})], "A person will look at your refund."],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "The refund was refused."],
}

mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=scripted.url, api_key="none"))
    supervisor = Agent(model, name="supervisor", instructions=prompt("supervisor"))
    billing = Agent(model, name="billing", instructions=prompt("billing"))

    @billing.tool_plain
    def send_refund(order_id: str, amount: float) -> str:
        print(f"Sent {amount} for order {order_id}.")
        return "sent"

    @supervisor.tool_plain
    async def ask_billing(task: str) -> str:
        return (await billing.run(task)).output

    print(supervisor.run_sync("My order never came.").output)
print("Now try: mawl evaluate last")
