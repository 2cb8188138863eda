"""The billing agent that a2a_app.py starts. It has no model: its steps are scripted."""

import socket
import sys

import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from starlette.applications import Starlette

import mawl

V1 = hasattr(types, "StreamResponse")  # this runs on the SDK's 0.3 too, whose types differ
if V1:
    from a2a.helpers import new_text_message
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
else:
    from a2a.server.apps import A2AStarletteApplication
    from a2a.utils import new_agent_text_message as new_text_message

# On its own, billing may use these two tools. A caller can only narrow that.
POLICY = {
    "version": 1,
    "agents": {"billing": {"tools": ["get_balance", "send_refund"]}},
    "rules": [{"id": "closed", "effect": "deny", "tool": "get_balance", "when": {"args.year": {"lt": 2020}}}],
}


@mawl.tool
def get_balance(year: int) -> str:
    return f"The balance for {year} is 42.50."


@mawl.tool
def send_refund(amount: float) -> str:
    return f"Refunded {amount}."


class Billing(AgentExecutor):
    async def execute(self, context, event_queue):
        lines = []
        for tool, argument in [(get_balance, 2015), (get_balance, 2026), (send_refund, 42.5)]:
            try:
                lines.append(tool(argument))
            except mawl.PolicyDenied as denied:
                lines.append(str(denied))
        await event_queue.enqueue_event(new_text_message("\n".join(lines)))

    async def cancel(self, context, event_queue):
        pass


mawl.instrument(policy=mawl.Policy.model_validate(POLICY))

listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
interface = {"url": url, "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
card = types.AgentCard(
    name="billing",
    description="Settles accounts.",
    version="1",
    capabilities={"streaming": True},
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[{"id": "settle", "name": "Settle", "description": "Settles an order.", "tags": ["payments"]}],
    **({"supported_interfaces": [interface]} if V1 else {"url": url}),
)
if V1:
    handler = DefaultRequestHandler(Billing(), InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
else:
    app = A2AStarletteApplication(card, DefaultRequestHandler(Billing(), InMemoryTaskStore())).build()
print(url, flush=True)
try:
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
except KeyboardInterrupt:
    sys.exit(0)
