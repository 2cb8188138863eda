"""The time by which policies measure."""

import time

_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch, which mean the same in other processes. Setting the clock does not move it."""
    return _EPOCH + time.monotonic()
