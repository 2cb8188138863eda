"""What stands in a recorded value where something was left out. A marker never quotes what it replaces."""

REDACTED = "[REDACTED]"
"""What stands in place of a redacted value."""
_CUT = "[CUT: "


def cut(what: str) -> str:
    return f"{_CUT}{what}]"


def is_redacted(text: str) -> bool:
    """Whether part of a recorded value was redacted, so that equal texts may stand for different values."""
    return REDACTED in text


def is_cut(text: str) -> bool:
    """Whether part of a recorded value is missing because it was too long or too deep."""
    return _CUT in text
