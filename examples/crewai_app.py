"""CrewAI: a manager delegates to billing, whose refund is refused. The model is scripted."""

import os

os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
)

from crewai import LLM, Agent, Crew, Process, Task
from crewai.tools import tool

import mawl
from mawl.demo.model import MODEL, ScriptedModel, prompt

POLICY = mawl.Policy(
    version=1,
    agents={"supervisor": {"delegates_to": ["billing"]}, "billing": {"tools": ["send_refund"]}},
    rules=[
        {"id": "large-refund", "effect": "deny", "tool": "send_refund", "when": {"args.amount": {"gt": 100}}}
    ],
)
REQUEST = {"coworker": "billing", "task": "Refund order 4417.", "context": "It never came."}
SCRIPT = {
    "supervisor": [[("delegate_work_to_coworker", REQUEST)], "A person will look at your refund."],
    "billing": [[("send_refund", {"order_id": "4417", "amount": 500})], "The refund was refused."],
}


@tool
def send_refund(order_id: str, amount: float) -> str:
    """Send money back to the customer."""
    print(f"Sent {amount} for order {order_id}.")
    return "sent"


mawl.instrument(POLICY)

with ScriptedModel(SCRIPT) as scripted:
    llm = LLM(model=MODEL, provider="openai", base_url=scripted.url, api_key="none")

    def agent(role, **options):
        return Agent(role=role, goal="Help the customer.", backstory=prompt(role), llm=llm, **options)

    crew = Crew(
        agents=[agent("billing", tools=[send_refund])],
        manager_agent=agent("supervisor", allow_delegation=True),
        process=Process.hierarchical,
        tasks=[Task(description="My order never came.", expected_output="One line.")],
        tracing=False,
    )
    print(crew.kickoff().raw)
print("Now try: mawl evaluate last")
