"""The official TypeScript client, and servers that others wrote."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.proxying import NODE_PATH, PEERS, PROXY, TS_CLIENT, TS_SERVER, listening, policy_file
from support.traced import deny, read_spans

pytestmark = pytest.mark.interop
PAGE = Path(__file__).parents[2] / "docs/proxy.md"
ROUTES = pytest.mark.parametrize("route", ["stdio", "HTTP", "HTTP from one proxy to another"])


def client(scenario, argument, target):
    command = [*TS_CLIENT, scenario, json.dumps(argument), *target]
    return json.loads(subprocess.check_output(command, env=os.environ | NODE_PATH, timeout=120))


@contextmanager
def proxied(route, policy, server):
    arguments = "--policy", policy, "--out", "spans.jsonl", "--", *server
    if route == "stdio":
        yield [*PROXY, *arguments]
    else:
        with listening(*arguments) as (url, _):
            yield [url] if route == "HTTP" else [*PROXY, "--url", url]


def git(*arguments):
    return subprocess.check_output(["git", "-C", "repo", *arguments], text=True)


@ROUTES
def test_the_git_server_makes_no_branch_that_the_manuals_policy_denies(route):
    (repo := Path("repo").absolute()).mkdir()
    git("init", "--initial-branch", "main")
    git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "First")
    Path("policy.yaml").write_text(
        re.search(r'title="policy.yaml"\n(.*?)```', PAGE.read_text(), re.DOTALL)[1]
    )
    server = [str(PEERS / "bin/mcp-server-git"), "--repository", str(repo)]
    asked = [("git_create_branch", {"branch_name": name}) for name in ("fix", "release")]
    asked += [("git_checkout", {"branch_name": "fix"}), ("git_log", {})]
    calls = [{"name": name, "arguments": {"repo_path": str(repo), **more}} for name, more in asked]
    with proxied(route, "policy.yaml", server) as target:
        results = client("calls", calls, target)
    assert git("branch").split() == ["fix", "*", "main"]
    assert [bool(result.get("isError")) for result in results] == [False, True, True, False]
    assert "A person cuts releases" in results[1]["content"][0]["text"]
    decisions = [span["mawl.policy.decision"] for span in read_spans(Path("spans.jsonl"))]
    assert decisions == ["allow", "deny", "deny", "allow"]


@pytest.fixture(scope="module")
def directly():
    return client("everything", None, TS_SERVER)


@ROUTES
def test_the_client_sees_each_feature_as_it_does_with_no_proxy(route, directly):
    with proxied(route, policy_file(rules=[deny(tool="get-env")]), TS_SERVER) as target:
        seen = client("everything", None, target)
    assert seen == directly
    assert "You said" in json.dumps(seen["sampling"])
    assert "Ann" in json.dumps(seen["elicitation"])
    assert "gates" in json.dumps(seen["task"])
    assert (seen["progress"], "enough" in seen["cancelled"]) == ([1, 2], True)
    assert not any(span.failed for span in read_spans(Path("spans.jsonl")))
