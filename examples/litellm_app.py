"""A loop by hand on LiteLLM.

The model is scripted, so this needs no key and no network.
"""

import json
import os

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or LiteLLM downloads its prices as it is imported
from litellm import completion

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
AMOUNT = {"type": "object", "properties": {"amount": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "send_refund", "parameters": AMOUNT}}]


@mawl.tool
def send_refund(amount: float) -> str:
    """Pay a customer back."""
    print(f"send_refund ran with {amount}")
    return "sent"


@mawl.agent
def billing(task: str) -> str:
    messages = [{"role": "system", "content": prompt("billing")}, {"role": "user", "content": task}]
    while True:
        reply = completion(f"openai/{MODEL}", messages, tools=TOOLS, api_base=scripted.url, api_key="none")
        said = reply.choices[0].message
        if not said.tool_calls:
            return said.content
        (asked,) = said.tool_calls
        try:
            result = send_refund(**json.loads(asked.function.arguments))
        except mawl.PolicyDenied as denied:
            result = str(denied)  # the model hears why, and can try something else
        messages += [said, {"role": "tool", "tool_call_id": asked.id, "content": result}]


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedModel(SCRIPT) as scripted:
    print(f"The scripted model's answer: {billing('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
