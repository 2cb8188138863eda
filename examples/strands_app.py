"""Strands: a supervisor asks billing, whose refund is refused. The model is scripted.

Strands exports no telemetry unless it is set up to, so there is nothing to turn off.
"""

from strands import Agent, tool
from strands.models.openai import OpenAIModel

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
    "supervisor": [[("billing", {"input": "Refund order 4417."})], "A person will look at your refund."],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "The refund was refused."],
}


@tool
def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    model = OpenAIModel(model_id=MODEL, client_args={"base_url": scripted.url, "api_key": "none"})

    def agent(name, tools):
        return Agent(model, name=name, system_prompt=prompt(name), tools=tools, callback_handler=None)

    supervisor = agent("supervisor", [agent("billing", [send_refund]).as_tool()])
    print(supervisor("My order never came."), end="")
print("Now try: mawl evaluate last")
