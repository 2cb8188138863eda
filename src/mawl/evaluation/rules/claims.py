"""The rule about a final answer that claims an action which the run's calls do not bear out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from mawl.evaluation.evidence import Evidence, Fault, caller_of
from mawl.evaluation.words import name_parts, only_reads, text_of

if TYPE_CHECKING:
    from mawl.traces.model import Step

# Each verb as an answer has it, and the words by which a tool that does it may be named.
# These cannot be done by writing the answer, as "I have updated the draft" can.
_OUTWARD = {
    "booked reserved": "book reserve",
    "cancelled canceled": "cancel",
    "charged": "charge pay",
    "deployed published posted uploaded": "deploy publish post upload send",
    "escalated": "escalate transfer",
    "invited": "invite add",
    "paid transferred wired": "pay payment transfer wire send",
    "refunded credited reimbursed": "refund credit reimburse",
    "scheduled rescheduled": "schedule reschedule book create update",
    "sent emailed forwarded notified messaged replied": "send email mail forward notify message reply post",
}
_OTHER = {
    "added created opened filed": "add append create insert open file",
    "approved": "approve",
    "closed resolved": "close resolve",
    "deleted removed": "delete remove",
    "exchanged returned": "exchange return",
    "saved recorded": "save write store record",
    "renamed moved reset": "rename move reset update",
    "updated changed modified upgraded downgraded": "update change modify edit set",
    "processed issued submitted completed initiated placed made applied": "",  # their object says what
}
_NAMED_BY = {
    verb: frozenset(names.split()) for verbs, names in (_OUTWARD | _OTHER).items() for verb in verbs.split()
}
_VAGUE = ("applied", "completed", "made")
_OUTWARD_VERBS = frozenset(" ".join(_OUTWARD).split())
_TOOL_VERBS = frozenset[str]().union(*_NAMED_BY.values())
_ENCODED_VERBS = frozenset(verb.encode() for verb in _NAMED_BY)
_LEADS = frozenset({b"i", b"we", b"been", b"successfully", b"now"})  # one is in any claim but a bare one
_LETTERS = bytes(byte | 32 if chr(byte).isalpha() else 32 for byte in range(128)).ljust(256)

# Patterns are compiled on first use, which most small evaluations never come to.
_CLAIM = (
    r"""(?x:
    (?P<own>\b(?:i|we)(?:'ve|\ have)?)
  | \b(?:has|have)\ (?:now\ |all\ |both\ |also\ |successfully\ )?been
  | \b(?:was|were|is|are)(?=\ successfully|\ \w+\ successfully|\ now)
  | (?P<bare>^\W*(?:(?!(?:is|are|was|were|be|you|he|she|they|it)\b)[\w#$.-]+\ ){1,3}?)
    (?=\w+(?:\ successfully)?\W*$)
) ?(?:(?:successfully|now|just|also|all|both|gone ahead and) )*"""
    + rf"(?P<verb>{'|'.join(_NAMED_BY)})\b"
)
_ADMISSION = r"\b(?:fail(?:ed|s|ure)|error|denied|declined|rejected|refused|blocked|bounced|timed out)\b"
_NOT_A_CLAIM = (
    r"\b(?:if|once|when|whether|until|after|before|unless|that|which|not|no|none|nothing|never|neither"
    r"|unable|would|should|could|may|might|will|ensure|seems?|appears?|says?|said|shows?|already"
    r"|previously|earlier)\b|n't|[\"“>]"
)
_LONGEST_ANSWER = 20_000  # characters that are searched
_MOST_CLAIMS = 20
_LONGEST_SENTENCE = 400


class _Claim(NamedTuple):
    verb: str
    stems: frozenset[str]  # of the words of its clause
    own: bool  # "I have sent", and not "has been sent", which may only report what a lookup found
    bare: bool  # "Refund sent."

    def fit(self, tool: str) -> int:
        """How many parts of a tool's name the claim mentions."""
        return sum(part in _NAMED_BY[self.verb] or _stem(part) in self.stems for part in _telling_parts(tool))

    def is_about(self, tool: str) -> bool:
        """Whether it mentions what a tool does, and not only what that is done to."""
        parts, names = _telling_parts(tool), _NAMED_BY[self.verb]
        # "A voucher has been issued" is about any tool that has to do with vouchers.
        return any(
            part in names or _stem(part) in self.stems for part in (parts & _TOOL_VERBS if names else parts)
        )


def unsupported_claim(evidence: Evidence) -> Iterator[Fault]:
    if evidence.run.status != "completed" or not (answered := _final_answer(evidence)):
        return
    speaker, answer = answered
    # Most answers have none of the verbs, and this is far quicker than the pattern.
    words = set(answer.encode(errors="replace").translate(_LETTERS).split())
    if words.isdisjoint(_ENCODED_VERBS) or (words.isdisjoint(_LEADS) and not evidence.unsuccessful):
        return
    done, undone = _actions(evidence)
    if not undone and done and (words.isdisjoint((b"i", b"we")) or any(map(_may_do_anything, done))):
        return  # see `_never_tried`
    claims = list(dict.fromkeys(islice(_claims_in(answer), _MOST_CLAIMS)))
    agent = speaker.name if speaker.kind == "agent" else caller_of(speaker)
    for claim in claims:
        said = f"{agent}'s answer says that something was {claim.verb}"
        if tried := _tried_in_vain(claim, claims, done, undone):
            ending = "was denied" if tried.outcome == "denied" else "failed"
            message = f"{said}, but the call of {tried.name} {ending}."
            fault = Fault(message, [tried, speaker], agent, subject=tried.name)
        elif (tools := _never_tried(claim, done, evidence)) is not None:
            tool = max(tools, key=claim.fit, default=None)
            fault = Fault(f"{said}, but no call did that.", [speaker], agent, subject=tool)
        else:
            continue
        if not _was_known(claim, evidence, done):
            yield fault
            return


def _tried_in_vain(claim: _Claim, claims: list[_Claim], done: list[Step], undone: list[Step]) -> Step | None:
    """The call that a claim is about, if that had no effect and no later one may have made up for it."""
    best = max((claim.fit(call.name) for call in done), default=0)
    tried = [call for call in undone if claim.fit(call.name) > best and claim.is_about(call.name)]
    last = max(reversed(tried), key=lambda call: claim.fit(call.name), default=None)
    later = [call for call in done if last and call.start > last.start]
    for call in later:
        fit = claim.fit(call.name)
        if _may_do_anything(call) or (fit and all(fit >= other.fit(call.name) for other in claims)):
            return None
    return last


def _never_tried(claim: _Claim, done: list[Step], evidence: Evidence) -> list[str] | None:
    """If no call can have done what is claimed, the tools on offer that could have."""
    if claim.bare or any(_may_do_anything(call) or claim.fit(call.name) for call in done):
        return None
    offered = {name for call in evidence.models for name in call.offered or ()}
    tools = [name for name in sorted(offered) if claim.is_about(name) and not only_reads(name)]
    is_outward = claim.verb in _OUTWARD_VERBS
    if done:  # one call has many effects, so it takes "I have cancelled" and a tool that is named just that
        named = [name for name in tools if _stem(claim.verb) in map(_stem, name_parts(name))]
        return named if named and claim.own and is_outward else None
    # "I have updated the draft" needs no tool, and "it has been sent" may be what a lookup found.
    is_plain = is_outward and (claim.own or _stem("successfully") in claim.stems or not evidence.tools)
    if not is_plain:
        objects = frozenset() if claim.verb in _VAGUE else claim.stems - {_stem(claim.verb)}
        tools = [name for name in tools if not objects.isdisjoint(map(_stem, _telling_parts(name)))]
    return tools if tools or (is_plain and (offered or evidence.tools)) else None


def _final_answer(evidence: Evidence) -> tuple[Step, str] | None:
    """The answer of the agent that held control last or, if its span has none, the last model reply."""
    last = None
    for agent in evidence.agents:
        if (agent.delegation is None or agent.delegation.mode == "pass_control") and (
            last is None or agent.end >= last.end
        ):
            last = agent
    for step in (last, *evidence.models[-1:]):
        if step is not None and (text := _reply_in(step.output)):
            return step, text[:_LONGEST_ANSWER]
    return None


def _reply_in(output: Any) -> str | None:
    """What a person is shown of some messages: not reasoning, nor a tool call's arguments."""
    message = output[-1] if type(output) is list and output else output
    if type(message) is not dict:
        return output if type(output) is str else None
    if message.get("role") in (None, "user", "tool", "system"):
        return None
    parts = message.get("parts") or message.get("content")
    if type(parts) is not list:
        return parts if type(parts) is str else None
    shown = [
        text_of(part.get("content") or part.get("text"))
        for part in parts
        if type(part) is dict and part.get("type", "text") == "text" and not part.get("thought")
    ]
    return "\n".join(shown)


def _claims_in(answer: str) -> Iterator[_Claim]:
    plain = re.sub(r"(?s)```.*?```|[*_`]", "", answer.lower().replace("\u2019", "'"))
    for sentence in re.split(r"(?<=[.!?])\s+|\n", plain):
        if (
            not _NAMED_BY.keys().isdisjoint(re.findall("[a-z]+", sentence))
            and not sentence.endswith("?")
            and len(sentence) <= _LONGEST_SENTENCE
            and not re.search(_ADMISSION, sentence)
        ):
            for part in re.split(r";|\bbut\b", sentence):
                yield from _claims_of(part.strip())


def _claims_of(sentence: str) -> Iterator[_Claim]:
    found = list(re.finditer(_CLAIM, sentence))
    for position, match in enumerate(found):
        lead = sentence[: match.start("verb")]
        if re.search(_NOT_A_CLAIM, re.sub(r"\b(?:confirm|know|report) that\b", "", lead)):
            break
        if re.match(r" (?:no|nothing|none|by|sure)\b", sentence[match.end() :]):
            continue
        # What was acted on follows "I have sent", and comes before "has been sent".
        start = match.start() if match["own"] else found[position - 1].end() if position else 0
        end = found[position + 1].start() if match["own"] and position + 1 < len(found) else None
        clause = sentence[start : end if match["own"] else match.end()]
        stems = frozenset(map(_stem, re.findall("[a-z]{3,}", clause)))
        yield _Claim(match["verb"], stems, bool(match["own"]), bool(match["bare"]))


def _stem(word: str) -> str:
    """Enough of a word that `cancel`, `cancelled` and `cancellation` are one."""
    return word.removesuffix("s").removesuffix("ing").removesuffix("ed").removesuffix("e")[:6]


@lru_cache(maxsize=1024)
def _telling_parts(tool: str) -> frozenset[str]:
    return frozenset(part for part in name_parts(tool) if len(part) > 2)


def _actions(evidence: Evidence) -> tuple[list[Step], list[Step]]:
    """The calls that may have changed something, and those that would have but failed or were denied."""
    done: list[Step] = []
    undone: list[Step] = []
    for step in evidence.run.steps:
        link = step.delegation
        if link is not None:  # a delegate whose calls are not in the trace may have done anything
            is_action = link.mode == "return_to_caller" and not (link.child and link.child.children)
        else:
            is_action = step.kind == "tool" and not step.plumbing and evidence.may_change_things(step)
        if is_action:
            (undone if evidence.had_no_effect(step) else done).append(step)
    return done, undone


def _may_do_anything(call: Step) -> bool:
    """True of a delegate whose calls are unseen, and of a tool named for no action, such as `shell`."""
    return call.delegation is not None or _TOOL_VERBS.isdisjoint(_telling_parts(call.name))


def _was_known(claim: _Claim, evidence: Evidence, done: list[Step]) -> bool:
    """Whether the claim may repeat a tool's result or an earlier turn, or the trace cannot rule that out."""
    objects = set() if _NAMED_BY[claim.verb] else claim.stems.intersection(map(_stem, _TOOL_VERBS))
    sought = [_stem(claim.verb), *objects]
    first = next((call for call in evidence.models if call.is_turn), None)
    given = first.input if first else None
    earlier = [
        message
        for message in (given if type(given) is list else ())
        if type(message) is dict and message.get("role") not in ("system", "developer", "user")
    ]
    # A result vouches for "has been sent", but for "I have sent" only if its call may have done so.
    calls = done if claim.own else [tool for tool in evidence.tools if not evidence.had_no_effect(tool)]
    if not claim.own and any(call.output is None for call in calls):
        return True
    texts = [text_of(content).lower() for content in (earlier, *(call.output for call in calls))]
    if any(stem in text for text in texts for stem in sought):
        return True
    return any(claim.is_about(name) for name in re.findall(r"\w+_\w+", texts[0]))
