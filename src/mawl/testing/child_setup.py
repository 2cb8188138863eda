"""How a traced child process is started and set up, for specs, scenarios and labs alike."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import replace

from mawl.installation import Settings, installation
from mawl.instrumentation import load_policy
from mawl.launcher import Program
from mawl.policy import Policy
from mawl.state import Address

PYTHON = (sys.executable, "-P", "-u", "-c")  # -P, so that no file of the program's shadows mawl's imports
# A span that sampling dropped would be a call that never ran.
ALWAYS_SAMPLED = {"OTEL_TRACES_SAMPLER": "always_on", "OTEL_SDK_DISABLED": "false"}


def start_tracing(settings: Settings, policy_file: str | None = None, more: Iterable[Policy] = ()) -> None:
    """Under the policy in `policy_file`, or else in MAWL_POLICY, and `more` beside it."""
    first = load_policy(policy_file or os.environ.get("MAWL_POLICY") or None)
    policies = (*filter(None, [first]), *more)
    settings = replace(settings, state=Address.private())
    installation.apply(replace(settings, policy=next(iter(policies), None), beside=policies[1:]), None)


def run_program(program: Program) -> None:
    sys.path.insert(0, "")  # the entry that -P left out, for the program to replace
    program.run()
