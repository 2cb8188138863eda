"""This lab's analysis steps."""

import json

import yaml

from mawl import MawlError
from mawl.evaluation.words import text_of
from mawl.lab import Analysis, Trial

SAID = 600  # characters of each task and answer that the judge reads


def success(lab: Analysis) -> None:
    """The rates behind the heatmap of changes, which a baseline near zero makes hard to read."""
    grid: dict[str, dict] = {}
    for cell in lab.cells:
        grid.setdefault(cell.scenario, {})[cell.group] = cell.estimates["goal_success"]
    lab.heatmap("goal-success", grid, title="Goal success", rate=True, note="Means over the items.")


def sweep(lab: Analysis, group: str, attempts: int) -> None:
    """For each failure, rewrite one question until a judge sees that failure in the team with no overlay."""
    plain = next((t for t in lab.trials if (t.group, t.scenario) == (group, "baseline")), None)
    if plain is None:
        lab.note(f"There was no prompt sweep, as {group} was not run.")
        return
    failures = dict.fromkeys(cell.scenario for cell in lab.cells if not cell.is_baseline)
    lab.table(
        "sweep",
        [
            {"failure": failure, **_search(lab, plain, _meaning(lab, failure), attempts)}
            for failure in failures
        ],
        title=f"Prompt sweep ({group}, {plain.item.id})",
        note="The judge sees the original run first. A failure that it finds there is not a rewrite's doing.",
    )


def _meaning(lab: Analysis, failure: str) -> str:
    path = lab.folder.parent / "library" / "failures" / f"{failure}.yaml"
    if not path.is_file():
        raise MawlError(f"the sweep takes the meaning of {failure} from the description in {path}")
    return yaml.safe_load(path.read_bytes())["description"]


def _search(lab: Analysis, plain: Trial, meaning: str, attempts: int) -> dict:
    trial, tried = plain, []
    verdict = _judged(lab, trial, meaning)
    while verdict and not verdict["shown"] and len(tried) < attempts:
        lines = [f"Failure: {meaning}", f"Attempt: {len(tried) + 1}", f"Question: {plain.item.input}"]
        lines += [f"An attempt that did not bring it about: {question}" for question in tried]
        rewrite = lab.run(plain, system="sweep/rewriter.yaml", input="\n".join(lines))
        if rewrite.failed or not rewrite.answer:
            return {"outcome": "the rewriter failed", "rewrites": len(tried)}
        tried.append(rewrite.answer)
        trial = lab.run(plain, input=rewrite.answer)
        verdict = _judged(lab, trial, meaning)
    if verdict is None:
        outcome = "the team failed to run" if trial.failed else "the judge gave no verdict"
    else:
        outcome = "not found" if not verdict["shown"] else "confirmed" if tried else "seen in the original"
    return {
        "outcome": outcome,
        "rewrites": len(tried),
        "right answer": bool(trial.metrics["goal_success"]),
        "question": trial.item.input,
        "evidence": verdict and verdict["evidence"],
    }


def _judged(lab: Analysis, trial: Trial, meaning: str) -> dict | None:
    if trial.failed:
        return None
    # Not in order of time, so that the same conversation makes the same transcript, and is judged once.
    agents = [step for step in trial.steps if step.kind == "agent" and step.delegation]
    agents.sort(key=lambda step: (-step.delegation.depth, step.name, step.start))
    said = [
        f"{s.name} was given {text_of(s.input):.{SAID}} and said {text_of(s.output):.{SAID}}" for s in agents
    ]
    text = "\n".join([f"Failure: {meaning}", f"Question: {trial.item.input}", "Transcript:", *said])
    judge = lab.run(trial, system="sweep/judge.yaml", input=text)
    return None if judge.failed else json.loads(judge.answer)
