"""Sessions whose history is stored, and workflows that are no hand-offs."""

import asyncio

import pytest
from agent_framework import HistoryProvider, InMemoryCheckpointStorage

from conformance.chat import QueuedModel
from conformance.chats.maf import Chat
from conformance.shop import CAP, Shop, refund


@pytest.fixture
def shop(traced):
    traced(rules=[CAP])
    with QueuedModel() as model:
        yield Shop(Chat, model)


class Stored(HistoryProvider):
    async def get_messages(self, session_id, **_):
        return []

    async def save_messages(self, session_id, messages, **_):
        pass


def test_a_session_whose_history_is_stored_goes_by_its_id(shop):
    for name, amount in ("ann", 60), ("bob", 70), ("ann", 61):
        chat = shop.chat(name)
        chat.agent.context_providers.append(Stored("stored"))
        shop.turn(chat, refund(amount))

    assert shop.ran == [60, 70]


def test_the_users_reply_to_a_hand_off_workflow_has_a_new_budget_and_the_same_cap(shop, traced):
    traced(agents={"billing": {"budget": {"tool_calls": 1}}}, rules=[CAP])
    chat = shop.chat(triage=True)
    shop.turn(chat, *shop.hand_off, refund(60))
    shop.turn(chat, refund(61), refund(40))

    assert shop.ran == [60, 40]


@pytest.mark.needs("agent-framework-core>=1.26")
def test_a_functional_workflow_resumes_from_its_checkpoint_and_starts_afresh_on_a_message(shop):
    from agent_framework import RunContext, step, workflow

    storage, agent = InMemoryCheckpointStorage(), shop.chat().agent

    @step(replay_key=lambda words: words)
    async def first(words: str) -> str:
        return (await agent.run(words)).text

    @workflow
    async def desk(words: str, ctx: RunContext) -> str:
        await first(words)
        await ctx.request_info("Sure?", response_type=str, request_id="sure")
        return (await agent.run(words)).text

    async def main():
        shop.model.queue.append(refund(60))
        await desk.build(checkpoint_storage=storage).run("Refund me.")
        paused = await storage.get_latest(workflow_name="desk")
        restarted = desk.build(checkpoint_storage=storage)
        shop.model.queue.append(refund(61))
        await restarted.run(checkpoint_id=paused.checkpoint_id, responses={"sure": "yes"})
        shop.model.queue.append(refund(70))
        await restarted.run("Refund me.")

    asyncio.run(main())

    assert shop.ran == [60, 70]
