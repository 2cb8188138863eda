"""Runs each test here on each driver: those in DRIVERS, or those that CONFORMANCE_DRIVERS lists."""

import importlib.util
import json
import os
from pathlib import Path

import pytest

from conformance.desk import Desk

# One for each of the frameworks that install together. `make matrix` runs them all.
DRIVERS = "decorators,openai_agents,langgraph,pydantic_ai"
SLOW = "openai_agents", "pydantic_ai"  # left to `make test-more`, to keep `make test` short


def case(name, *values, id=None):
    is_slow = name in SLOW and "CONFORMANCE_DRIVERS" not in os.environ
    return pytest.param(*values, id=id or name, marks=[pytest.mark.slow] * is_slow)


def pytest_generate_tests(metafunc):
    names = os.environ.get("CONFORMANCE_DRIVERS", DRIVERS).split(",")
    drivers = {name: importlib.import_module(f"conformance.drivers.{name}").DRIVER for name in names}
    if "mode" in metafunc.fixturenames:
        cases = [case(name, d, mode, id=f"{name}-{mode}") for name, d in drivers.items() for mode in d.modes]
        metafunc.parametrize(("driver", "mode"), cases)
    elif "driver" in metafunc.fixturenames:
        metafunc.parametrize("driver", [case(name, driver) for name, driver in drivers.items()])
    elif "framework" in metafunc.fixturenames:
        names = [name for name in names if importlib.util.find_spec(f"conformance.chats.{name}")]
        chats = [case(name, importlib.import_module(f"conformance.chats.{name}").Chat) for name in names]
        metafunc.parametrize("framework", chats)


def unsupported_by(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return getattr(params.get("driver") or params.get("framework"), "unsupported", {})


def pytest_collection_modifyitems(config, items):
    functions = [item for item in items if isinstance(item, pytest.Function)]
    left_out = [item for item in functions if item.originalname in unsupported_by(item)]
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=left_out)
    if report := config.getoption("xmlpath"):  # for the support table
        reasons = {item.originalname: unsupported_by(item)[item.originalname] for item in left_out}
        Path(report).with_suffix(".json").write_text(json.dumps(reasons))


@pytest.fixture
def desk(driver, caplog):
    with driver.model() as model:
        yield Desk(driver, model)
    complaints = [record for record in caplog.get_records("call") if record.name.startswith("opentelemetry")]
    assert [record.getMessage() for record in complaints] == []
