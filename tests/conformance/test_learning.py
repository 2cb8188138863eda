"""Record, learn, preview, enforce: the whole loop, on every framework."""

from pathlib import Path

import mawl
from conformance.desk import ANSWER
from mawl.evaluation.preview import rule_on
from mawl.policy import load
from mawl.policy_tools.learn import learn
from mawl.traces import Reader


def recorded(desk, file, policy=None):
    with mawl.instrument(policy, file, capture="replay"):
        desk.model.start_over()
        assert desk.run() == ANSWER
    [run] = Reader([file])
    return run


def test_a_learned_policy_lets_its_run_through_and_stops_a_larger_refund(desk):
    Path("learned.yaml").write_text(learn([recorded(desk, "good.jsonl")]).text)
    policy = load("learned.yaml")
    desk.script(billing=[[desk.refund(42.5)], [desk.refund(500)], ANSWER])
    run = recorded(desk, "bad.jsonl", policy)

    assert desk.refunds == [42.5, 42.5]
    live = {step: (step.ruling.verdict, step.ruling.rule) for step in run.steps if step.ruling}
    assert [rule for verdict, rule in live.values() if verdict != "allow"] == ["cap-send_refund-amount"]
    assert {step: (ruled.verdict, ruled.rule) for step, ruled in rule_on(run, policy).items()} == live
