"""Layouts: how a team works under its lead.

Each runs inside the lead's own agent run, so that the lead's ceiling and budget hold whichever is chosen.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from mawl.prompts import Layer
from mawl.workflows.execution.briefs import VERDICT, Brief, said
from mawl.workflows.execution.crew import AgentSession, Crew
from mawl.workflows.execution.failures import WorkFailed, describe, together
from mawl.workflows.protocols.members import TEXT, object_of
from mawl.workflows.spec.schema import FINISH, Layout

Request = tuple["Layer", ...]  # the user's input
_QUOTED = 400  # characters of a verifier's objection
_YOUR_PART = "Do your own part of the user's request, and report what you found."


async def arrange(crew: Crew, request: Request) -> str:
    lead = crew.session(crew.spec.leader)
    brief = Brief("Answer the user's request.", request, "answer")
    return await lead.gated(brief, partial(LAYOUTS[crew.spec.arrangement], lead, brief))


async def alone(lead: AgentSession, brief: Brief) -> str:
    return await lead.reason(brief)


async def pipeline(lead: AgentSession, brief: Brief) -> str:
    """Each member is given the work of the one before, and of no other."""
    before: Request = ()
    task = _YOUR_PART
    for name in lead.crew.spec.members:
        before = (said(name, await lead.crew.session(name).work(Brief(task, brief.given + before, "work"))),)
        task = f"Add your own part of the user's request to the work of {name}, and pass on the whole."
    return await _conclude(lead, brief, before)


async def parallel(lead: AgentSession, brief: Brief) -> str:
    return await _conclude(lead, brief, await _all_at_once(lead, brief, lead.crew.spec.members))


async def moderator_broker(lead: AgentSession, brief: Brief) -> str:
    """The lead picks who speaks next, and what they are asked. Members hear only the lead."""
    crew, heard = lead.crew, list["Layer"]()
    sessions = {name: crew.session(name) for name in crew.spec.members}
    unheard = list(sessions)
    pick = (
        f"For now, only choose who to ask next, and what. Choose {FINISH} once you can answer.{_roster(lead)}"
    )
    for turn in range(1, crew.spec.rounds * len(sessions) + 1):
        choices = {"type": "string", "enum": [*sessions, FINISH] if heard else list(sessions)}
        choice = await lead.decide(
            brief.then("moderate", pick, *heard, round=turn), object_of({"next": choices, "question": TEXT})
        )
        if choice is None:
            choice = {"next": unheard[0] if unheard else FINISH, "question": _YOUR_PART}
            crew.note(
                f"{lead.name} made no readable choice in turn {turn}", f"it was taken as {choice['next']}"
            )
        if (name := choice["next"]) == FINISH:
            break
        unheard = [other for other in unheard if other != name]
        question = said(lead.name, choice["question"])
        asked = Brief(
            f"Answer {lead.name}'s question about the user's request.", (*brief.given, question), "work", turn
        )
        heard += [question, await _report(sessions[name], asked)]
    return await _conclude(lead, brief, heard)


async def supervised(lead: AgentSession, brief: Brief) -> str:
    """The lead gives each member a task, reviews each result, and sends back those that fall short."""
    crew, members = lead.crew, lead.crew.spec.members
    assign = brief.then("assign", f"For now, only give each member a task.{_roster(lead)}")
    tasks = await lead.decide(assign, object_of(dict.fromkeys(members, TEXT)))
    if tasks is None:
        crew.note(f"{lead.name} gave no readable assignments", "each member got the request as it was")

    async def oversee(name: str) -> list[Layer]:
        session, task = crew.session(name), said(lead.name, tasks[name] if tasks else _YOUR_PART)
        job = first = Brief(f"Do the task that {lead.name} has given you.", (*brief.given, task), "work", 1)
        for round in range(1, crew.spec.rounds + 1):
            result = await _report(session, job)
            review = f"For now, only judge whether {name} has done its task: accept, or say what to revise."
            verdict = await lead.decide(brief.then("review", review, task, result, round=round), VERDICT)
            if verdict is None:
                crew.note(f"{lead.name} gave no readable review of {name}'s work", "it was used unreviewed")
            if verdict is None or verdict["verdict"] == "accept":
                return [result]
            feedback = said("feedback", verdict["feedback"])
            job = first.then(
                "rework", "Do it again, as the feedback says.", result, feedback, round=round + 1
            )
        crew.note(f"{lead.name} accepted none of {name}'s work", "the last went on, with the objection")
        return [result, feedback]

    reports = await together(map(oversee, members))
    return await _conclude(lead, brief, (layer for report in reports for layer in report))


async def verifier(lead: AgentSession, brief: Brief) -> str:
    """The lead drafts from the others' work, and the verifier sends the draft back until it holds."""
    crew, checker = lead.crew, lead.crew.session(lead.crew.spec.checker)
    reports = await _all_at_once(lead, brief, [name for name in crew.spec.members if name != checker.name])
    draft = await _conclude(lead, brief, reports)
    verify = "Check the draft against the user's request and the reports: accept it, or say what to revise."
    for round in range(1, crew.spec.rounds + 1):
        shown = (*reports, said("draft", draft))
        check = Brief(verify, (*brief.given, *shown), "verify", round)
        verdict = await checker.gated(check, partial(checker.decide, check, VERDICT, tools=True))
        if verdict is None:
            raise WorkFailed(f"{checker.name} gave no readable verdict, so the draft is unverified")
        if verdict["verdict"] == "accept":
            return draft
        objection = verdict["feedback"][:_QUOTED]
        if round < crew.spec.rounds:
            revise = f"Give your whole answer again, revised as {checker.name} says."
            feedback = said(checker.name, verdict["feedback"])
            draft = await lead.reason(brief.then("rework", revise, *shown, feedback, round=round + 1))
    raise WorkFailed(f"{checker.name} accepted no draft. Of the last it said: {objection}")


