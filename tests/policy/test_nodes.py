"""Which agent a graph's node is."""

import pytest
from pydantic import ValidationError

from mawl.policy import Policy
from mawl.policy.nodes import NodeOwners
from mawl.policy_tools.lint import lint

LEAD = {"lead": {"nodes": ["plan", "run_*"]}}


def policy(agents, **keys):
    return Policy.model_validate({"version": 1, "agents": agents, **keys})


def owner(node, *policies):
    return NodeOwners(policies).owner(node)


def test_an_exact_name_overrides_globs_and_a_later_glob_an_earlier_one():
    both = policy({"first": {"nodes": ["run_one", "*"]}, "second": {"nodes": ["run_*"]}})

    assert [owner(node, both) for node in ("run_one", "run_two", "plan")] == ["first", "second", "first"]


@pytest.mark.parametrize(
    ("agents", "words"),
    [
        ({"lead*": {"nodes": ["plan"]}}, "the name of one agent"),
        ({"app": {"nodes": ["plan"]}}, "the name of one agent"),
        (LEAD | {"other": {"nodes": ["plan"]}}, "among the nodes of lead too"),
        (LEAD | {"plan": {"tools": []}}, "an entry of its own"),
    ],
)
def test_a_node_that_would_be_two_agents_is_refused(agents, words):
    with pytest.raises(ValidationError, match=words):
        policy(agents)


def test_one_policy_cannot_rename_a_node_out_of_anothers_reach():
    watching = policy({}, rules=[{"id": "closed", "effect": "deny", "tool": "pay", "agent": "pl*"}])

    assert [owner(node, policy(LEAD), watching) for node in ("plan", "run_one")] == [None, "lead"]
    assert owner("plan", policy(LEAD), policy({"other": {"nodes": ["plan"]}})) is None
    assert owner("plan", policy(LEAD, mode="audit"), policy({})) is None
    assert owner("plan", policy(LEAD, mode="audit")) == "lead"


def test_a_rule_about_a_listed_node_is_an_error():
    rule = {"id": "closed", "effect": "deny", "tool": "*", "agent": "run_one"}
    (remark,) = lint(policy(LEAD, default="allow", rules=[rule], limits={"depth": 0}))

    assert (remark.severity, remark.message) == ("error", "The node run_one is lead; name that instead.")
