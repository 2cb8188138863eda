"""The errors that mawl raises on purpose."""


class MawlError(Exception):
    """Something the user can put right. The command line prints the message and exits with 2."""


class PolicyError(MawlError):
    """A policy does not load."""


class InstrumentationError(MawlError):
    """A policy is being enforced, and a framework in use cannot be hooked."""


class PromptError(MawlError):
    """A prompt does not load, is not there, or is rendered with the wrong variables."""
