"""What a model call has used, as its provider bills it."""

from __future__ import annotations

from typing import Any, NamedTuple


class Usage(NamedTuple):
    """The first two counts are the whole totals. Every other count of tokens is a part of one of them."""

    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None  # those of the writes that are kept for an hour
    input_audio_tokens: int | None = None
    cache_audio_read_tokens: int | None = None  # counted both in the cache reads and in the audio
    output_audio_tokens: int | None = None
    output_image_tokens: int | None = None
    web_searches: int | None = None
    file_searches: int | None = None
    service_tier: str | None = None  # only one that is not the standard, such as `priority` or `flex`

    def plus(self, other: Usage | None) -> Usage:
        """The usage of both requests."""
        if other is None:
            return self
        pairs: Any = zip(self[:-1], other[:-1], strict=True)
        counts = (mine if theirs is None else (mine or 0) + theirs for mine, theirs in pairs)
        return Usage._make((*counts, self.service_tier or other.service_tier))


def is_known(usage: Usage | None) -> bool:
    """Whether both totals are there, and make sense."""
    given, produced = usage[:2] if usage else (None, None)
    return given is not None and produced is not None and given >= 0 and produced >= 0
