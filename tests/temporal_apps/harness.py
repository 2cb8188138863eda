"""A real dev server on the loopback address, and workers with the real sandbox.

`python -m temporal_apps.harness ADDRESS QUEUE POLICY` is a worker for the activities of `plain`. It stops
when its input is closed.
"""

import asyncio
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from datetime import timedelta

from temporalio.client import Client
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Replayer, Worker

import mawl


@contextmanager
def dev_server():
    program = shutil.which("temporal")
    assert program, "These tests need `temporal` on the PATH: conda-forge has it as temporalio-cli."
    options = ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server = runner.run(
            WorkflowEnvironment.start_local(
                ip="127.0.0.1", dev_server_existing_path=program, dev_server_extra_args=options
            )
        )
        try:
            yield server.client.service_client.config.target_host
        finally:
            runner.run(server.shutdown())


class Harness:
    """Unless it is `cached`, a workflow is unloaded after each step, and replayed for the next."""

    def __init__(self, address, app, *, cached=False, queue=None):
        self.address, self.app, self.cached = address, app, cached
        self.queue = queue or str(uuid.uuid4())
        self.history = None

    @asynccontextmanager
    async def working(self, **options):
        self.client = await Client.connect(self.address, **self._plugins())
        with ThreadPoolExecutor(2) as threads:
            defaults = {
                "workflows": self.app.WORKFLOWS,
                "activities": self.app.ACTIVITIES,
                "activity_executor": threads,
                "max_concurrent_activities": 2,
                "max_cached_workflows": 10 if self.cached else 0,
                "workflow_failure_exception_types": [Exception],  # or a fault would be retried for ever
                "debug_mode": True,  # a busy machine is no deadlock
            }
            async with Worker(self.client, task_queue=self.queue, **defaults | options):
                yield

    async def start(self, name, *args):
        return await self.client.start_workflow(
            name,
            args=args,
            id=str(uuid.uuid4()),
            task_queue=self.queue,
            execution_timeout=timedelta(seconds=120),
            task_timeout=timedelta(seconds=60),
        )

    async def finish(self, handle):
        result = await handle.result()
        self.history = await handle.fetch_history()
        return result

    def run(self, name, *args, **options):
        async def main():
            async with self.working(**options):
                return await self.finish(await self.start(name, *args))

        return asyncio.run(main())

    def replay(self):
        """Raises if the last workflow's code no longer does what its history says."""
        replayer = Replayer(workflows=self.app.WORKFLOWS, debug_mode=True, **self._plugins())
        asyncio.run(replayer.replay_workflow(self.history))

    def stored(self):
        """All that the server keeps of the last workflow."""
        return b"".join(event.SerializeToString() for event in self.history.events)

    def _plugins(self):
        return {"plugins": self.app.plugins()} if hasattr(self.app, "plugins") else {}


async def work_on_activities(address, queue):
    from temporal_apps import plain

    async with Harness(address, plain, queue=queue).working(workflows=[]):
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    mawl.instrument(sys.argv[3], out="worker.jsonl")
    asyncio.run(work_on_activities(*sys.argv[1:3]))
