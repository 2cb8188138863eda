"""Proves one adapter by a real denial, in a process of its own: `python -m mawl.probe ADAPTER`.

The adapter's `Probe` attempts one call on the real framework, with a scripted model. The call must go
through under a policy that allows it, and must not under one that denies it. The verdict is a line of JSON
among whatever the framework prints.
"""

from __future__ import annotations

import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from mawl import semconv
from mawl.adapters import Hook, Problem
from mawl.decisions import denial_in
from mawl.errors import InstrumentationError
from mawl.installation import installation
from mawl.instrumentation import flush, instrument
from mawl.policy import Policy

CALL = "mawl_probe"
RULE = "mawl-probe"
SECONDS = 120


def in_subprocess(name: str) -> Problem | None:
    """Run `prove` where the framework's imports, threads and telemetry settings touch nothing else."""
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("MAWL_", "OTEL_"))}
    # A proxy must not get the requests for the scripted model.
    variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    command = [sys.executable, "-P", "-m", "mawl.probe", name]
    try:
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS
        )
    except subprocess.TimeoutExpired:
        return Problem(f"a scripted call took over {SECONDS} s", "Try again on an idle machine")
    verdicts = [line for line in done.stdout.splitlines() if line.startswith(b'{"problem"')]
    if not verdicts:
        return Problem(
            f"a scripted call ended its process (exit {done.returncode})", f"See: {' '.join(command)}"
        )
    problem = json.loads(verdicts[-1])["problem"]
    return problem and Problem(*problem)


def prove(name: str) -> Problem | None:
    """What is wrong with an adapter, or None if it lets an allowed call through and stops a denied one."""
    adapters = installation.adapters
    hooks, probe = adapters.known[name].hooks, adapters.known[name].probe
    os.environ.update(probe.variables if probe else {})
    try:
        # Only this adapter is on, so that no other layer can make the denial for it.
        instrument(_policy(), "spans.jsonl", skip=(adapters.known.keys() | adapters.broken) - {name})
        for hook in hooks:
            _import_if_there(hook)
        cause = _try_a_denial(pkgutil.resolve_name(probe.attempt)) if probe else None
    except InstrumentationError:
        return adapters.problem(name)
    except Exception as error:
        cause = " ".join(f"a scripted call raised {error!r}".split())
    if cause:
        return Problem(f"{hooks[0].distribution} {hooks[0].installed}: {cause}", hooks[0].remedy)
    return adapters.problem(name)


def _import_if_there(hook: Hook) -> None:
    """An older release may lack a hook's module, or the module may need an extra that is not installed."""
    if hook.installed:
        with suppress(ImportError):
            importlib.import_module(hook.module)


def _try_a_denial(attempt: Callable[[Callable[[str], str]], Any]) -> str | None:
    if _times_run(attempt) != 1:
        return "a scripted call that the policy allows did not run once"
    instrument(_policy("tool", "model", "delegate"))
    if _times_run(attempt):
        return "a scripted call that the policy denies still ran"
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
