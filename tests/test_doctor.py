import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mawl.adapters import Adapters
from mawl.cli.app import app
from mawl.installation import installation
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


@pytest.fixture
def only_adapter(monkeypatch):
    """Each probe starts a process, so the doctor gets one adapter to try, or none."""
    adapters = Adapters()
    installed = dict(adapters.known)
    adapters.known.clear()
    monkeypatch.setattr(installation, "adapters", adapters)

    def keep(name, source=None):
        if source:
            info = Path("site/extra-1.dist-info")
            info.mkdir(parents=True)
            (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
            (info / "entry_points.txt").write_text(
                f"[mawl.instrumentations]\n{name} = extra_adapter:ADAPTER\n"
            )
            Path("site/extra_adapter.py").write_text(f"from mawl.adapters import *\nADAPTER = {source}")
            monkeypatch.syspath_prepend("site")
            monkeypatch.setenv("PYTHONPATH", str(info.parent.absolute()), prepend=os.pathsep)
            installed.update(Adapters().known)
        adapters.known[name] = installed[name]

    return keep


def test_a_healthy_set_up_passes_and_nothing_is_left_behind(receiver, only_adapter):
    only_adapter("openai")
    only_adapter("crewai")
    Path("policy.yaml").write_text("version: 1")
    checks = doctor("--policy", "policy.yaml", "--endpoint", receiver.url, exits=0)

    assert {checks[name]["state"] for name in ("python", "openai", "policy", "store", "endpoint")} == {"ok"}
    assert "a scripted call was denied" in checks["openai"]["detail"]
    assert checks["crewai"]["state"] == "unused"
    assert (len(receiver.requests), receiver.spans) == (1, [])
    assert not Path(".mawl").exists()


def test_each_fault_is_named_with_its_remedy(monkeypatch, only_adapter):
    only_adapter("rich", 'Adapter((Hook("rich", "builtins:print", "rich", "98", "99"),))')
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


def test_a_missing_sandbox_fails_only_if_the_policy_requires_one(monkeypatch, only_adapter):
    monkeypatch.setenv("PATH", "")
    Path("policy.yaml").write_text("version: 1\ndefault: allow\ntools: {sandbox: {isolation: required}}")

    assert doctor(exits=0)["sandbox"]["state"] == "unused"
    assert doctor("--policy", "policy.yaml", exits=1)["sandbox"]["state"] == "failed"
