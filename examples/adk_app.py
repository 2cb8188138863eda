"""Google ADK: a supervisor transfers to billing, whose refund is refused. The model is scripted.

ADK exports no telemetry unless it is set up to, so there is nothing to turn off.
"""

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.genai import types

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
    "supervisor": [[("transfer_to_agent", {"agent_name": "billing"})]],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "A person will look at your refund."],
}


def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    model = OpenAILlm(model=MODEL, base_url=scripted.url, api_key="none")
    billing = LlmAgent(name="billing", model=model, instruction=prompt("billing"), tools=[send_refund])
    supervisor = LlmAgent(
        name="supervisor", model=model, instruction=prompt("supervisor"), sub_agents=[billing]
    )

    runner = InMemoryRunner(supervisor)
    runner.auto_create_session = True
    question = types.UserContent("My order never came.")
    *_, last = runner.run(user_id="customer", session_id="chat", new_message=question)
    print(last.content.parts[0].text)
print("Now try: mawl evaluate last")
