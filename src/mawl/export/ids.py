"""Trace and span ids that owe nothing to the `random` module's own sequence, which the app may seed."""

from __future__ import annotations

import os
from random import Random

from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

_random = Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


class IdGenerator(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1  # zero is no id

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1
