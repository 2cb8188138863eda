"""What mawl adds to Temporal's messages: a header on a request, and a report on a result or a refusal."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from weakref import WeakValueDictionary

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError

from mawl.gate import Decision, PolicyDenied, durable, hops
from mawl.patching import Proceed

HEADER = "mawl-caller"
REPORT = "mawl-report"  # a key in a payload's metadata, which converters pass over
DENIED = "PolicyDenied"  # the type of an `ApplicationError`

_awaited: WeakValueDictionary[str, Request] = WeakValueDictionary()


class Request:
    """An activity or workflow that is being started. Making one adds the header, inside a run."""

    def __init__(self, sent: Any, purpose: str, reply_to: str | None = None) -> None:
        self._id = reply_to
        self.report: bytes | None = None
        self._dispatch = durable.Dispatch(reply_to) if hops.in_run() else None
        if self._dispatch:
            header = Payload(metadata={"encoding": b"binary/plain"}, data=self._dispatch.header(purpose))
            sent.headers = {**sent.headers, HEADER: header}

    def follow(self, handle: asyncio.Future[Any]) -> Any:
        """This callback is the first, so it has run by the time that the workflow's code gets the result."""
        if self._dispatch and self._id:
            _awaited[self._id] = self
            handle.add_done_callback(self._done)
        return handle

    def _done(self, handle: asyncio.Future[Any]) -> None:
        assert self._dispatch
        error = None if handle.cancelled() else handle.exception()
        failure = error.__cause__ if error else None
        if isinstance(failure, ApplicationError) and failure.type == DENIED and failure.details:
            (told,) = failure.details
            # The gate finds a refusal among an error's causes, and has the framework show it to the model.
            failure.__cause__ = PolicyDenied(Decision(**told["decision"]), told["subject"])
            self.report = told["report"].encode()
        if self.report:
            self._dispatch.settle(self.report)


def received(
    headers: Mapping[str, Payload], purpose: str, *, from_own_worker: bool
) -> durable.Receipt | None:
    if HEADER not in headers:
        return None
    return durable.Receipt(headers[HEADER].data, purpose, from_own_worker=from_own_worker)


def with_report(result: object, receipt: durable.Receipt | None, converter: PayloadConverter) -> object:
    """A result has no headers, so the report goes in its payload."""
    if not (receipt and (report := receipt.report())):
        return result
    (payload,) = converter.to_payloads([result])
    payload.metadata[REPORT] = f"{report[0]} ".encode() + report[1]
    return RawValue(payload)


def read_payloads(proceed: Proceed, payloads: Sequence[Payload]) -> Any:
    if _awaited and len(payloads) == 1 and REPORT in payloads[0].metadata:
        sender, _, report = payloads[0].metadata[REPORT].partition(b" ")
        if request := _awaited.get(sender.decode()):
            request.report = report
    return proceed()


def failure(denied: PolicyDenied, receipt: durable.Receipt | None) -> ApplicationError:
    """Temporal would try again for ever after any other error."""
    _, report = (receipt and receipt.report()) or ("", b"")
    told = {"decision": asdict(denied.decision), "subject": denied.subject, "report": report.decode()}
    return ApplicationError(str(denied), told, type=DENIED, non_retryable=True)
