"""Sends a batch, and isolates any spans in it that the endpoint rejects."""

from __future__ import annotations

from dataclasses import dataclass, field

from mawl.export.transports import BatchRejected, Failure, Grpc, Http, Unavailable
from mawl.otlp import request

BATCH_BYTES = 2 * 2**20  # half of what a gRPC server takes by default
_MAX_REJECTIONS = 64  # in a row: an endpoint that takes nothing is not asked about every span


@dataclass(slots=True)
class Outcome:
    sent: int = 0
    discarded: int = 0  # the endpoint took the request and threw these away, without saying which
    rejected: list[bytes] = field(default_factory=list)  # the endpoint rejected each of these alone
    left: list[bytes] = field(default_factory=list)  # not sent, because of `failure`
    failure: Failure | None = None

    @property
    def worth_retrying(self) -> bool:
        return isinstance(self.failure, Unavailable)


def deliver(transport: Http | Grpc, lines: list[bytes]) -> Outcome:
    """Send spans, one a line. A rejected batch is halved until each bad span is alone."""
    outcome, parts, rejections = Outcome(), [lines], 0
    while parts:
        part = parts.pop()
        try:
            discarded = min(max(_send(transport, part), 0), len(part))
        except Failure as failure:
            outcome.failure = failure
            rejections += 1
            if not isinstance(failure, BatchRejected) or rejections > _MAX_REJECTIONS:
                outcome.left = [line for rest in (part, *reversed(parts)) for line in rest]
                break
            if len(part) == 1:
                outcome.rejected += part
            else:
                parts += part[len(part) // 2 :], part[: len(part) // 2]
        else:
            rejections = 0
            outcome.sent += len(part) - discarded
            outcome.discarded += discarded
    return outcome


def _send(transport: Http | Grpc, lines: list[bytes]) -> int:
    try:
        return transport.send(request.merged(lines))
    except request.MALFORMED:
        raise BatchRejected("not a valid OTLP span") from None
