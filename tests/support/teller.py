"""An A2A agent that does what each word of a message says. Run as a script, it is a server under a policy."""

import asyncio
import socket
import sys
from pathlib import Path

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette

import mawl


class Teller(AgentExecutor):
    """A word is a tool to call, unless it is one of `reply`, `ask`, `crash` and `stall`."""

    def __init__(self, note):
        self.note = note

    async def execute(self, context, event_queue):
        words = context.get_user_input().split()
        if words == ["reply"]:
            return await event_queue.enqueue_event(new_text_message("Here."))
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        for index, word in enumerate(words):
            if word == "ask":
                return await task.requires_input(new_text_message("Which order?"))
            if word == "crash":
                raise RuntimeError("out of order")
            if word == "stall":
                await asyncio.Event().wait()
            await task.add_artifact([new_text_part(self.use(word))], "answer", append=index > 0)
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
    return AgentCard(
        name=name,
        description="Settles accounts.",
        version="1",
        supported_interfaces=[
            AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"),
            AgentInterface(url=url, protocol_binding="HTTP+JSON", protocol_version="1.0"),
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="settle", name="Settle", description="Settles an order.", tags=["payments"])],
    )


def app(card, note, kind=DefaultRequestHandler):
    handler = kind(Teller(note), InMemoryTaskStore(), card)
    routes = [*create_jsonrpc_routes(handler, "/rpc"), *create_rest_routes(handler)]
    return Starlette(routes=[*create_agent_card_routes(card), *routes])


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
