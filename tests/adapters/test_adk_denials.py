"""A denial breaks no callback of ADK's, and a denied model is not reached as a fallback."""

import asyncio

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.genai import errors, types

import mawl
from conformance.drivers.adk import converse
from support.traced import deny

asked = []


class Scripted(BaseLlm):
    """Asks for each refund in turn, and then repeats the last result."""

    amounts: tuple = ()

    async def generate_content_async(self, llm_request, stream=False):
        asked.append(self.model)
        if self.model == "down":
            raise errors.ServerError(503, {})
        results = [part.function_response for said in llm_request.contents for part in said.parts]
        results = [result.response for result in results if result]
        if len(results) < len(self.amounts):
            part = types.Part.from_function_call(name="refund", args={"amount": self.amounts[len(results)]})
        else:
            part = types.Part(text=str(results[-1:]))
        yield LlmResponse(content=types.Content(role="model", parts=[part]))


def refund(amount: int) -> dict:
    """Send money back."""
    return {"receipt": amount}


@pytest.mark.parametrize("place", ["agent", "plugin"])
def test_a_callback_that_reads_a_result_does_not_break_on_a_denial(traced, place):
    receipts = []

    class Filing(BasePlugin):
        async def after_tool_callback(self, *, result, **_):
            receipts.append(result["receipt"])

    def file(tool, args, tool_context, tool_response):
        receipts.append(tool_response["receipt"])

    agent = LlmAgent(name="billing", model=Scripted(model="m", amounts=(40, 500)), tools=[refund])
    agent.after_tool_callback = file if place == "agent" else None
    runner = InMemoryRunner(agent, plugins=[Filing("filing")] if place == "plugin" else [])
    traced(rules=[deny(tool="refund", when={"args.amount": {"gt": 100}})])
    events = asyncio.run(runner.run_debug("Refund my orders.", quiet=True))

    assert receipts == [40]
    assert "not today" in events[-1].content.parts[0].text


@pytest.mark.needs("google-adk>=2.17")
@pytest.mark.filterwarnings("ignore:.*EXPERIMENTAL")
@pytest.mark.parametrize("mode", ["async", "stream"])
def test_a_denied_model_is_not_reached_as_a_fallback(traced, mode):
    from google.adk.models import FallbackModel

    def clerk(spare):
        return LlmAgent(
            name="clerk", model=FallbackModel(models=[Scripted(model="down"), Scripted(model=spare)])
        )

    asked.clear()
    traced(rules=[deny(model="overseas")])
    converse(clerk("local"), "Hello", mode)
    with pytest.raises(mawl.PolicyDenied):
        converse(clerk("overseas"), "Hello", mode)

    assert asked == ["down", "local", "down"]
    assert len(traced.decided("gen_ai.operation.name", "generate_content")) == 2
