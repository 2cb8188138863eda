"""Follows each delegate's result into later calls, so that its use shows with no content recorded."""

from __future__ import annotations

import re
from heapq import nlargest
from itertools import islice

from mawl.content import strings
from mawl.content.history import EncodedHistory
from mawl.semconv import RESULTS_FOLLOWED

# Text that reads the same however often it is put into JSON or a repr.
_PLAIN = re.compile(r"""[^"'\\\x00-\x1f\x7f-\U0010ffff]{8,48}""")


class Results:
    __slots__ = ("marks",)

    def __init__(self) -> None:
        self.marks: tuple[tuple[str, tuple[bytes, ...]], ...] = ()

    def follow(self, task_id: str, result: object, call_id: str | None) -> bool:
        """Returns whether not finding this result later would prove that it went unused.

        That holds only for text. Code takes a structured result apart in ways that cannot be followed,
        so for those, the id of the tool call that carried it back counts as the result itself.
        """
        pieces = (_PLAIN.findall(text, 0, 2048) for text in islice(strings(result), 16))
        marks = nlargest(4, (piece.strip() for found in pieces for piece in found), key=len)
        marks = [mark for mark in marks if len(mark) >= 8]
        is_text = isinstance(result, str) and bool(marks)
        if call_id and not is_text:
            marks.append(call_id)
        if marks:
            self.marks = (
                *self.marks[1 - RESULTS_FOLLOWED :],
                (task_id, tuple(mark.encode() for mark in marks)),
            )
        return is_text

    def found_in(self, data: EncodedHistory | bytes) -> list[str]:
        return [task_id for task_id, marks in self.marks if any(mark in data for mark in marks)]
