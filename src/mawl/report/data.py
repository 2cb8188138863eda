"""The views for programs: the JSON report, and a run's steps as JSON.

The report is `evaluation.results.Report`. A run's `status` is `completed`, `failed`, `blocked` (a denial
ended it) or `incomplete`. Its `findings` come worst first, and its `tool_calls` count the calls that ran,
without delegation tools and a framework's own. `summary.skipped_spans` were in traces with no agent, tool or
model span.
"""

from __future__ import annotations

import json
from typing import IO, Any

import msgspec

from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.results import SCHEMA, SCORING
from mawl.traces.model import Run, Step

_encoder = msgspec.json.Encoder(enc_hook=str)


def encode(value: object) -> str:
    try:
        return _encoder.encode(value).decode()
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can escape and UTF-8 cannot hold
        return json.dumps(msgspec.to_builtins(value, enc_hook=str))


def as_text(content: Any) -> str:
    return content if isinstance(content, str) else encode(content)


def write_report(out: IO[str], evaluation: Evaluation) -> None:
    """One run to a line, as each is scored. The summary comes last, since it needs them all."""
    before = opening = f'{{"schema":{SCHEMA},"scoring":{SCORING},"runs":[\n'
    for _, result in evaluation:
        out.write(before + encode(result))
        before = ",\n"
    out.write(f'{opening if before is opening else ""}\n],"summary":{encode(evaluation.summary)}}}\n')


def describe_run(run: Run, content: bool) -> dict[str, Any]:
    """A flat list with parents' ids, since a nested one could be deeper than a parser allows."""
    return {
        "id": run.id,
        "status": run.status,
        "service": run.service,
        "spans": run.span_count,
        "steps": [_describe(step, content) for step in run.steps],
    }


def _describe(step: Step, content: bool) -> dict[str, Any]:
    link = step.delegation
    return {
        "span_id": step.span_id,
        "parent_id": step.parent and step.parent.span_id,
        "kind": step.kind,
        "name": step.name,
        "agent": step.agent and step.agent.name,
        "start_unix_nano": step.start,
        "seconds": (step.end - step.start) / 1e9,
        "outcome": step.outcome,
        "error": step.error,
        "decision": step.ruling,
        "delegation": link
        and {"from": link.source, "to": link.target, "mode": link.mode, "depth": link.depth},
        "usage": step.usage,
        **(
            {"input": step.input, "output": step.output, "error_message": step.error_message}
            if content
            else {}
        ),
    }
