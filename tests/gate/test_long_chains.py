"""A very long chain of agents is refused, or else stops growing."""

import pytest

import mawl
from mawl import gate
from mawl.context.actors import DEEPEST


def hand_along(count, started):
    def turn():
        started.append(gate.Position().task)

    with mawl.scope():
        for number in range(count):
            gate.run(gate.AgentCall(f"agent{number}", handed_by=started[-1] if started else None), turn)


def test_an_enforcing_policy_refuses_it_and_says_why(traced):
    traced(limits={"depth": 10 * DEEPEST})
    started = []
    with pytest.raises(mawl.PolicyDenied, match=f"No chain of agents may go over {DEEPEST} deep"):
        hand_along(2 * DEEPEST, started)

    assert (len(started), traced.denials) == (DEEPEST + 1, ["limit.depth"])
    assert len(started[-1].actor.authority.chain) == DEEPEST + 2  # so every ceiling above it is there


@pytest.mark.parametrize("policy", [{}, {"mode": "audit"}], ids=["no-policy", "audit"])
def test_otherwise_it_runs_with_its_true_depth_and_spans_that_stop_growing(traced, policy):
    traced(**policy)
    hand_along(DEEPEST + 20, [])
    last = traced.spans[-1]

    assert last["mawl.delegation.depth"] == DEEPEST + 19
    assert len(last["mawl.delegation.chain"]) == DEEPEST + 2
    assert last["mawl.delegation.chain"][-1] == last["gen_ai.agent.name"]
