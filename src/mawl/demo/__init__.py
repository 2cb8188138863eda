"""`mawl demo`: one team, run well and run badly, with a scripted model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mawl.traces import Run

POLICY = Path(__file__).with_name("policy.yaml")


def record(out: Path | None) -> list[Run]:
    """Make the good run and the bad one, and read them back from where their spans went."""
    import asyncio
    import logging

    import mawl
    from mawl.demo import scripts, team
    from mawl.errors import MawlError
    from mawl.traces import Reader, read_store

    logging.getLogger("mawl").addFilter(
        lambda line: "policy_decision" not in line.getMessage()
    )  # the report has them
    with mawl.instrument(POLICY, out, state_url="memory"):
        traces = asyncio.run(team.run(scripts.GOOD, scripts.BAD))
    found = {run.id: run for run in (Reader([out]) if out else read_store()) if run.id in traces}
    if len(found) < len(traces):
        raise MawlError(
            "The demo's spans were not recorded. Is an OTEL_* or MAWL_* variable sending them elsewhere?"
        )
    return [found[trace] for trace in traces]
