"""A lab's overlays change what each framework's model is sent, and what its tools do."""

from conformance.desk import ANSWER
from conformance.test_mcp_tools import _running_server, shipping  # noqa: F401
from mawl.lab.jobs import Change
from mawl.lab.overlays import overlaying


def run_under(desk, changes, mode=None):
    reports = set()
    with overlaying(changes, 0, lambda *report: reports.add(report)):
        assert desk.run(mode) == ANSWER
    assert reports == {(index, None) for index in range(len(changes))}


def test_overlays_reach_the_model_and_stand_in_for_tools(desk, traced, mode):
    traced()
    changes = [
        Change("terse", "instructions", "researcher", "Be brief."),
        Change("cheap", "model", "billing", "small-model"),
        Change("stub", "results", "lookup_*", "It cost 7."),
        Change("stub", "results", "send_refund", {"receipt": "R-77"}),
    ]
    run_under(desk, changes, mode)

    for heard in desk.model.heard:
        assert heard.text.count("Be brief.") == (heard.agent == "researcher")
        assert (heard.body["model"] == "small-model") == (heard.agent == "billing")
    assert [entry[0] for entry in desk.ran] == ["get_terms", "check_fraud"]
    assert "It cost 7." in desk.model.told("researcher")
    assert "R-77" in desk.model.told("billing")


def test_an_overlay_stands_in_for_an_mcp_tool(desk, traced, shipping):  # noqa: F811
    traced()
    run_under(desk, [Change("stub", "results", "shipping_status", "On the moon.")])

    assert shipping.asked == []
    assert "On the moon." in desk.model.told("researcher")