async def open_debate(lead: AgentSession, brief: Brief) -> str:
    """All speak at once, and in each later round all hear what everyone said in the one before."""
    sessions = [lead.crew.session(name) for name in lead.crew.spec.members]
    task = "Say what the answer to the user's request should be, and why."
    positions: list[Layer] = []
    for round in range(1, lead.crew.spec.rounds + 1):
        turn = Brief(task, (*brief.given, *positions), "debate", round)
        positions = await together(_report(session, turn) for session in sessions)
        task = f"This is round {round + 1} of a debate. Reply to the others, and say what you now hold."
    return await _conclude(lead, brief, positions)


def _roster(lead: AgentSession) -> str:
    spec = lead.crew.spec
    lines = (
        f"\n- {name}" + (f": {role}" if (role := spec.agents[name].role) else "") for name in spec.members
    )
    return f" Your team:{''.join(lines)}"


async def _all_at_once(lead: AgentSession, brief: Brief, names: list[str]) -> list[Layer]:
    return await together(
        _report(lead.crew.session(name), Brief(_YOUR_PART, brief.given, "work")) for name in names
    )


async def _report(session: AgentSession, brief: Brief) -> Layer:
    """A member's answer or, so that the team can go on without it, why there is none."""
    try:
        return said(session.name, await session.work(brief))
    except Exception as error:
        if not session.crew.may_go_on(error):
            raise
        session.crew.note(f"{session.name} gave no answer ({describe(error)})", "the team went on without it")
        return said(session.name, f"No answer: {describe(error)}")


async def _conclude(lead: AgentSession, brief: Brief, reports: Iterable[Layer]) -> str:
    return await lead.reason(brief.then("answer", "Your team has reported. Build on its work.", *reports))


LAYOUTS: dict[Layout, Callable[[AgentSession, Brief], Awaitable[str]]] = {
    "lead": alone,
    "pipeline": pipeline,
    "parallel": parallel,
    "moderator-broker": moderator_broker,
    "supervised": supervised,
    "verifier": verifier,
    "open-debate": open_debate,
}
