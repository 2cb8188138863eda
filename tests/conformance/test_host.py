"""The app behaves as it does without mawl. Each test runs the same team with mawl off, and then on."""

import asyncio
import gc
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator

import mawl
import mawl_instrumentations
from conformance.desk import ANSWER
from conformance.team import Member
from mawl.gate import Call

OURS = tuple(str(Path(package.__file__).parent) for package in (mawl, mawl_instrumentations))
STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
FILE_EVENTS = {"open", "os.listdir", "os.mkdir", "os.remove", "os.rename", "os.scandir"}
watching = []


@dataclass(frozen=True)
class CardDeclined(Exception):
    code: str


def clerk(desk, tool, **arguments):
    desk.script(clerk=[[desk.driver.use(tool.__name__, **arguments)], ANSWER])
    return Member("clerk", [tool])


@pytest.mark.parametrize("pin", ["1234", "0000"], ids=["accepted", "refused"])
def test_a_validator_runs_as_often_as_it_does_without_mawl(desk, traced, pin):
    seen = []

    def check(given):
        seen.append(given)
        if given != "1234":
            raise ValueError("wrong PIN")
        return given

    def unlock(pin: Annotated[str, AfterValidator(check)]) -> str:
        """Unlock a card."""
        seen.append("unlocked")
        return "unlocked"

    def outcome():
        seen.clear()
        return desk.run(lead=clerk(desk, unlock, pin=pin)), list(seen)

    without = outcome()
    traced(rules=[])
    assert outcome() == without
    assert without[1]


def test_a_frozen_error_has_the_effect_that_it_has_without_mawl(desk, traced, mode):
    def charge(order_id: str) -> str:
        """Charge the card."""
        desk.ran.append("charge")
        raise CardDeclined("51")

    def outcome():
        desk.ran.clear()
        desk.model.start_over()
        try:
            ending = desk.run(mode, clerk(desk, charge, order_id="4417"))
        except Exception as error:
            ending = type(error)
        return ending, list(desk.ran), "cannot assign" in desk.model.told("clerk")

    ending, ran, masked = outcome()
    traced(rules=[], capture="replay")
    # Before 0.6.2, AutoGen's own span masks the error, and mawl's takes the place of that span.
    assert outcome() in [(ending, ran, masked), (ending, ran, False)]
    assert ran


def test_no_call_is_kept_once_its_run_has_ended(desk, traced, mode):
    def calls_with_content():
        gc.collect()
        return {id(found) for found in gc.get_objects() if issubclass(type(found), Call) and has_input(found)}

    def has_input(call):
        return getattr(call, "task", None) or getattr(call, "arguments", None)

    traced(rules=[])
    run = desk.build()
    before = calls_with_content()
    assert run("Please refund order ORD-4417.", mode) == ANSWER
    assert calls_with_content() <= before


def note_file_access(event, arguments):
    if watching and event in FILE_EVENTS and asyncio._get_running_loop():
        frame = sys._getframe(1)
        while frame.f_code.co_filename.startswith(STANDARD_LIBRARY) and not is_elsewhere(frame):
            frame = frame.f_back
        if frame.f_code.co_filename.startswith(OURS):
            watching[0].append((event, arguments[0], frame.f_code.co_name))


def is_elsewhere(frame):
    """An import, or an installed package, which may lie inside the standard library's folder."""
    file = frame.f_code.co_filename
    return frame.f_back is None or "importlib._bootstrap" in file or "site-packages" in file


sys.addaudithook(note_file_access)


def test_no_file_is_touched_on_the_event_loop(desk, mode):
    desk.run(mode)  # so that the framework has imported all that it will
    mawl.instrument(mawl.Policy(version=1, default="allow"), capture="replay")
    watching.append(touched := [])
    try:
        assert desk.run(mode) == ANSWER
    finally:
        watching.clear()

    assert touched == []
    assert mawl.evaluate("last").runs
