"""A refund desk on the OpenAI Agents SDK. The model is scripted, so this needs no key and no network."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

set_tracing_disabled(True)  # the SDK's own tracing posts to OpenAI

POLICY = {
    "version": 1,
    "agents": {"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    "rules": [
        {
            "id": "large-refund",
            "effect": "deny",
            "tool": "send_refund",
            "when": {"args.amount": {"gt": 100}},
            "reason": "Refunds over 100 need a person.",
        }
    ],
}
SCRIPT = {
    "supervisor": [[("transfer_to_billing", {})]],
    "billing": [[("send_refund", {"amount": 900})], [("send_refund", {"amount": 42.5})], "Refunded 42.50."],
}


@function_tool
def send_refund(amount: float) -> str:
    """Send money back to the customer."""
    print(f"send_refund ran with {amount}")
    return "sent"


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedModel(SCRIPT) as scripted:
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=scripted.url, api_key="none"))
    billing = Agent("billing", instructions=prompt("billing"), model=model, tools=[send_refund])
    supervisor = Agent("supervisor", instructions=prompt("supervisor"), model=model, handoffs=[billing])
    result = Runner.run_sync(supervisor, "Please refund order ORD-4417.")

print(f"The scripted model's answer: {result.final_output}")
print("To see the run: mawl trace show last")
