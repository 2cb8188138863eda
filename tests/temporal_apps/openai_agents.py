"""OpenAI Agents in a workflow, with a scripted model behind the real `openai` client."""

from datetime import timedelta

from agents import Agent, OpenAIProvider, Runner
from temporalio import activity, workflow

from temporal_apps import bank

with workflow.unsafe.imports_passed_through():
    from support.frameworks import has
    from support.model import MODEL, prompt
    from temporal_apps.scripted import URL

    if has("temporalio-openai-agents"):
        from temporalio import openai_agents as integration
    else:
        from temporalio.contrib import openai_agents as integration


@activity.defn
async def pay(amount: int, key: str) -> str:
    """Send money."""
    bank.record([amount, key] if key else amount)
    return f"paid {key}".strip()


@workflow.defn
class Refunds:
    @workflow.run
    async def run(self, kind: str) -> str:
        tool = integration.workflow.activity_as_tool(pay, start_to_close_timeout=timedelta(seconds=30))
        billing = Agent("billing", instructions=prompt("billing"), model=MODEL, tools=[tool])
        return (await Runner.run(billing, "Refund my order.")).final_output


def plugins():
    provider = OpenAIProvider(base_url=URL, api_key="none", use_responses=False)
    return [integration.OpenAIAgentsPlugin(model_provider=provider)]


WORKFLOWS = [Refunds]
ACTIVITIES = [pay]
