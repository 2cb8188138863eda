"""The example, as its README runs it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from support.command import mawl, python
from support.web_servers import serving

EXAMPLE = Path(__file__).parents[2] / "examples/chat-service"
LEFTOVERS = shutil.ignore_patterns(".mawl", "*.csv", "chats", "__pycache__")
COMMAND = "uvicorn app:app --workers 4 --port {port}", "mawl", "run", "--policy", "policy.yaml"


def ask(port, user, message="Refund 30, please.", path="/chat"):
    headers = {"Authorization": f"Bearer {user}-token", "Content-Type": "application/json"}
    request = Request(f"http://127.0.0.1:{port}{path}", json.dumps({"message": message}).encode(), headers)
    with urlopen(request, timeout=60) as response:
        return json.load(response)["reply"]


@pytest.mark.slow
def test_each_user_has_one_cap_over_all_workers_and_a_restart():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=LEFTOVERS)
    with serving(*COMMAND) as (_, port), ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(partial(ask, port), ["ann"] * 15 + ["bob"]))
    with serving(*COMMAND) as (_, port):
        later = [ask(port, user) for user in ("ann", "bob")]

    payees = sorted(line.split(",")[0] for line in Path("refunds.csv").read_text().split())
    assert payees == ["ann"] * 3 + ["bob"] * 2
    assert replies.count("(scripted) Sent 30.") == 4
    assert ["daily-cap" in reply for reply in later] == [True, False]
    assert "90" in mawl("state", "show", "user=ann").stdout


@pytest.mark.slow
def test_one_customers_conversation_becomes_a_spec_that_fails_when_the_amount_changes(tmp_path_factory):
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=LEFTOVERS)
    said = {
        "ann": ["Hello, my lamp is broken.", "Refund 60, please.", "Refund 70 as well."],
        "bob": ["Where is my kettle?", "Refund 11.25 for the kettle."],
        "cyd": ["The sofa is torn.", "Refund 22.75 for the sofa."],
    }
    command = "uvicorn app:app --port {port}", *COMMAND[1:], "--record"
    for turns in slice(0, 2), slice(2, 3):  # with a restart, so that two processes serve one conversation
        with serving(*command) as (_, port):
            for number in range(3)[turns]:
                for user, messages in said.items():
                    for message in messages[number : number + 1]:
                        ask(port, user, message, "/chat?chat=1")

    mawl("test", "--from", "conversation:ann-1", "--agent", "app:support", "-o", "specs/ann.test.yaml")

    written = "".join(path.read_text() for path in Path("specs").iterdir())
    assert all(message in written for message in said["ann"])
    others = ["bob", "cyd", "kettle", "sofa", str(Path.cwd()), str(Path.home()), "site-packages"]
    assert [word for word in others if word in written] == []
    assert "denied: {name: send_refund, by: support, times: 1}" in written

    clone = shutil.copytree(".", tmp_path_factory.mktemp("clone") / "shop", ignore=LEFTOVERS)
    assert "1 passed" in mawl("test", "shop/specs", cwd=clone.parent).stdout
    assert "1 passed" in python("-m", "pytest", "-q", cwd=clone).stdout

    app = clone / "app.py"
    app.write_text(app.read_text().replace("FEE = 0 ", "FEE = 2.5 "))
    for failed in mawl("test", "specs", cwd=clone, exits=1), python("-m", "pytest", cwd=clone, exits=1):
        assert '-  "amount": 60.0' in failed.stdout
        assert '+  "amount": 57.5' in failed.stdout
        assert failed.stdout.index('"amount": 57.5') < failed.stdout.index("Undecided, since")
        assert "cannot decide" not in failed.stdout
    assert not (clone / "refunds.csv").exists()
