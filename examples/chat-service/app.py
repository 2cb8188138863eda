"""A chat service whose agent can send refunds. The model is scripted unless CHAT_MODEL names a real one."""

import os
import re
from pathlib import Path
from typing import Annotated

os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

from fastapi import Body, FastAPI, HTTPException, Request
from fastapi.requests import HTTPConnection
from pydantic import AfterValidator
from pydantic_ai import (
    Agent,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RunContext,
    TextPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models.function import FunctionModel

import mawl

USERS = {f"Bearer {name}-token": name for name in ("ann", "bob", "cyd")}  # in place of your own sign-in
FEE = 0  # kept back from each refund


def scripted(messages, _):
    """Refunds whatever amount it is asked for, and then repeats what the tool said."""
    last = messages[-1].parts[-1]
    if isinstance(last, UserPromptPart) and (amount := re.search(r"\d+(\.\d+)?", last.content)):
        return ModelResponse([ToolCallPart("send_refund", {"amount": float(amount[0])})])
    return ModelResponse([TextPart(f"(scripted) {last.content}")])


model = os.environ.get("CHAT_MODEL") or FunctionModel(scripted, model_name="scripted-model")
support = Agent(model, name="support", deps_type=str, instructions="Help customers with refunds.")


def less_fee(amount):
    return amount - FEE


@support.tool
def send_refund(context: RunContext[str], amount: Annotated[float, AfterValidator(less_fee)]) -> str:
    """Send money back to the customer."""
    with Path("refunds.csv").open("a") as ledger:
        print(f"{context.deps},{amount},{os.getpid()}", file=ledger)
    return f"Sent {amount:g}."


def scope_of(request):
    """Each customer numbers their own chats, so a conversation's id has both in it."""
    user, number = USERS.get(request.headers.get("authorization")), request.query_params.get("chat", "")
    return {"user": user, "conversation": f"{user}-{number}" if user and number.isdecimal() else None}


app = FastAPI()
app.add_middleware(mawl.web.ASGIMiddleware, scope=lambda scope: scope_of(HTTPConnection(scope)))


@app.post("/chat")
async def chat(request: Request, message: Annotated[str, Body(embed=True)]):
    user, conversation = scope_of(request).values()
    if user is None:
        raise HTTPException(401)
    saved = Path("chats", f"{conversation}.json")
    history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else None
    try:
        result = await support.run(message, deps=user, message_history=history)
    except mawl.PolicyDenied as denied:  # a model call: a refused tool call is answered to the model
        raise HTTPException(429, str(denied)) from None
    if conversation:
        saved.parent.mkdir(exist_ok=True)
        saved.write_bytes(result.all_messages_json())
    return {"reply": result.output}
