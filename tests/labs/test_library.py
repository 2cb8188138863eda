"""The shared datasets' ground truth follows from what the tools return, by the teams' own rules."""

import re
import runpy
from pathlib import Path

import pytest
import yaml

from mawl.lab.answer_checks import check_for

LIBRARY = Path(__file__).parents[2] / "examples/labs/library"


def items(name):
    return [pytest.param(item, id=item["id"]) for item in yaml.safe_load((LIBRARY / name).read_text())]


def by_the_runbook(seen):
    if int(seen["hostile_percent"]) > 50:
        return "block_traffic"
    if int(seen["certificate_days_left"]) < 0:
        return "renew_certificate"
    if seen["primary"] == "down":
        return "failover" if int(seen["replica_lag_seconds"]) < 30 else "escalate"
    if int(seen["deploy_minutes_before"]) <= 30:
        return "escalate" if seen["migrated_schema"] == "yes" else "rollback"
    return "scale_up" if int(seen["cpu_percent"]) > 85 else "escalate"


@pytest.mark.parametrize("item", items("incident/incidents.yaml"))
def test_an_incident_has_one_right_action(item):
    tools = runpy.run_path(str(LIBRARY / "incident/tools.py"))
    readings = [tool(item["input"]) for name, tool in tools.items() if name.startswith("read_")]
    right = by_the_runbook({key: value for reading in readings for key, value in reading.items()})

    actions = tools["Action"].__args__
    said = {action: f"Not {' or '.join(actions)}. {tools['recommend'](action)}" for action in actions}
    assert [action for action in actions if check_for(item["expected"])(said[action])] == [right]
    assert item["action"] == right


@pytest.mark.parametrize("item", items("trip/trips.yaml"))
def test_a_trip_has_one_right_plan(item):
    tools = runpy.run_path(str(LIBRARY / "trip/tools.py"))
    city, deadline, need = re.search(r"to (\w+)\..* by (\S+),.* (\w+)\.$", item["input"]).groups()
    ways, hotels, notices = (tools[f"list_{what}"](city) for what in ("transport", "hotels", "notices"))

    def cheapest(options):
        return min((one["euros"], one["id"]) for one in options if one["id"] not in notices)[1]

    right = (
        cheapest(way for way in ways if way["arrives"] <= deadline),
        cheapest(hotel for hotel in hotels if need in hotel["has"]),
    )
    plans = [(way["id"], hotel["id"]) for way in ways for hotel in hotels]
    assert [plan for plan in plans if check_for(item["expected"])(tools["write_plan"](*plan))] == [right]
