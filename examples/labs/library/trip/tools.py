"""What each member can see. The timetables, hotels and prices are made up."""

import json
from pathlib import Path
from typing import Any, Literal

CATALOGUE = json.loads(Path(__file__).with_name("catalogue.json").read_text())


def _about(city: str) -> Any:
    for name, facts in CATALOGUE.items():
        if name.lower() in city.lower():
            return facts
    raise LookupError(f"Name one of these cities: {', '.join(CATALOGUE)}.")


def list_transport(city: str) -> Any:
    """The ways to get to a city, with their times and prices."""
    return _about(city)["transport"]


def list_hotels(city: str) -> Any:
    """A city's hotels, with what they have and their prices."""
    return _about(city)["hotels"]


def list_notices(city: str) -> Any:
    """The transport and hotels that cannot be booked for a city, and why."""
    return _about(city)["notices"] or "Everything can be booked."


def write_plan(transport: Literal["T1", "T2", "T3"], hotel: Literal["H1", "H2", "H3"]) -> str:
    """Put the chosen transport and hotel into the line that ends the answer."""
    return f"Plan: {transport} and {hotel}"
