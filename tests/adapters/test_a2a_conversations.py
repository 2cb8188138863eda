"""A context is a conversation of the agent that serves it."""

import asyncio
import uuid

import pytest
from a2a import types
from a2a.auth.user import User
from a2a.server.context import ServerCallContext

from support import teller
from support.teller import V1
from support.traced import deny

pytestmark = pytest.mark.parametrize(
    "kind",
    ["DefaultRequestHandler", pytest.param("LegacyRequestHandler", marks=pytest.mark.needs("a2a-sdk>=1"))],
)
TAINTED = {
    "tools": {"read": {"output": "untrusted"}},
    "rules": [deny(tool="pay", when={"context.tainted": {"eq": True}})],
}


class Customer(User):
    is_authenticated, user_name = True, None

    def __init__(self, name):
        self.user_name = name


class Desk:
    def __init__(self, kind):
        self.ran = []
        self.handler = teller.handler(teller.card("http://127.0.0.1:1"), teller.Teller(self.ran.append), kind)

    async def send(self, words, user="ann", **ids):
        role = types.Role.ROLE_USER if V1 else types.Role.user
        message = types.Message(message_id=str(uuid.uuid4()), role=role, parts=[{"text": words}], **ids)
        request = (types.SendMessageRequest if V1 else types.MessageSendParams)(message=message)
        caller = ServerCallContext(user=Customer(user), state={"headers": {}})
        return await self.handler.on_message_send(request, caller)


def test_a_context_keeps_its_taint_after_a_restart_and_for_its_own_user_alone(traced, kind):
    async def main():
        context = (await Desk(kind).send("read")).context_id
        desk = Desk(kind)
        await desk.send("pay again", context_id=context)
        await desk.send("pay bob", user="bob", context_id=context)
        await desk.send("pay other")
        return desk.ran

    traced(**TAINTED)
    assert asyncio.run(main()) == ["again", "pay", "bob", "pay", "other"]


def test_an_answer_to_a_question_is_the_same_run_and_a_new_task_is_not(traced, kind):
    async def main():
        desk = Desk(kind)
        task = await desk.send("check ask")
        await desk.send("pay pay", context_id=task.context_id, task_id=task.id)
        await desk.send("pay check", context_id=task.context_id)
        return desk.ran

    budget = {"budget": {"tool_calls": 2}}  # before 1.0 an agent goes by its executor's class
    traced(agents=dict.fromkeys(("billing", "Teller"), budget), tools={"pay": {"after": ["check"]}})
    assert asyncio.run(main()) == ["check", "pay", "check"]
    assert traced.denials == ["budget.tool_calls", "after"]
