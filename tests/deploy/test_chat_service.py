"""The example, as its README runs it."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from support.command import mawl
from support.web_servers import serving

EXAMPLE = Path(__file__).parents[2] / "examples/chat-service"
COMMAND = "uvicorn app:app --workers 4 --port {port}", "mawl", "run", "--policy", "policy.yaml"


def ask(port, user):
    headers = {"Authorization": f"Bearer {user}-token", "Content-Type": "application/json"}
    request = Request(f"http://127.0.0.1:{port}/chat", b'{"message": "Refund 30, please."}', headers)
    with urlopen(request, timeout=60) as response:
        return json.load(response)["reply"]


@pytest.mark.slow
def test_each_user_has_one_cap_over_all_workers_and_a_restart():
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".mawl", "*.csv"))
    with serving(*COMMAND) as (_, port), ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(partial(ask, port), ["ann"] * 15 + ["bob"]))
    with serving(*COMMAND) as (_, port):
        later = [ask(port, user) for user in ("ann", "bob")]

    payees = sorted(line.split(",")[0] for line in Path("refunds.csv").read_text().split())
    assert payees == ["ann"] * 3 + ["bob"] * 2
    assert replies.count("(scripted) Sent 30.") == 4
    assert ["daily-cap" in reply for reply in later] == [True, False]
    assert "90" in mawl("state", "show", "user=ann").stdout
