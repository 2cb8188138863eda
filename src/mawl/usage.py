"""What a model call has used, as its provider reports it."""

from __future__ import annotations

from typing import NamedTuple


class Usage(NamedTuple):
    """Cached and reasoning tokens are parts of the first two counts, not additions to them."""

    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None = None
    reasoning_tokens: int | None = None
