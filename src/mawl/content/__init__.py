"""What a span may say about a value: its digest always, its redacted text when capture is on."""

from mawl.content.capture import Capture, Level, level_from_environment
from mawl.content.digests import digest
from mawl.content.encoding import encode, strings
from mawl.content.injection import injection_signals
from mawl.content.markers import is_cut, is_redacted
from mawl.content.redaction import Redaction, register_secret

__all__ = [
    "Capture",
    "Level",
    "Redaction",
    "digest",
    "encode",
    "injection_signals",
    "is_cut",
    "is_redacted",
    "level_from_environment",
    "register_secret",
    "strings",
]
