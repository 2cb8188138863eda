"""Getting a batch through, even if the endpoint objects to part of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from mawl.export import request
from mawl.export.transports import Failure, Objection, Transport, Unavailable

BATCH_BYTES = 2 * 2**20  # half of what a gRPC server takes by default
_MAX_OBJECTIONS = 64  # in a row: an endpoint that takes nothing is not asked about every span


@dataclass(slots=True)
class Outcome:
    sent: int = 0
    discarded: int = 0  # the endpoint took the request and threw these away, without saying which
    rejected: list[bytes] = field(default_factory=list)  # the endpoint objects to each of these
    left: list[bytes] = field(default_factory=list)  # not taken, through no fault of their own
    failure: Failure | None = None

    @property
    def worth_retrying(self) -> bool:
        return isinstance(self.failure, Unavailable)


def deliver(transport: Transport, lines: list[bytes]) -> Outcome:
    """Send spans, one a line. A batch that meets an objection is halved until the cause stands alone."""
    outcome, parts, objections = Outcome(), [lines], 0
    while parts:
        part = parts.pop()
        try:
            discarded = min(max(_send(transport, part), 0), len(part))
        except Failure as failure:
            outcome.failure = failure
            objections += 1
            if not isinstance(failure, Objection) or objections > _MAX_OBJECTIONS:
                outcome.left = [line for rest in (part, *reversed(parts)) for line in rest]
                break
            if len(part) == 1:
                outcome.rejected += part
            else:
                parts += part[len(part) // 2 :], part[: len(part) // 2]
        else:
            objections = 0
            outcome.sent += len(part) - discarded
            outcome.discarded += discarded
    return outcome


def _send(transport: Transport, lines: list[bytes]) -> int:
    try:
        return transport.send(request.merged(lines))
    except request.MALFORMED:
        raise Objection("not a valid OTLP span") from None
