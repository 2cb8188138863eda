"""The time by which policies measure."""

import time

_EPOCH = time.time() - time.monotonic()


def now() -> float:
    """Seconds since the epoch, as other processes count them. Setting the clock back does not move it."""
    # The monotonic clock stands still while a machine is suspended, and its windows would then end early.
    wall, counted = time.time(), _EPOCH + time.monotonic()
    return wall if wall > counted else counted


def steady(moment: float) -> float:
    """A time just read from `now`, less the jumps that the clock has made. It is for measuring work."""
    return moment - max(time.time() - _EPOCH - time.monotonic(), 0.0) // 1
