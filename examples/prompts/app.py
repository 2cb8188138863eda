"""One agent on Pydantic AI, with the version of its prompt that the argument names.

    mawl run --out before.json app.py 1.0.0
    mawl run --out after.json app.py 1.1.0
    mawl compare before.json after.json

The model is scripted, with a script for each version. That shows the report, and nothing about the prompts.
"""

import os
import sys
from pathlib import Path

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import mawl
from mawl.demo.model import MODEL, ScriptedModel

HERE = Path(__file__).parent
CHECK = [("check_fraud", {"order_id": "4417"})]
REFUND = [("send_refund", {"order_id": "4417", "amount": 40})]
SCRIPTS = {"1.0.0": [REFUND, "The refund was refused."], "1.1.0": [CHECK, REFUND, "We refunded 40 dollars."]}


def check_fraud(order_id: str) -> str:
    return "clear"


def send_refund(order_id: str, amount: float) -> str:
    return "sent"


mawl.instrument(HERE / "policy.yaml")
prompt = mawl.prompts.load(HERE / "prompts").get("billing", *sys.argv[1:2])

with ScriptedModel({"billing": SCRIPTS[prompt.version]}) as scripted:
    billing = Agent(
        OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=scripted.url, api_key="none")),
        name="billing",
        instructions=prompt.render(shop="Acme"),
        tools=[check_fraud, send_refund],
    )
    print(billing.run_sync("Order 4417 never came.").output)
