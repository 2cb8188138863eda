"""Semantic versions, as semver.org 2.0.0 spells and orders them."""

from __future__ import annotations

import re

_NUMBER = r"(?:0|[1-9][0-9]{0,17})"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"[0-9A-Za-z-]+"
PATTERN = (
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+{_BUILD}(?:\.{_BUILD})*)?"
)
_LONGEST = 100


def is_valid(version: str) -> bool:
    return len(version) <= _LONGEST and re.fullmatch(PATTERN, version) is not None


def precedence(version: str) -> tuple[object, ...]:
    """A sort key. A pre-release comes before its release, and what follows a `+` does not count."""
    found = re.fullmatch(PATTERN, version)
    assert found
    labels = found[4].split(".") if found[4] else []
    ordered = tuple((0, int(label)) if label.isdigit() else (1, label) for label in labels)
    return *map(int, found.group(1, 2, 3)), not labels, ordered


def is_release(version: str) -> bool:
    return "-" not in version.partition("+")[0]
