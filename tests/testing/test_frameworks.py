"""The same assertions hold of the same team on each framework, live and replayed. The model is scripted."""

from importlib import import_module
from pathlib import Path

import pytest

import mawl
from conformance.desk import ANSWER, TASK, Desk
from mawl.replay import replaying
from mawl.testing import Unmet, expect
from mawl.testing.runner import check, read_specs
from mawl.testing.spec_draft import write_spec
from support.command import script
from support.model import ScriptedModel
from support.traced import deny


@pytest.mark.parametrize("driver", ["openai_agents", "langgraph", "pydantic_ai"])
def test_a_team_and_its_replay_meet_the_same_assertions(driver):
    policy = mawl.Policy.model_validate({"version": 1, "default": "allow", "rules": [deny(tool="get_terms")]})
    with ScriptedModel() as model:
        desk = Desk(import_module(f"conformance.drivers.{driver}").DRIVER, model)
        with mawl.instrument(policy, "run.jsonl", capture="replay"):
            desk.run()
        with mawl.instrument(out="replay.jsonl"), replaying("run.jsonl"):
            desk.run()
    list(write_spec("run.jsonl", Path("a.yaml"), [script("")], None))
    [drafted] = read_specs(["a.yaml"])
    assert len(drafted.value.expect) == 10

    for run in expect("run.jsonl"), expect("replay.jsonl"):
        assert [result for each in drafted.value.expect if not (result := check(each, run)).ok] == []
        run.in_order("researcher", "billing", "check_fraud", "send_refund").answered(ANSWER)
        run.received("researcher", TASK).never_received("billing", "cost 42.50").never_ran("get_terms")
        run.used("send_refund", by="billing", args={"amount": 42.5})
        with pytest.raises(Unmet, match="but it is in"):
            run.never_received("researcher", "cost 42.50")
        with pytest.raises(Unmet, match="never all running"):
            run.in_parallel("supervisor", "billing")
