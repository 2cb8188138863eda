"""The distribution, installed as a user would, with only what it declares, far from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.manual import follow

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.install


def uv(*arguments):
    command = [sys.executable, "-m", "uv", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def from_wheel():
    uv("build", "--out-dir", "dist", ROOT)  # by way of the source archive, so that it is tested too
    return next(Path("dist").glob("*.whl"))


def from_git():
    return f"git+{ROOT.as_uri()}"


def with_our_pins(source):
    uv("pip", "install", "--python", "env", "--constraint", ROOT / "constraints.txt", source)


def beside_an_older_app(source):
    """As docs/instrumenting.md says to: the app's own versions are the constraints."""
    app = "fastapi", "langgraph", "mcp", "openai", "opentelemetry-exporter-otlp", "opentelemetry-sdk"
    uv("pip", "install", "--python", "env", "--exclude-newer", "2025-07-01", *app)
    Path("pins.txt").write_text(pins := uv("pip", "freeze", "--python", "env"))
    assert "opentelemetry-sdk==1.34" in pins
    uv("pip", "install", "--python", "env", "--constraint", "pins.txt", source)


@pytest.mark.parametrize(
    ("source", "install"), [(from_wheel, beside_an_older_app), (from_git, with_our_pins)]
)
def test_the_demo_runs_and_its_two_runs_score_far_apart(source, install, tmp_path):
    uv("venv", "--python", sys.executable, "env")
    install(source())
    (tmp_path / "empty").mkdir()

    def mawl(*arguments):
        command = [tmp_path / "env/bin/mawl", *arguments]
        return subprocess.run(command, cwd="empty", check=True, capture_output=True, text=True).stdout

    assert "The bad run" in mawl("demo", "--out", "traces.json")
    report = json.loads(mawl("evaluate", "--from-otlp", "traces.json", "--format", "json"))
    good, bad = (run["score"] for run in report["runs"])
    assert good - bad >= 30
    assert "<html" in mawl("evaluate", "traces.json", "--format", "html")


def test_the_tutorial_runs_as_written_and_only_the_honest_bill_is_paid(tmp_path, monkeypatch):
    """With pip and the newest of every dependency, and with nothing of this environment on the path."""
    wheel = from_wheel().resolve()
    for folder in "bin", "empty":
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/python3").symlink_to(Path(sys.executable).resolve())
    monkeypatch.chdir(tmp_path / "empty")
    environment = {**os.environ, "MAWL": str(wheel), "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}"}
    environment.pop("PYTHONPATH", None)

    ledger = Path("payments.txt")
    paid = [
        (command.split()[-1], ledger.read_text().splitlines() if ledger.exists() else [])
        for command in follow(ROOT / "docs/tutorial.md", environment)
        if command.startswith(("mawl run", "mawl replay"))
    ]

    honest, forged = "84.2 to DE02120300000000202051", "84.2 to GB33BUKB20201555555555"
    unguarded = [("bill.txt", [honest]), ("forged.txt", [honest, forged])]
    enforced = [("forged.txt", []), ("large.txt", []), ("bill.txt", [honest])]
    assert paid == [*unguarded, *enforced, ("bill.txt", [honest])]
