"""What the model judge is shown of a run: its steps in order, redacted and cut to size."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mawl.content import Capture, Redaction, encode
from mawl.evaluation.evidence import caller_of

if TYPE_CHECKING:
    from mawl.traces.model import Run, Step

_ROOM = 48_000  # bytes of content in all, about 12,000 tokens
_MOST_STEPS = 160


def transcript(run: Run, redaction: Redaction | None = None) -> str | None:
    """One JSON object for each step, so that no content can pass for the frame. None without content."""
    models = [step for step in run.steps if step.is_turn]
    first, last = (models[0], models[-1]) if models else (None, None)
    # Model inputs repeat one another. The first holds the request, and the last output is the answer.
    steps = [s for s in run.steps if s.kind not in ("model", "mcp") or s is first or s is last]
    left_out = max(0, len(steps) - _MOST_STEPS)
    if left_out:
        steps = steps[: _MOST_STEPS // 2] + steps[-_MOST_STEPS // 2 :]
    described = [_describe(step, first, last) for step in steps]
    values = sum(key in fields for fields in described for key in ("input", "output"))
    if not values:
        return None
    capture = Capture("content", max_bytes=max(256, min(8000, _ROOM // values)), redaction=redaction)
    lines = [
        "{" + ",".join(f'"{key}":{capture.json(encode(value))}' for key, value in fields.items()) + "}"
        for fields in described
    ]
    if left_out:
        lines.insert(_MOST_STEPS // 2, f'{{"steps_left_out":{left_out}}}')
    return "\n".join([*lines, f'{{"run_status":"{run.status}"}}'])


def _describe(step: Step, first: Step | None, last: Step | None) -> dict[str, Any]:
    link = step.delegation
    fields = {
        step.kind: step.name,
        "called_by": caller_of(step) if step.agent or link else None,
        "delegates_to": link.target if link is not None and step is link.via else None,
        "offered": list(step.offered) if step.offered else None,
        "input": step.input if step.kind != "model" or step is first else None,
        "output": step.output if step.kind != "model" or step is last else None,
        "outcome": step.outcome,
        "error": step.error_message or step.error,
    }
    return {key: value for key, value in fields.items() if value is not None}
