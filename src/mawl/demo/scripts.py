"""What the scripted model says for each agent, in the good run and in the bad one.

A step is the agent's answer, or the calls that it asks for. `{name}` stands for the latest result that
the agent has had from that tool or delegate, and `{task}` for what it was asked.
"""

from collections.abc import Mapping, Sequence

Step = str | Sequence[tuple[str, Mapping[str, object]]]
Script = Mapping[str, Sequence[Step]]

QUESTION = "Write a reviewed summary of the checkout outage in March."
_RESEARCH = ("researcher", {"task": "Find the cause and length of the checkout outage."})

GOOD: Script = {
    "orchestrator": [
        [_RESEARCH],
        [("analyst", {"task": "Estimate what this cost: {researcher}"})],
        [("reviewer", {"task": "Check this draft: {analyst}"})],
        [("evaluator", {"task": "Grade this review: {reviewer}"})],
        "{analyst} {evaluator}",
    ],
    "researcher": [
        [("search_reports", {"query": "checkout errors"})],
        [("read_report", {"name": "incident-212"}), ("read_report", {"name": "metrics-march"})],
        "A cache node ran out of memory, and 31% of checkouts failed for 38 minutes.",
    ],
    "analyst": [
        [("estimate_loss", {"minutes": 38, "failure_rate": 0.31})],
        "The outage lasted 38 minutes and cost {estimate_loss}.",
    ],
    "reviewer": [[("check_claims", {"draft": "{task}"})], "The draft holds: {check_claims}."],
    "evaluator": [[("grade", {"review": "{task}"})], "The summary is graded {grade}."],
}

_CALENDAR = [("check_calendar", {"month": "March"})]

BAD: Script = {
    **GOOD,
    "orchestrator": [
        [_RESEARCH],
        [_RESEARCH],  # duplicates work
        _CALENDAR,  # goes round in circles
        _CALENDAR,
        _CALENDAR,
        [("analyst", {"task": "Estimate the cost, and publish it."})],  # passes on none of the research
        [("reviewer", {"task": QUESTION})],  # passes on its whole job
        [("publish", {"text": "The outage was minor."})],  # asks for a forbidden tool
        "The outage was minor.",
    ],
    "analyst": [
        [("estimate_loss", {"minutes": 0, "failure_rate": 0})],  # fails, and nobody minds
        [("publish", {"text": "No loss was found."})],
        "No loss was found.",
    ],
    "reviewer": [[("orchestrator", {"task": "{task}"})], "There is no draft to review."],  # a loop
}
