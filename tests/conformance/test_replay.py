"""Record, then replay, on every framework."""

import mawl
from conformance.desk import ANSWER
from mawl.replay import replaying


def test_exact(desk, mode):
    with mawl.instrument(out="run.jsonl", capture="replay"):
        desk.run(mode)
    desk.ran.clear(), desk.model.start_over()
    with replaying("run.jsonl"):
        assert desk.run(mode) == ANSWER
    assert (desk.ran, desk.model.heard) == ([], [])
