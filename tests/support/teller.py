"""An A2A agent that does what each word of a message says. Run as a script, it is a server under a policy."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from a2a import types
from a2a.server import request_handlers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.routing import Route

import mawl

V1 = hasattr(types, "StreamResponse")  # 1.0 replaced every type

if V1:
    from a2a.helpers import new_task_from_user_message as new_task
    from a2a.helpers import new_text_message
    from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
else:
    from a2a.server.apps import A2AStarletteApplication
    from a2a.server.apps.rest.rest_adapter import RESTAdapter
    from a2a.utils import new_agent_text_message as new_text_message
    from a2a.utils import new_task


class Teller(AgentExecutor):
    """A word is a tool to call, unless it is one of `reply`, `ask`, `crash` and `stall`."""

    def __init__(self, note):
        self.note = note

    async def execute(self, context, event_queue):
        words = context.get_user_input().split()
        if words == ["reply"]:
            return await event_queue.enqueue_event(new_text_message("Here."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        for index, word in enumerate(words):
            if word == "ask":
                final = {} if V1 else {"final": True}
                return await task.requires_input(new_text_message("Which order?"), **final)
            if word == "crash":
                raise RuntimeError("out of order")
            if word == "stall":
                await asyncio.Event().wait()
            await task.add_artifact([types.Part(text=self.use(word))], "answer", append=index > 0)
        return await task.complete()

    def use(self, name):
        try:
            mawl.tool(name=name)(lambda: self.note(name))()
        except mawl.PolicyDenied as denied:
            return f"{name}: {denied.decision.rule}. "
        return f"{name}: done. "

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(url, name="billing"):
    bindings = {"JSONRPC": f"{url}/rpc", "HTTP+JSON": url}.items()
    if V1:
        offered = [{"url": at, "protocol_binding": kind, "protocol_version": "1.0"} for kind, at in bindings]
        where = {"supported_interfaces": offered}
    else:
        offered = [{"url": at, "transport": kind} for kind, at in bindings]
        where = {"url": f"{url}/rpc", "additional_interfaces": offered}
    return types.AgentCard(
        name=name,
        description="Settles accounts.",
        version="1",
        capabilities={"streaming": True},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": "settle", "name": "Settle", "description": "Settles an order.", "tags": ["payments"]}],
        **where,
    )


def handler(card, executor, kind="DefaultRequestHandler"):
    return getattr(request_handlers, kind)(executor, InMemoryTaskStore(), *[card] * V1)


def app(card, note, kind="DefaultRequestHandler"):
    served = handler(card, Teller(note), kind)
    if V1:
        return Starlette(routes=[*create_jsonrpc_routes(served, "/rpc"), *create_rest_routes(served)])
    rest = [
        Route(path, serve, methods=[verb])
        for (path, verb), serve in RESTAdapter(card, served).routes().items()
    ]
    return Starlette(routes=[*A2AStarletteApplication(card, served).routes(rpc_url="/rpc"), *rest])


def _serve(folder):
    def note(name):
        with (folder / "ran").open("a") as ran:
            print(name, file=ran)

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    served = app(card(url), note)
    mawl.instrument(folder / "policy.json", folder / "server.json")
    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(served, log_level="warning")).run([listener])


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
