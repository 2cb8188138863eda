"""The sandbox imports each module afresh for each workflow. A fresh mawl or framework would check nothing."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from mawl.adapters import installed_packages
from mawl.gate import durable
from mawl.patching import Proceed


@functools.cache
def _shared() -> frozenset[str]:
    return durable.SHARED_PACKAGES | installed_packages()


def create(proceed: Proceed, self: Any, det: object) -> Any:
    if missing := _shared() - self.restrictions.passthrough_modules:
        return replace(
            self, restrictions=self.restrictions.with_passthrough_modules(*missing)
        ).create_instance(det)
    with durable.reimporting():
        return proceed()
