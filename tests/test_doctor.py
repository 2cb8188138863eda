import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mawl.adapters import Adapter, Adapters, Hook
from mawl.cli.app import app
from mawl.instrumentation import installation
from support.receivers import ClosedPort, HttpReceiver


def doctor(*arguments, exits):
    done = CliRunner().invoke(app, ["doctor", *arguments, "--format", "json"], catch_exceptions=False)
    assert done.exit_code == exits, done.output
    return {check["check"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.fixture
def receiver():
    receiver = HttpReceiver()
    yield receiver
    receiver.close()


def test_a_healthy_set_up_passes_and_nothing_is_left_behind(receiver):
    Path("policy.yaml").write_text("version: 1")
    checks = doctor("--policy", "policy.yaml", "--endpoint", receiver.url, exits=0)

    assert {
        checks[name]["state"] for name in ("python", "langgraph", "mcp", "policy", "store", "endpoint")
    } == {"ok"}
    assert (len(receiver.requests), receiver.spans) == (1, [])
    assert not Path(".mawl").exists()


def test_each_fault_is_named_with_its_remedy(monkeypatch):
    adapters = Adapters()
    adapters.known.clear()
    adapters.known["rich"] = Adapter((Hook("rich", "builtins:print", "rich", "98", "99"),))
    monkeypatch.setattr(installation, "adapters", adapters)
    Path("policy.yaml").write_text("version: 1\nrulez: []")
    Path("file").touch()
    monkeypatch.setenv("MAWL_STORE", "file/store")
    nobody = ClosedPort()
    checks = doctor("--policy", "policy.yaml", "--endpoint", nobody.url, exits=1)
    nobody.close()

    failed = {name: check for name, check in checks.items() if check["state"] == "failed"}
    assert failed.keys() == {"rich", "policy", "store", "endpoint"}
    assert all(check["remedy"] for check in failed.values())
    assert 'pip install "rich>=98,<99"' in failed["rich"]["remedy"]


def test_a_missing_sandbox_fails_only_if_the_policy_requires_one(monkeypatch):
    monkeypatch.setenv("PATH", "")
    Path("policy.yaml").write_text("version: 1\ndefault: allow\ntools: {sandbox: {isolation: required}}")

    assert doctor(exits=0)["sandbox"]["state"] == "unused"
    assert doctor("--policy", "policy.yaml", exits=1)["sandbox"]["state"] == "failed"
