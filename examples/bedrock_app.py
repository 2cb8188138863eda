"""A loop by hand on Amazon Bedrock, through boto3.

The model is scripted, so this needs no account and no network.
"""

import json

import boto3

import mawl
from mawl.demo.messages_api import ScriptedMessages, reply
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
TOOLS = [
    {"name": "send_refund", "input_schema": {"type": "object", "properties": {"amount": {"type": "number"}}}}
]


@mawl.tool
def send_refund(amount: float) -> str:
    """Pay a customer back."""
    print(f"send_refund ran with {amount}")
    return "sent"


@mawl.agent
def billing(task: str) -> str:
    ask = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1024, "system": prompt("billing")}
    messages = [{"role": "user", "content": task}]
    while True:
        body = json.dumps({**ask, "messages": messages, "tools": TOOLS})
        (block,) = json.load(client.invoke_model(modelId=MODEL, body=body)["body"])["content"]
        if block["type"] == "text":
            return block["text"]
        try:
            result = send_refund(**block["input"])
        except mawl.PolicyDenied as denied:
            result = str(denied)  # the model hears why, and can try something else
        answer = {"type": "tool_result", "tool_use_id": block["id"], "content": result}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [answer]}]


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedMessages(SCRIPT) as scripted:
    scripted.apis[f"/model/{MODEL}/invoke"] = reply
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=scripted.url, **keys)
    print(f"The scripted model's answer: {billing('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
