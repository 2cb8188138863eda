"""Keyed digests: equal content shows as equal, and nobody without the key can test a guess."""

import functools
import hashlib
import os
from typing import TypeAlias

# Drawn at import, so that a child forked before the first call shares it too.
_PROCESS_KEY = os.urandom(32)


LENGTH = 16
Hasher: TypeAlias = "hashlib._Hash"


@functools.cache
def _keyed() -> Hasher:
    # The key fills the first block. HMAC's second pass would double the cost of a short digest to
    # stop length extension, which showing only a quarter of the hash stops already.
    key = os.fsencode(os.environ.get("MAWL_DIGEST_KEY", "")) or _PROCESS_KEY
    return hashlib.sha256(hashlib.sha512(key).digest())


def digest(data: bytes) -> str:
    """Sixteen hex digits. They compare within a process and its forks, or wherever MAWL_DIGEST_KEY agrees."""
    hasher = _keyed().copy()
    hasher.update(data)
    return hasher.hexdigest()[:LENGTH]


def start() -> Hasher:
    """For data that comes in pieces."""
    return _keyed().copy()
