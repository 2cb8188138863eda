"""A run's content as its page shows it."""

from __future__ import annotations

from itertools import groupby

from markupsafe import Markup

from mawl.report import content
from mawl.traces.model import Run, Step

_LINES, _CHARACTERS = 16, 1200  # of a value that is shown whole at first
_LONG = Markup(
    '<div class="clipped"><details><summary>{:,} characters</summary></details><pre{}>{}</pre></div>',
)


class Content:
    """What the templates call. They ask for nothing that was captured unless it is to be `shown`."""

    omissions = staticmethod(content.omissions)

    def __init__(self, run: Run, *, shown: bool) -> None:
        self.shown = shown
        self.absences = content.absences(run, shown)
        self.sides = content.Transcript().sides
        self._threads: dict[Step | None, int] = {}
        # Without its outermost span, as while it runs, a delegate's answer would pass for the run's.
        self.exchange = _exchange(run) if shown and not (run.lost_spans and run.missing_parents) else {}

    def absence(self, step: Step) -> content.Absence | None:
        return content.absence(step, self.shown)

    def thread(self, step: Step) -> int:
        """The number of the agent run within which a model call's messages are numbered."""
        return self._threads.setdefault(step.agent, len(self._threads))

    @staticmethod
    def ranges(numbers: list[int]) -> str:
        """Such as "0-11 14-14"."""
        runs = (
            [number for _, number in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])
        )
        return " ".join(f"{run[0]}-{run[-1]}" for run in runs)

    @staticmethod
    def value(value: object) -> Markup:
        """All of it, escaped. A long one is clipped until its reader asks for the rest."""
        text = content.readable(value)
        style = Markup("" if isinstance(value, str) else ' class="json"')
        if len(text) > _CHARACTERS or text.count("\n") >= _LINES:
            return _LONG.format(len(text), style, text)
        return Markup("<pre{}>{}</pre>").format(style, text)


def _exchange(run: Run) -> dict[str, object]:
    """What the run was asked last, and what it answered. After a hand-off, the answer is the last agent's."""
    holders: dict[Step, None] = {}
    for step in run.steps:
        link = step.delegation
        handed = link is not None and link.mode == "pass_control" and link.caller in holders
        if step.kind in ("agent", "workflow") and (handed or not (link or step.agent)):
            holders[step] = None
    asked = next((step for step in holders if step.input is not None), None)
    answered = max((step for step in holders if step.output is not None), key=lambda s: s.end, default=None)
    return {
        heading: messages[-1]
        for heading, step, side in (("Input", asked, "Input"), ("Answer", answered, "Output"))
        if step and (messages := content.Transcript().sides(step).get(side))
    }
