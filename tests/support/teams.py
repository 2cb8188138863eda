"""Runs a workflow in this process, and reads back from its spans what each model was sent."""

import json
from dataclasses import dataclass
from pathlib import Path

import mawl
from mawl import workflows
from mawl.demo.model import Heard, ScriptedModel
from mawl.evaluation.words import text_of
from mawl.testing.child import read_back

EXAMPLES = Path(__file__).parent.parent.parent / "examples/workflows"


def write(name="team.yaml", **keys):
    Path(name).write_text(json.dumps({"version": 1, "task": "Plan a trip.", **keys}, indent=1))
    return name


def says(text, **more):
    return {"script": [{"say": text}], **more}


@dataclass
class Turn:
    """One model call."""

    step: object

    def __post_init__(self):
        self.agent, self.offered = self.step.agent.name, list(self.step.offered)
        self.phase = self.step.attributes["mawl.workflow.phase"]
        self.trusted = text_of([m for m in self.step.input if m["role"] == "system"])
        self.data = text_of([m for m in self.step.input if m["role"] != "system"])


@dataclass
class Played:
    result: workflows.Result
    trace: Path

    def __post_init__(self):
        (self.run,), _ = read_back(self.trace)
        self.turns = [Turn(step) for step in self.run.steps if step.kind == "model"]

    @property
    def flow(self):
        return [f"{turn.agent}:{turn.phase}" for turn in self.turns]

    @property
    def links(self):
        return [f"{link.source}>{link.target}" for link in self.run.delegations]

    @property
    def scored(self):
        return mawl.evaluate(self.trace).runs[0]

    @property
    def findings(self):
        return {finding.rule for finding in self.scored.findings}

    def of(self, agent, phase=None):
        return [turn for turn in self.turns if turn.agent == agent and phase in (None, turn.phase)]

    def steps(self, name):
        return [step for step in self.run.steps if step.name == name]


def play(path, input=None, patches=(), out="run.jsonl", **settings):
    Path(out).unlink(missing_ok=True)
    with mawl.instrument(out=out, capture="replay", **settings):
        result = workflows.run(workflows.load(path, patches), input)
    return Played(result, Path(out))


def overlap(steps):
    return max(step.start for step in steps) < min(step.end for step in steps)


class Stubborn(ScriptedModel):
    """A model on a loopback port that makes one reply to everything, whatever format it is asked for."""

    def __init__(self, text="Sure! Here is my answer.", calls=()):
        super().__init__()
        self.reply = text, list(calls)

    def next_step(self, body):
        self.heard.append(Heard("", body))
        return self.reply
