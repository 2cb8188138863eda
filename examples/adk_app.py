"""Google ADK: a supervisor transfers to billing, whose refund is refused. The model is scripted.

ADK exports no telemetry unless it is set up to, so there is nothing to turn off.
"""

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

import mawl
from mawl.demo.model import MODEL

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    rules=[
        {"id": "large-refund", "effect": "deny", "tool": "send_refund", "when": {"args.amount": {"gt": 100}}}
    ],
)


class Scripted(BaseLlm):
    model: str = MODEL
    replies: list[types.Part]

    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=types.ModelContent([self.replies.pop(0)]))


def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


mawl.instrument(POLICY)

refund = types.Part.from_function_call(name="send_refund", args={"order_id": "4417", "amount": 500})
answer = types.Part(text="A person will look at your refund.")
transfer = types.Part.from_function_call(name="transfer_to_agent", args={"agent_name": "billing"})

billing = LlmAgent(name="billing", model=Scripted(replies=[refund, answer]), tools=[send_refund])
supervisor = LlmAgent(name="supervisor", model=Scripted(replies=[transfer]), sub_agents=[billing])

runner = InMemoryRunner(supervisor)
runner.auto_create_session = True
*_, last = runner.run(
    user_id="customer", session_id="chat", new_message=types.UserContent("My order never came.")
)
print(last.content.parts[0].text)
print("Now try: mawl evaluate last")
