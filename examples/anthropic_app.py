"""The anthropic client's tool runner. The model is scripted, so this needs no key and no network."""

from anthropic import Anthropic, beta_tool

import mawl
from mawl.demo.messages_api import ScriptedMessages
from mawl.demo.model import MODEL, prompt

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
    "billing": [[("send_refund", {"amount": 900})], [("send_refund", {"amount": 42.5})], "Refunded 42.50."]
}


@beta_tool
def send_refund(amount: float) -> str:
    """Pay a customer back."""
    print(f"send_refund ran with {amount}")
    return "sent"


@mawl.agent
def billing(task: str) -> str:
    runner = client.beta.messages.tool_runner(
        model=MODEL,
        max_tokens=1024,
        system=prompt("billing"),
        messages=[{"role": "user", "content": task}],
        tools=[send_refund],
    )
    return runner.until_done().content[0].text


@mawl.agent
def supervisor(question: str) -> str:
    return billing(f"Settle this: {question}")


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedMessages(SCRIPT) as scripted, Anthropic(base_url=scripted.url, api_key="none") as client:
    print(f"The scripted model's answer: {supervisor('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
