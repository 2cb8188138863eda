"""Remembers models' rates between evaluations: importing genai-prices costs more than a small one does."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import msgspec

from mawl.policy import prices

Tiers = list[tuple[int, dict[str, float]]]  # rates for prompts of over each number of tokens, highest first

_MOST = 200  # entries, since a trace can name any number of models


class _Cache(msgspec.Struct):
    stamp: str  # of the prices and the code that they were read by
    tiers: dict[str, Tiers | None] = {}


def tiers_of(
    model: str, provider: str | None, service_tier: str | None, minute: float
) -> Sequence[tuple[int, prices.Rates]]:
    fixed = _fixed_tiers(model, provider, service_tier)
    return prices.tiers_of(model, provider, service_tier, minute) if fixed is None else fixed


@functools.lru_cache(maxsize=1024)
def _fixed_tiers(model: str, provider: str | None, service_tier: str | None) -> Tiers | None:
    """A model's rates, which are empty if it is not listed. None if they depend on the date or the hour."""
    key = repr((model, provider, service_tier))
    cache = _cache()
    if cache is not None and key in cache.tiers:
        return cache.tiers[key]
    tiers = _look_up(model, provider, service_tier)
    if cache is not None and len(cache.tiers) < _MOST and len(key) < 400:
        cache.tiers[key] = tiers
        with suppress(OSError, RuntimeError, UnicodeError):  # no home, or a read-only one
            _path().parent.mkdir(parents=True, exist_ok=True)
            draft = _path().with_suffix(f".{os.getpid()}")
            draft.write_bytes(msgspec.json.encode(cache))
            draft.replace(_path())
    return tiers


def _look_up(model: str, provider: str | None, service_tier: str | None) -> Tiers | None:
    listing = prices.listing_of(model, provider)
    if listing and (
        isinstance(listing.prices, list) or (service_tier and getattr(listing, "price_variants", None))
    ):
        return None
    return [(start, dict(rates)) for start, rates in prices.tiers_of(model, provider, service_tier, 0)]


def _path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mawl", "prices.json")


@functools.cache
def _cache() -> _Cache | None:
    """None in a process that has genai-prices already, and may have given it prices of its own."""
    spec = None if "genai_prices" in sys.modules else find_spec("genai_prices")
    if spec is None or spec.origin is None:
        return None
    try:
        files = [Path(spec.origin).with_name("data.py"), Path(prices.__file__), Path(__file__)]
        stamp = repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    except OSError:
        return None
    with suppress(OSError, RuntimeError, ValueError, msgspec.DecodeError):
        cache = msgspec.json.decode(_path().read_bytes(), type=_Cache)
        if cache.stamp == stamp:
            return cache
    return _Cache(stamp)
