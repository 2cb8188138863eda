"""`mawl policy coverage`."""


def coverage() -> None:
    """List the rules, grants and agents that matched nothing in these runs."""
