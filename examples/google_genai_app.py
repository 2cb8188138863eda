"""The google-genai client, which runs an agent's functions by itself.

The model is scripted, so this needs no key and no network.
"""

from google import genai

import mawl
from mawl.demo.gemini_api import ScriptedGemini
from mawl.demo.model import MODEL, prompt

POLICY = {
    "version": 1,
    "agents": {"billing": {"tools": ["send_refund"], "budget": {"tokens": 10_000}}},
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


def send_refund(amount: float) -> str:
    """Pay a customer back."""
    print(f"send_refund ran with {amount}")
    return "sent"


@mawl.agent
def billing(task: str) -> str:
    config = {"system_instruction": prompt("billing"), "tools": [send_refund]}
    return client.models.generate_content(model=MODEL, contents=task, config=config).text


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedGemini(SCRIPT) as scripted:
    client = genai.Client(api_key="none", vertexai=False, http_options={"base_url": scripted.url})
    print(f"The scripted model's answer: {billing('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
