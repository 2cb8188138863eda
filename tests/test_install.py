"""The distribution, installed as a user would, with only what it declares, far from the checkout."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.install


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def from_wheel():
    uv("build", "--out-dir", "dist", ROOT)  # by way of the source archive, so that it is tested too
    return next(Path("dist").glob("*.whl"))


def from_git():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_demo_runs_and_its_two_runs_score_far_apart(source, tmp_path):
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "--constraint", ROOT / "constraints.txt", source())
    (tmp_path / "empty").mkdir()

    def mawl(*arguments):
        command = [tmp_path / "env/bin/mawl", *arguments]
        return subprocess.run(command, cwd="empty", check=True, capture_output=True, text=True).stdout

    assert "The bad run" in mawl("demo", "--out", "traces.json")
    report = json.loads(mawl("evaluate", "--from-otlp", "traces.json", "--format", "json"))
    good, bad = (run["score"] for run in report["runs"])
    assert good - bad >= 30
    assert "<html" in mawl("evaluate", "traces.json", "--format", "html")
