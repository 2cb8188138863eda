"""Results as `gen_ai.evaluation.result` log events in OTLP/JSON, each tied to the span that it judges."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl._internal.urls import below, check_url
from mawl.errors import MawlError
from mawl.evaluation.posting import Unanswered, post
from mawl.evaluation.results import SCORING, RunResult

if TYPE_CHECKING:
    from mawl.traces.model import Run

_BATCH = 500
_TIMEOUT = 10.0


def events_of(run: Run, result: RunResult) -> Iterator[dict[str, Any]]:
    """The score, each measured dimension, each finding, and each of the judge's ratings."""
    root = run.steps[0].span_id
    now = str(time.time_ns())

    def event(name: str, span_id: str, score: float | None, label: str | None, why: str) -> dict[str, Any]:
        values = {
            semconv.EVALUATION_NAME: {"stringValue": f"mawl.{name}"},
            semconv.EVALUATION_SCORE: None if score is None else {"doubleValue": score},
            semconv.EVALUATION_LABEL: None if label is None else {"stringValue": label},
            semconv.EVALUATION_EXPLANATION: {"stringValue": why.encode(errors="replace").decode()},
            semconv.EVALUATION_SCORING: {"intValue": str(SCORING)},
        }
        return {
            "eventName": semconv.EVALUATION_EVENT,
            "timeUnixNano": now,
            "observedTimeUnixNano": now,
            "traceId": run.id,
            "spanId": span_id,
            "attributes": [{"key": key, "value": value} for key, value in values.items() if value],
        }

    basis = f"{result.measured} of {len(result.dimensions)} dimensions measured"
    yield event("score", root, result.score, "not_measured" if result.score is None else None, basis)
    for name, dimension in result.dimensions.items():
        if dimension.score is not None:
            yield event(name, root, dimension.score, None, dimension.evidence)
    for finding in result.findings:
        span_id = finding.span_ids[-1] if finding.span_ids else root
        yield event(f"finding.{finding.rule}", span_id, None, finding.severity, finding.message)
    for name, opinion in result.judge.criteria.items() if result.judge else ():
        if opinion.score is not None:
            yield event(f"judge.{name}", root, opinion.score, None, opinion.explanation)


class EventSink:
    """Appends events to a file, or sends them to an OTLP/HTTP base URL. `close` says if any were lost."""

    def __init__(self, destination: str) -> None:
        is_url = "://" in destination
        self._url = below(check_url(destination, "the events' address"), "/v1/logs") if is_url else None
        self._path = Path(destination)
        self._waiting: dict[str | None, list[dict[str, Any]]] = {}
        self._count = 0
        self._failure: str | None = None

    def add(self, run: Run, result: RunResult) -> None:
        if self._failure is None:
            events = list(events_of(run, result))
            self._waiting.setdefault(run.service, []).extend(events)
            self._count += len(events)
            if self._count >= _BATCH:
                self._flush()

    def close(self) -> None:
        if self._count:
            self._flush()
        if self._failure:
            raise MawlError(f"evaluation events were not delivered: {self._failure}")

    def _flush(self) -> None:
        logs = [_resource_logs(service, events) for service, events in self._waiting.items()]
        body = json.dumps({"resourceLogs": logs}, separators=(",", ":")).encode()
        self._waiting, self._count = {}, 0
        try:
            if self._url is None:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    file.write(body + b"\n")
            elif rejected := _rejected(post(self._url, body, _headers(), _TIMEOUT)):
                self._failure = f"the receiver rejected {rejected} of them"
        except Unanswered as error:
            self._failure = str(error)
        except OSError as error:
            self._failure = f"cannot write {self._path}: {error.strerror}"


def _resource_logs(service: str | None, events: list[dict[str, Any]]) -> dict[str, Any]:
    named = [{"key": "service.name", "value": {"stringValue": service}}] if service else []
    scoped = {"scope": {"name": semconv.SCOPE}, "schemaUrl": semconv.SCHEMA_URL, "logRecords": events}
    return {"resource": {"attributes": named}, "scopeLogs": [scoped]}


def _headers() -> dict[str, str]:
    from opentelemetry.util.re import parse_env_headers

    written = os.environ.get("OTEL_EXPORTER_OTLP_LOGS_HEADERS") or os.environ.get(
        "OTEL_EXPORTER_OTLP_HEADERS", ""
    )
    return dict(parse_env_headers(written, liberal=True))


def _rejected(answer: bytes) -> int:
    try:
        return int(json.loads(answer)["partialSuccess"]["rejectedLogRecords"])
    except (ValueError, LookupError, TypeError):
        return 0
