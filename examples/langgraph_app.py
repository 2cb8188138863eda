"""A triage agent hands off to billing, whose large refund is denied. Runs offline: the model is scripted."""

import os

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

try:
    from langchain.agents import create_agent
except ImportError:  # before LangChain 1.0
    from langgraph.prebuilt import create_react_agent

    def create_agent(model, tools, *, system_prompt, name):
        return create_react_agent(model, tools, prompt=system_prompt, name=name)


os.environ.update(LANGSMITH_TRACING="false", LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false")

POLICY = {
    "version": 1,
    "agents": {"triage": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    "tools": {"transfer_to_billing": {"delegates_to": "billing"}},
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
    "triage": [[("transfer_to_billing", {})], "Billing was not reached."],
    "billing": [[("send_refund", {"amount": 900})], [("send_refund", {"amount": 40})], "I have refunded 40."],
}


@tool
def transfer_to_billing() -> Command:
    """Hand the conversation to billing."""
    return Command(goto="billing", graph=Command.PARENT)


@tool
def send_refund(amount: float) -> str:
    """Send money back to the customer."""
    return f"Sent {amount}."


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

with ScriptedModel(SCRIPT) as scripted:
    model = ChatOpenAI(model=MODEL, base_url=scripted.url, api_key="none")
    desk = StateGraph(MessagesState).add_edge(START, "triage")
    for name, tools in {"triage": [transfer_to_billing], "billing": [send_refund]}.items():
        desk.add_node(name, create_agent(model, tools, system_prompt=prompt(name), name=name))
    state = desk.compile(name="desk").invoke({"messages": [("user", "Please refund my order.")]})

print("The model is scripted.")
for message in state["messages"]:
    if message.content:
        print(f"{message.name or 'customer'}: {message.content}")
print("See the run with: mawl trace show last")
