"""Reads the outcomes and measures of protocols from a recorded run's spans."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from mawl import semconv
from mawl.content import is_cut, is_redacted
from mawl.gate.messages import parsed
from mawl.workflows.protocols.accord import HEADING, PHASES

if TYPE_CHECKING:
    from mawl.traces import Run, Step

_CONTRACT = re.compile(f"{re.escape(HEADING)}.*")


@dataclass(frozen=True)
class Outcome:
    """One run of a protocol."""

    protocol: str
    status: str | None  # `None` if it did not reach its end
    least_satisfied: str | None
    result: dict[str, Any] | None  # the fields of its `Decision` or `Contract`, if content was captured
    rounds: list[Step]
    step: Step


def outcomes(run: Run) -> list[Outcome]:
    """The outcome of each protocol in a run, in order of starting."""
    found = []
    for step in run.steps:
        get = step.attributes.get
        if get(semconv.PROTOCOL_NAME) and not get(semconv.PROTOCOL_PHASE):
            result = parsed(get(semconv.PROTOCOL_OUTCOME))
            found.append(
                Outcome(
                    protocol=step.attributes[semconv.PROTOCOL_NAME],
                    status=get(semconv.PROTOCOL_STATUS),
                    least_satisfied=get(semconv.PROTOCOL_LEAST_SATISFIED),
                    result=result if isinstance(result, dict) else None,
                    rounds=[child for child in step.children if semconv.PROTOCOL_PHASE in child.attributes],
                    step=step,
                )
            )
    return found


def measure(run: Run) -> dict[str, float]:
    """Figures by name. One that the spans do not show is left out.

    Rounds and tokens are totals. The rest describe the last run of each protocol.

    - `certified`, `locked`: false too if the protocol was cut short.
    - `worst_off`, `mean_satisfaction`: with the decision, if everyone rated it.
    - `rounds`, `repair_rounds`, `candidates`, `missing_scores`, `flagged`: counts.
    - `self_preference`: a member's satisfaction with its own seed less that with the other seeds, on average.
    - `coverage`: one less the singletons' share of all support in the frame.
    - `phase_coverage`: the share of ACCORD's five phases that ran to their end. With no `terms` there is no
      `ground`, so it is 0.8 at most.
    - `term_agreement`: the share of the glossary's terms that were agreed. It needs content.
    - `term_use`: the share of its terms that some model wrote after the lock, as whole words and outside a
      quotation of the contract. It needs uncut content.
    - `contract_overhead`: the contract's share of the characters in the messages that models were sent after
      the lock. It needs uncut content.
    - `tokens.PHASE`, `protocol_tokens`, `protocol_share`: the last is of all the run's tokens.

    There is no precision or recall of terms, since the glossary holds exactly the `terms` that were
    listed.
    """
    found = outcomes(run)
    figures: dict[str, float | None] = {}
    for protocol, outcome in {outcome.protocol: outcome for outcome in found}.items():
        figures.update(_of_concord(outcome) if protocol == "concord" else _of_accord(outcome, run))
    phases: dict[str, list[Step]] = {}
    for step in (step for outcome in found for step in outcome.rounds):
        phases.setdefault(step.attributes[semconv.PROTOCOL_PHASE], []).append(step)
    if found:
        figures["rounds"] = sum(map(len, phases.values()))
        figures.update({f"tokens.{phase}": _tokens(steps) for phase, steps in phases.items()})
        figures["protocol_tokens"] = spent = _tokens([outcome.step for outcome in found])
        total = _tokens([step for step in run.steps if step.parent is None])
        figures["protocol_share"] = spent / total if spent and total else None
    if "certified" in figures:
        figures["repair_rounds"] = len(phases.get("repair", ()))
    return {name: value for name, value in figures.items() if value is not None}


def _of_concord(outcome: Outcome) -> dict[str, float | None]:
    get = outcome.step.attributes.get
    scores = parsed(get(semconv.PROTOCOL_SATISFACTION))  # some backends store a list as its JSON text
    return {
        "certified": outcome.status == "success",
        "worst_off": get(semconv.PROTOCOL_FLOOR),
        "mean_satisfaction": fmean(scores) if scores and isinstance(scores, list) else None,
        "candidates": get(semconv.PROTOCOL_CANDIDATES),
        "missing_scores": get(semconv.PROTOCOL_MISSING),
        "self_preference": get(semconv.PROTOCOL_SELF_PREFERENCE),
    }


def _of_accord(outcome: Outcome, run: Run) -> dict[str, float | None]:
    get, locked = outcome.step.attributes.get, outcome.status == "locked"
    held = {step.attributes[semconv.PROTOCOL_PHASE] for step in outcome.rounds if step.outcome == "ok"}
    glossary = _glossary(outcome)
    later = [
        step
        for step in run.steps
        if locked and step.kind == "model" and step.outcome == "ok" and step.start >= outcome.step.end
    ]
    return {
        "locked": locked,
        "coverage": get(semconv.PROTOCOL_COVERAGE),
        "flagged": get(semconv.PROTOCOL_FLAGGED),
        "phase_coverage": len(held.intersection(PHASES)) / len(PHASES),
        "term_agreement": fmean(glossary.values()) if glossary else None,
        "term_use": _term_use(list(glossary), _whole([step.output for step in later])),
        "contract_overhead": _overhead(_whole([step.input for step in later])),
    }


def _glossary(outcome: Outcome) -> dict[str, bool]:
    """Whether each term was agreed. Empty unless the span holds all of the glossary, as it was."""
    glossary = (outcome.result or {}).get("glossary")
    if not isinstance(glossary, dict) or any(is_cut(term) or is_redacted(term) for term in glossary):
        return {}
    agreed = {
        term: entry.get("agreed") if isinstance(entry, dict) else None for term, entry in glossary.items()
    }
    return {} if None in agreed.values() else {term: one is True for term, one in agreed.items()}


def _whole(contents: list[Any]) -> str | None:
    """Their text, if each was captured in full."""
    from mawl.evaluation.words import text_of  # here, so that no workflow waits for the evaluator to load

    if not contents or None in contents or is_cut(repr(contents)):
        return None
    return "\n".join(map(text_of, contents))


def _term_use(terms: list[str], written: str | None) -> float | None:
    if not terms or written is None:
        return None
    # A model that quotes the contract has every term, and has used none.
    words = _spaced(_CONTRACT.sub("", written))
    return fmean(_spaced(term) in words for term in terms)


def _spaced(text: str) -> str:
    """So that `error_rate` is found in "the Error rate.", and not in "error rates"."""
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", text.casefold())))


def _overhead(sent: str | None) -> float | None:
    """In characters, since no provider counts the tokens of a part. Unknown if it went in another form."""
    contract = sum(map(len, _CONTRACT.findall(sent or "")))
    return contract / len(sent) if sent and contract else None


def _tokens(steps: list[Step]) -> int | None:
    """`None` if there is no model call, or one that was answered does not say what it used."""
    calls = [call for step in steps for call in _model_calls(step) if call.usage or call.outcome == "ok"]
    counts = [
        n for c in calls for n in ((c.usage.input_tokens, c.usage.output_tokens) if c.usage else [None])
    ]
    return sum(filter(None, counts)) if counts and None not in counts else None


def _model_calls(step: Step) -> Iterator[Step]:
    pending = [step]
    while pending:
        step = pending.pop()
        pending += step.children
        if step.kind == "model":
            yield step
