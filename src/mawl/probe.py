"""Proves one adapter by a real denial: `python -m mawl.probe ADAPTER`. `mawl doctor` starts it.

The adapter's `Probe` attempts one call on the real framework, with a scripted model. The call must go
through under a policy that allows it, and must not under one that denies it. The verdict is printed as JSON.
"""

from __future__ import annotations

import json
import os
import pkgutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

from mawl import semconv
from mawl.errors import InstrumentationError
from mawl.gate.action import denial_in
from mawl.instrumentation import flush, installation, instrument
from mawl.policy import Policy

CALL = "mawl_probe"
RULE = "mawl-probe"


def prove(name: str) -> str | None:
    """What is wrong with an adapter, or None if it lets an allowed call through and stops a denied one."""
    probe = installation.adapters.known[name].probe
    assert probe
    os.environ.update(probe.variables)
    # Only this adapter is on, so that no other layer can make the denial for it.
    others = installation.adapters.known.keys() - {name}
    try:
        instrument(_policy(), "spans.jsonl", skip=others)
        attempt = pkgutil.resolve_name(probe.attempt)
        if _times_run(attempt) != 1:
            return "a scripted call that the policy allows did not run once"
        instrument(_policy("tool", "model", "delegate"))
        if _times_run(attempt):
            return "a scripted call that the policy denies still ran"
    except InstrumentationError:
        return installation.adapters.status()[name].reason
    except Exception as error:
        return " ".join(f"a scripted call raised {error!r}".split())
    flush()
    recorded = Path("spans.jsonl").read_text() if Path("spans.jsonl").exists() else ""
    return None if semconv.POLICY_DENIED in recorded else "a scripted denial left no span"


def _policy(*denied: str) -> Policy:
    rules = [{"id": f"{RULE}-{kind}", "effect": "deny", kind: CALL} for kind in denied]
    return Policy.model_validate({"version": 1, "default": "allow", "rules": rules})


def _times_run(attempt: Callable[[Callable[[str], str]], Any]) -> int:
    ran = []

    def mawl_probe(order_id: str) -> str:
        """Refund an order.

        Args:
            order_id: The order's id.
        """
        ran.append(order_id)
        return "refunded"

    try:
        attempt(mawl_probe)
    except Exception as error:
        if denial_in(error) is None:
            raise
    return len(ran)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, chdir(scratch):
        problem = prove(sys.argv[1])
    print(f"\n{json.dumps({'problem': problem})}")
