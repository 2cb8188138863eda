"""A protocol's spans: one for the whole, and one for each round."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from mawl import gate, semconv
from mawl._internal.contextmanagers import contextmanager
from mawl._internal.diagnostics import contained
from mawl.content import encode

Findings = dict[str, Any]  # attributes by name; `None` is left out


class Rounds:
    """Each span yields a dict, whose entries become its attributes when it ends."""

    def __init__(self, protocol: str) -> None:
        self._protocol = protocol
        self._numbers = itertools.count(1)

    def whole(self) -> AbstractContextManager[Findings]:
        return _span(self._protocol, {semconv.PROTOCOL_NAME: self._protocol})

    def next(self, phase: str) -> AbstractContextManager[Findings]:
        known = {
            semconv.PROTOCOL_NAME: self._protocol,
            semconv.PROTOCOL_PHASE: phase,
            semconv.PROTOCOL_ROUND: next(self._numbers),
        }
        return _span(f"{self._protocol}.{phase}", known)


@contextmanager
def _span(name: str, findings: Findings) -> Iterator[Findings]:
    passage = gate.begin(gate.WorkflowCall(name))
    try:
        with passage.active():
            yield findings
    except BaseException as error:
        _record(passage, findings)
        passage.fail(error)
        raise
    _record(passage, findings)
    passage.finish()


def _record(passage: gate.Passage, findings: Mapping[str, Any]) -> None:
    if (action := passage.action) is None:  # mawl is off
        return
    with contained("recording a round"):
        for key, value in findings.items():
            if key not in semconv.CONTENT and value is not None:
                action.span.add({key: value})
            elif key in semconv.CONTENT and action.setup.capture.on:
                action.span.add({key: action.span.content(encode(value))})
