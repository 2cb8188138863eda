"""A chat service whose agent can send refunds. The model is scripted unless CHAT_MODEL names a real one."""

import os
import re
from pathlib import Path
from typing import Annotated

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection
from pydantic_ai import Agent, ModelResponse, RunContext, TextPart, ToolCallPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

import mawl

USERS = {"Bearer ann-token": "ann", "Bearer bob-token": "bob"}  # in place of your own sign-in


def scripted(messages, _):
    """Refunds whatever amount it is asked for, and then repeats what the tool said."""
    last = messages[-1].parts[-1]
    if isinstance(last, UserPromptPart) and (amount := re.search(r"\d+(\.\d+)?", last.content)):
        return ModelResponse([ToolCallPart("send_refund", {"amount": float(amount[0])})])
    return ModelResponse([TextPart(f"(scripted) {last.content}")])


model = os.environ.get("CHAT_MODEL") or FunctionModel(scripted, model_name="scripted-model")
support = Agent(model, name="support", deps_type=str, instructions="Help customers with refunds.")


@support.tool
def send_refund(context: RunContext[str], amount: float) -> str:
    """Send money back to the customer."""
    with Path("refunds.csv").open("a") as ledger:
        print(f"{context.deps},{amount},{os.getpid()}", file=ledger)
    return f"Sent {amount:g}."


def user_of(request):
    return USERS.get(request.headers.get("authorization"))


app = FastAPI()
app.add_middleware(mawl.web.ASGIMiddleware, scope=lambda scope: {"user": user_of(HTTPConnection(scope))})


@app.post("/chat")
async def chat(request: Request, message: Annotated[str, Body(embed=True)]):
    if (user := user_of(request)) is None:
        raise HTTPException(401)
    try:
        return {"reply": (await support.run(message, deps=user)).output}
    except mawl.PolicyDenied as denied:  # a model call: a refused tool call is answered to the model
        raise HTTPException(429, str(denied)) from None
