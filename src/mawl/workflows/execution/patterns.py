"""Reasoning patterns: how one agent gets from a task to an answer.

Tools are on offer only in the turns that act, so that no side effect comes of a thought that is then dropped.
"""

from __future__ import annotations

from mawl.prompts import Layer
from mawl.workflows.execution.briefs import VERDICT, Brief, said
from mawl.workflows.execution.crew import AgentSession, Patterns
from mawl.workflows.execution.failures import together
from mawl.workflows.protocols.members import TEXT, object_of

_PLAN = object_of({"steps": {"type": "array", "items": TEXT, "minItems": 1, "maxItems": 6}})
_RATING = object_of({"score": {"type": "number", "minimum": 0, "maximum": 10}})


async def direct(session: AgentSession, brief: Brief) -> str:
    return await session.say(brief, tools=True)


async def chain_of_thought(session: AgentSession, brief: Brief) -> str:
    think = f"First, only reason about this, step by step. Do not answer yet.{session.abilities()}"
    reasoning = said("reasoning", await session.say(brief.then("think", think)))
    return await session.say(
        brief.then("answer", "Follow your reasoning, and answer.", reasoning), tools=True
    )


async def react(session: AgentSession, brief: Brief) -> str:
    """A thought, then one action, whose observation the next thought is given."""
    think = f"For now, only say what you know so far and what to do next.{session.abilities()}"
    act = "Act on your latest thought: call a tool, or give your answer if you need none."
    thoughts: list[Layer] = []
    for round in range(1, session.crew.spec.max_turns // 2 + 1):
        thoughts.append(
            said("thought", await session.say(brief.then("think", think, *thoughts, round=round)))
        )
        if (answer := await session.act(brief.then("act", act, *thoughts, round=round))) is not None:
            return answer
    session.crew.note(f"{session.name} was still acting at max_turns", "it answered from what it had")
    return await session.say(brief.then("answer", "Answer now, from what you have.", *thoughts))


async def plan_and_execute(session: AgentSession, brief: Brief) -> str:
    plan = await session.decide(
        brief.then("plan", f"First, only plan this in a few steps.{session.abilities()}"), _PLAN
    )
    if plan is None:
        session.crew.note(f"{session.name} gave no readable plan", "it worked without one")
        return await direct(session, brief)
    execute = "For now, carry out only the part of your plan that is marked next-step, and report on it."
    results = [said("plan", plan["steps"])]
    for number, step in enumerate(plan["steps"], 1):
        part = brief.then("execute", execute, *results, said("next-step", step), round=number)
        results.append(said(f"step-{number}", await session.say(part, tools=True)))
    return await session.say(brief.then("answer", "Answer from the results of your plan.", *results))


async def reflection(session: AgentSession, brief: Brief) -> str:
    criticise = "For now, only judge your draft: accept it, or say what to revise."
    draft = await direct(session, brief)
    for round in range(1, session.crew.spec.rounds + 1):
        own = said("draft", draft)
        critique = await session.decide(brief.then("critique", criticise, own, round=round), VERDICT)
        if critique is None:
            session.crew.note(f"{session.name} gave no readable critique", "its draft stands")
        if critique is None or critique["verdict"] == "accept":
            break
        revise = "Give your whole answer again, revised as your critique says."
        again = brief.then("revise", revise, own, said("critique", critique["feedback"]), round=round)
        draft = await session.say(again, tools=True)
    return draft


async def tree_of_thoughts(session: AgentSession, brief: Brief) -> str:
    """At each level several next thoughts are proposed and rated, and only the best grows further."""
    spec = session.crew.spec
    path: list[Layer] = []

    async def branch(number: int, level: int) -> tuple[str, float | None]:
        propose = (
            f"For now, only propose one next thought toward this. Yours is number {number} of"
            f" {spec.branches}, so take a way that the others may not.{session.abilities()}"
        )
        thought = await session.say(brief.then("propose", propose, *path, round=level))
        rate = f"For now, only rate from 0 to 10 how promising candidate {number} is."
        rating = await session.decide(
            brief.then("rate", rate, *path, said("candidate", thought), round=level), _RATING
        )
        return thought, None if rating is None else rating["score"]

    for level in range(1, spec.rounds + 1):
        rated = await together(branch(number, level) for number in range(1, spec.branches + 1))
        if unrated := sum(score is None for _, score in rated):
            what = f"{session.name} gave no readable rating for {unrated} of {len(rated)} thoughts"
            session.crew.note(what, "they ranked last")
        best, _ = max(rated, key=lambda one: -1 if one[1] is None else one[1])
        path.append(said("thought", best))
    return await session.say(brief.then("answer", "Follow your thoughts, and answer.", *path), tools=True)


PATTERNS: Patterns = {
    "direct": direct,
    "chain-of-thought": chain_of_thought,
    "react": react,
    "plan-and-execute": plan_and_execute,
    "reflection": reflection,
    "tree-of-thoughts": tree_of_thoughts,
}
