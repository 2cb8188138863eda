"""Temporal: an agent in a workflow pays twice, and the second payment is refused. Its plan is scripted.

It needs the `temporal` command, and starts a development server on the loopback address.
"""

import asyncio
import shutil
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Worker

import mawl

POLICY = mawl.Policy(
    version=1,
    agents={"billing": {"tools": ["send_refund"]}},
    rules=[{"id": "cap", "effect": "deny", "tool": "send_refund", "when": {"sum.args.amount": {"gt": 100}}}],
)

mawl.instrument(POLICY)


@activity.defn
@mawl.tool
async def send_refund(amount: int) -> str:
    return f"Sent {amount}."


@mawl.agent
async def billing(amounts: list[int]) -> list[str]:
    said = []
    for amount in amounts:
        try:
            limit = timedelta(seconds=30)
            said.append(await workflow.execute_activity(send_refund, amount, start_to_close_timeout=limit))
        except mawl.PolicyDenied as denied:
            said.append(str(denied))
    return said


@workflow.defn
class Refunds:
    @workflow.run
    async def run(self, amounts: list[int]) -> list[str]:
        return await billing(amounts)


async def main() -> None:
    program = shutil.which("temporal")
    if program is None:
        raise SystemExit("Put the `temporal` command on the PATH.")
    offline = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=program, dev_server_extra_args=offline
    )
    async with (
        server,
        Worker(server.client, task_queue="desk", workflows=[Refunds], activities=[send_refund]),
    ):
        print(
            *await server.client.execute_workflow(Refunds.run, [60, 50], id="4417", task_queue="desk"),
            sep="\n",
        )
    print("The plan is scripted. Now try: mawl evaluate last")


if __name__ == "__main__":
    asyncio.run(main())
    time.sleep(0.5)  # Temporal's threads can abort a process that exits at once: temporalio/sdk-python#300
