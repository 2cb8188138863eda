"""CrewAI: a manager delegates to billing, whose refund is refused. The model is scripted."""

import json
import os

os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)

from crewai import Agent, BaseLLM, Crew, Process, Task
from crewai.tools import tool

import mawl
from mawl.demo.model import MODEL

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    rules=[
        {"id": "large-refund", "effect": "deny", "tool": "send_refund", "when": {"args.amount": {"gt": 100}}}
    ],
)
REQUEST = {"coworker": "billing", "task": "Refund order 4417.", "context": "It never came."}
SCRIPT = {
    "supervisor": [("Delegate work to coworker", REQUEST), "A person will look at your refund."],
    "billing": [("send_refund", {"order_id": "4417", "amount": 500}), "The refund was refused."],
}


class ScriptedLLM(BaseLLM):
    """Replies in ReAct's text, which every release of CrewAI reads."""

    def call(self, messages, *_, **__):
        role = next(role for role in SCRIPT if f"You are {role}." in messages[0]["content"])
        step = SCRIPT[role].pop(0)
        if isinstance(step, str):
            return f"Thought: I am done.\nFinal Answer: {step}"
        return f"Thought: I need a tool.\nAction: {step[0]}\nAction Input: {json.dumps(step[1])}"

    def supports_function_calling(self):
        return False


@tool
def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


def agent(role, **options):
    llm = ScriptedLLM(model=MODEL)
    return Agent(role=role, goal="Help the customer.", backstory="You work at a shop.", llm=llm, **options)


mawl.instrument(POLICY)

crew = Crew(
    agents=[agent("billing", tools=[send_refund])],
    manager_agent=agent("supervisor", allow_delegation=True),
    process=Process.hierarchical,
    tasks=[Task(description="My order never came.", expected_output="One line.")],
)
print(crew.kickoff().raw)
print("Now try: mawl evaluate last")
