"""A time as a person writes it on the command line."""

import re
from datetime import datetime, timedelta

from mawl.traces.span import TraceError

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])")


def parse_time(written: str, now: datetime) -> datetime:
    """From how long ago, as in `90m` or `1h30m`, or from ISO 8601."""
    text = written.strip()
    try:
        if text.lower() == "now":
            return now
        if text and not _AMOUNT.sub("", text).strip():
            amounts = (timedelta(**{_UNITS[unit]: float(count)}) for count, unit in _AMOUNT.findall(text))
            return (now - sum(amounts, timedelta())).astimezone()
        return datetime.fromisoformat(text.upper()).astimezone()
    except (ValueError, OverflowError):
        raise TraceError(
            f"{written!r} is not a time: write how long ago, as in 90m, 6h or 2d, or 2026-12-24T09:00Z"
        ) from None
