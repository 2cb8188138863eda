"""A framework's own loops and tasks do not make a job that outlives its request look like a worker."""

import importlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import mawl
from conformance.desk import ANSWER, Desk
from support.traced import deny

NAMES = os.environ.get("CONFORMANCE_DRIVERS", "openai_agents,langgraph,pydantic_ai").split(",")
DRIVERS = {name: importlib.import_module(f"conformance.drivers.{name}").DRIVER for name in NAMES}
WAYS = [(name, mode) for name, driver in DRIVERS.items() for mode in driver.modes]

pytestmark = pytest.mark.slow


def after_the_admins_request(work):
    ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with mawl.scope(user="admin"):
            result = pool.submit(lambda: ended.wait() and work())
        ended.set()
        return result.result()


@pytest.mark.parametrize(("name", "mode"), WAYS)
def test_one_run_keeps_its_request_and_a_workers_run_does_not(name, mode, traced):
    def work():
        for _ in ["a job"]:
            with suppress(Exception):  # each framework passes the refusal on in its own way
                desk.run(mode)

    traced(rules=[deny(tool="send_refund", when={"context.user": {"ne": "admin"}})])
    with DRIVERS[name].model() as model:
        desk = Desk(DRIVERS[name], model)
        assert after_the_admins_request(lambda: desk.run(mode)) == ANSWER
        assert (len(desk.refunds), traced.denials) == (1, [])

        after_the_admins_request(work)
        assert (len(desk.refunds), set(traced.denials)) == (1, {"engine-error"})
