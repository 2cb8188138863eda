"""A workflow's calls are kept in its history, and what it starts is told who is calling."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NoReturn

from temporalio import worker, workflow

from mawl import gate
from mawl.gate import PolicyDenied, contextmanager, denial_in, durable
from mawl.patching import Proceed
from mawl_instrumentations.temporal import messages

_UNSET = inspect.signature(workflow.execute_activity).parameters["arg"].default


class History:
    def replaying(self) -> bool:
        return workflow.unsafe.is_replaying()

    def position(self) -> int:
        return workflow.info().get_current_history_length()

    def time_ns(self) -> int:
        return workflow.time_ns()

    def mark(self, fact: str) -> bool:
        return workflow.patched(fact)

    @contextmanager
    def unrestricted(self) -> Iterator[None]:
        with workflow.unsafe.sandbox_unrestricted(), workflow.unsafe.imports_passed_through():
            yield


class Inbound(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        info = outbound.info()
        self._journal = durable.Journal(info.run_id, History())
        self._receipt = messages.received(info.headers, info.workflow_id, from_own_worker=bool(info.parent))
        super().init(Outbound(outbound))

    async def execute_workflow(self, input: worker.ExecuteWorkflowInput) -> Any:
        with self._hosting():
            result = await super().execute_workflow(input)
        return messages.with_report(result, self._receipt, workflow.payload_converter())

    async def handle_signal(self, input: worker.HandleSignalInput) -> None:
        with self._hosting():
            await super().handle_signal(input)

    async def handle_update_handler(self, input: worker.HandleUpdateInput) -> Any:
        with self._hosting():
            return await super().handle_update_handler(input)

    @contextmanager
    def _hosting(self) -> Iterator[None]:
        try:
            with self._journal.hosting(), self._receipt.active() if self._receipt else nullcontext():
                yield
        except (PolicyDenied, ExceptionGroup) as error:
            if denied := denial_in(error):
                raise messages.failure(denied, self._receipt) from None
            raise


class Outbound(worker.WorkflowOutboundInterceptor):
    _started = 0

    def start_activity(self, input: worker.StartActivityInput) -> Any:
        return self._activity(input).follow(super().start_activity(input))

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> Any:
        return self._activity(input).follow(super().start_local_activity(input))

    async def start_child_workflow(self, input: worker.StartChildWorkflowInput) -> Any:
        request = self._request(input, input.id)
        return request.follow(await super().start_child_workflow(input))

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        """The next run has the same caller as this one."""
        if header := workflow.info().headers.get(messages.HEADER):
            input.headers = {**input.headers, messages.HEADER: header}
        super().continue_as_new(input)

    def _activity(
        self, input: worker.StartActivityInput | worker.StartLocalActivityInput
    ) -> messages.Request:
        return self._request(input, f"{workflow.info().workflow_id} {input.activity}")

    def _request(self, input: object, purpose: str) -> messages.Request:
        self._started += 1
        return messages.Request(input, purpose, reply_to=f"{workflow.info().run_id}/{self._started}")


def create(proceed: Proceed, det: worker.WorkflowInstanceDetails) -> Any:
    return proceed(det=replace(det, interceptor_classes=[Inbound, *det.interceptor_classes]))


async def execute_activity(proceed: Proceed, activity: Any, arg: object, args: Sequence[object]) -> Any:
    """A tool is decided where its run's accounts are, so that calls made side by side see each other."""
    call = durable.call_for(activity, args if arg is _UNSET else [arg])
    return await (gate.arun(call, proceed) if isinstance(call, gate.ToolCall) else proceed())
