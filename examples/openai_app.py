"""A hand-written loop on the openai client. The model is scripted, so this needs no key and no network."""

import json

from openai import OpenAI

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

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
PARAMETERS = {"type": "object", "properties": {"amount": {"type": "number"}}}
TOOLS = [{"type": "function", "function": {"name": "send_refund", "parameters": PARAMETERS}}]


@mawl.tool
def send_refund(amount: float) -> str:
    print(f"send_refund ran with {amount}")
    return "sent"


@mawl.agent
def billing(task: str) -> str:
    messages = [{"role": "system", "content": prompt("billing")}, {"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = send_refund(**json.loads(call.function.arguments))
            except mawl.PolicyDenied as denied:
                result = str(denied)  # the model hears why, and can try something else
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


@mawl.agent
def supervisor(question: str) -> str:
    return billing(f"Settle this: {question}")


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedModel(SCRIPT) as scripted, OpenAI(base_url=scripted.url, api_key="none") as client:
    print(f"The scripted model's answer: {supervisor('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
