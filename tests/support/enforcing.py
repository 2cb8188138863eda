"""Drives the policy engine as the gate does, with no spans and no framework."""

import yaml

from mawl.context.actors import Actor
from mawl.context.runs import RunState
from mawl.policy import Policy
from mawl.policy.enforcer import Enforcer
from mawl.policy.request import Request
from mawl.usage import Usage


def policy(text):
    return Policy.model_validate({"version": 1, **(yaml.safe_load(text) or {})})


class Agent:
    """One agent run. Each call gives back its decision as text, such as `deny ceiling`."""

    def __init__(self, enforcer, actor):
        self.enforcer, self.actor = enforcer, actor

    def admit(self, kind, name, arguments=None, *, approved=False, **details):
        request = Request(kind, name, self.actor, arguments or {}, **details)
        return self.enforcer.admit(request, approved)

    def ask(self, kind, name, arguments=None, *, ending="ok", **details):
        admission = self.admit(kind, name, arguments, **details)
        if admission.charged:
            self.enforcer.settle(admission, ending, admission.request.at)
        return f"{admission.decision.verdict} {admission.decision.rule}"

    def tool(self, name, arguments=None, **details):
        return self.ask("tool", name, arguments, **details)

    def delegate(self, name, **details):
        return self.ask("delegate", name, **details)

    def model(self, name="m", tokens=(0, 0), **details):
        admission = self.admit("model", name, **details)
        if admission.charged:
            self.enforcer.spend(admission, Usage(*tokens), admission.request.at)
        return f"{admission.decision.verdict} {admission.decision.rule}"

    def start(self, name, *, handed_off=False, key=None, at=0.0):
        answer = self.delegate(name, handed_off=handed_off, key=key, at=at)
        assert answer.startswith("allow"), answer
        actor = self.actor.start(name, handed_off=handed_off, task=key)
        self.enforcer.enter(actor, at)
        return Agent(self.enforcer, actor)


def app(*policies):
    """The caller outside all agents, in a new run under these policies."""
    return Agent(Enforcer(policy(p) if isinstance(p, str) else p for p in policies), Actor(RunState()))
