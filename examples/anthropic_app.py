"""The anthropic client's tool runner, or a loop by hand in early releases.

The model is scripted, so this needs no key and no network.
"""

import anthropic

import mawl
from mawl.demo.messages_api import ScriptedMessages
from mawl.demo.model import MODEL, prompt

RELEASE = tuple(map(int, anthropic.__version__.split(".")[:2]))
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
    messages = [{"role": "user", "content": task}]
    ask = {"model": MODEL, "max_tokens": 1024, "system": prompt("billing"), "messages": messages}
    if RELEASE >= (0, 84):  # an earlier runner logs each refusal with a traceback
        runner = client.beta.messages.tool_runner(**ask, tools=[anthropic.beta_tool(send_refund)])
        return runner.until_done().content[0].text
    while True:
        (block,) = client.messages.create(**ask, extra_body={"tools": TOOLS}).model_dump(warnings=False)[
            "content"
        ]
        if block["type"] == "text":
            return block["text"]
        try:
            result = send_refund(**block["input"])
        except mawl.PolicyDenied as denied:
            result = str(denied)  # the model hears why, and can try something else
        answer = {"type": "tool_result", "tool_use_id": block["id"], "content": result}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [answer]}]


@mawl.agent
def supervisor(question: str) -> str:
    return billing(f"Settle this: {question}")


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with (
    ScriptedMessages(SCRIPT) as scripted,
    anthropic.Anthropic(base_url=scripted.url, api_key="none") as client,
):
    print(f"The scripted model's answer: {supervisor('Please refund order ORD-4417.')}")
print("To see the run: mawl trace show last")
