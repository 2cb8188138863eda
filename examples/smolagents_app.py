"""smolagents: a supervisor asks billing, whose refund is refused. The model is scripted."""

import os

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

from smolagents import OpenAIModel, ToolCallingAgent, tool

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
    "supervisor": [
        [("billing", {"task": "Refund order 4417.", "additional_args": {}})],
        [("final_answer", {"answer": "A person will look at your refund."})],
    ],
    "billing": [
        [("send_refund", {"order_id": "4417", "amount": 500.0})],
        [("final_answer", {"answer": "The refund was refused."})],
    ],
}


@tool
def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer.

    Args:
        order_id: The order.
        amount: How much.
    """
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    model = OpenAIModel(MODEL, api_base=scripted.url, api_key="none")

    def agent(name, tools, **options):
        return ToolCallingAgent(
            tools, model, name=name, instructions=prompt(name), verbosity_level=-1, **options
        )

    billing = agent("billing", [send_refund], description="Sends refunds.")
    print(agent("supervisor", [], managed_agents=[billing]).run("My order never came."))
print("Now try: mawl evaluate last")
