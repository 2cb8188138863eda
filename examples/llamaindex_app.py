"""LlamaIndex: a supervisor hands off to billing, whose refund is refused. The model is scripted."""

import asyncio
import os

# LlamaIndex sends no telemetry. Without this variable it uses its bundled vocabulary, and downloads none.
os.environ.pop("TIKTOKEN_CACHE_DIR", None)

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.llms.openai_like import OpenAILike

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
    "supervisor": [[("handoff", {"to_agent": "billing", "reason": "A refund is due."})]],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "A person will look at your refund."],
}


def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


async def main(url):
    llm = OpenAILike(
        model=MODEL, api_base=url, api_key="none", is_chat_model=True, is_function_calling_model=True
    )
    supervisor = FunctionAgent(
        name="supervisor", description="Routes.", system_prompt=prompt("supervisor"), llm=llm
    )
    billing = FunctionAgent(
        name="billing", description="Refunds.", system_prompt=prompt("billing"), llm=llm, tools=[send_refund]
    )
    desk = AgentWorkflow([supervisor, billing], root_agent="supervisor")
    print(await desk.run(user_msg="My order never came."))


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    asyncio.run(main(scripted.url))
print("Now try: mawl evaluate last")
