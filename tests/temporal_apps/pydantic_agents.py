"""Pydantic AI's agents in a workflow, with a scripted model behind the real `openai` client."""

from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.durable_exec import temporal
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from temporalio import workflow

from temporal_apps import bank

with workflow.unsafe.imports_passed_through():
    from support.model import MODEL, prompt
    from temporal_apps.scripted import URL

model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=URL, api_key="none"))
researcher = Agent(model, name="researcher", instructions=prompt("researcher"))


async def pay(amount: int, key: str = "") -> str:
    bank.record([amount, key] if key else amount)
    return f"paid {key}".strip()


async def ask_researcher(task: str) -> str:
    return (await researcher.run(task)).output


def billing(name, **options):
    prefixed = FunctionToolset([pay], id="bank").prefixed("bank")
    tools = [pay, ask_researcher]
    return Agent(
        model, name=name, instructions=prompt("billing"), tools=tools, toolsets=[prefixed], **options
    )


researcher.tool_plain(pay)
AGENTS = {"wrapped": temporal.TemporalAgent(billing("billing"), name="wrapped")}
if hasattr(temporal, "TemporalDurability"):
    AGENTS["capability"] = billing("billing", capabilities=[temporal.TemporalDurability()])


@workflow.defn
class Refunds(temporal.PydanticAIWorkflow):
    __pydantic_ai_agents__ = tuple(AGENTS.values())

    @workflow.run
    async def run(self, kind: str) -> str:
        return (await AGENTS[kind].run("Refund my order.")).output


WORKFLOWS = [Refunds]
ACTIVITIES = []


def plugins():
    return [temporal.PydanticAIPlugin()]
