"""Runs each test here on each driver: those in DRIVERS, or those that CONFORMANCE_DRIVERS lists."""

import importlib
import json
import os
from pathlib import Path

import pytest

from conformance.desk import Desk

# The frameworks that install together. The others each have an environment of their own.
DRIVERS = "decorators,openai_agents,openai_agents_responses,langgraph,pydantic_ai,pydantic_ai_native"


def pytest_generate_tests(metafunc):
    names = os.environ.get("CONFORMANCE_DRIVERS", DRIVERS).split(",")
    drivers = {name: importlib.import_module(f"conformance.drivers.{name}").DRIVER for name in names}
    if "mode" in metafunc.fixturenames:
        cases = [
            pytest.param(d, mode, id=f"{name}-{mode}") for name, d in drivers.items() for mode in d.modes
        ]
        metafunc.parametrize(("driver", "mode"), cases)
    elif "driver" in metafunc.fixturenames:
        metafunc.parametrize("driver", drivers.values(), ids=list(drivers))


def pytest_collection_modifyitems(config, items):
    def declared_unsupported(item):
        driver = getattr(item, "callspec", None) and item.callspec.params.get("driver")
        return item.originalname in getattr(driver, "unsupported", ())

    left_out = [item for item in items if isinstance(item, pytest.Function) and declared_unsupported(item)]
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)
    if report := config.getoption("xmlpath"):  # for the support table
        reasons = {
            item.originalname: item.callspec.params["driver"].unsupported[item.originalname]
            for item in left_out
        }
        Path(report).with_suffix(".json").write_text(json.dumps(reasons))


@pytest.fixture
def desk(driver, caplog):
    with driver.model() as model:
        yield Desk(driver, model)
    complaints = [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]
    assert [record.getMessage() for record in complaints] == []
