"""`--workspace`: labs, their stored results, and the runs behind a cell."""

import json
import re
from pathlib import Path

import pytest

from support import command
from support.serving import Process
from support.workspace import lab, with_results


def links_to_runs(server):
    [listed] = server.get("/api/labs").data["labs"]
    return re.findall(rf'href="({listed["link"]}/\w+)"', server.get(listed["link"]).text)


def test_labs_are_listed_from_the_workspace_and_the_search_path(start, monkeypatch):
    server = start(workspaces=[Path("work")])
    assert "No labs here" in server.get("/labs").text
    with_results("work/deep/done.lab")
    lab("shared/fresh.lab")
    lab("unlisted/other.lab")
    (lab("work/broken.lab") / "experiment.yaml").write_text("version: [1\n")
    monkeypatch.setenv("MAWL_LAB_PATH", "shared")
    broken, done, fresh = server.get("/api/labs").data["labs"]
    assert "experiment.yaml" in broken["problem"]
    assert [done["results"][key] for key in ("scripted", "cells", "runs", "failed")] == [True, 1, 2, 1]
    assert (fresh["name"], fresh["link"]) == ("fresh", None)
    page = server.get("/labs").text
    assert ("scripted model" in page, "<b>" in page) == (True, False)


def test_a_cell_links_to_its_runs_and_no_code_of_the_lab_is_run(start):
    run = with_results("work/done.lab")
    server = start(workspaces=[Path("work")])
    [link] = links_to_runs(server)  # the trial that hung left no run
    page, data = server.get(link), server.get(f"/api{link}").data
    assert [one["run"]["id"] for one in data["runs"]] == [run.id]
    assert all(said in page.text for said in (run.id, "wire_money", "scripted model"))
    assert "lost in transit" not in page.text + json.dumps(data)
    assert server.get(f"/api{link.rpartition('/')[0]}").data["links"] == {"limited": [link, None]}
    assert not Path("work/done.lab/ran").exists()
    assert server.listed() == []


@pytest.mark.parametrize(
    "named", ["../../../../private.jsonl", "{private}", "link.jsonl", "*.jsonl", ".", "\0"]
)
def test_only_a_file_within_the_labs_output_is_read(start, named):
    private = Path("private.jsonl").absolute()
    run = with_results("work/a.lab", trace=named.format(private=private), figure="../../../../private.jsonl")
    run.write(private)
    Path("work/a.lab/.mawl/lab/link.jsonl").symlink_to(private)
    server = start(workspaces=[Path("work")])
    [link] = links_to_runs(server)
    assert server.get(link).status == 404
    address = link.rpartition("/")[0]
    assert "base64," not in server.get(address).text
    for path in "trace.jsonl", "results.json", "..%2F..%2Fexperiment.yaml":
        assert server.get(f"{address}/{path}").status == 404


def test_without_a_workspace_there_are_no_labs(server):
    with_results("a.lab")
    assert server.get("/labs").status == 404
    assert "/labs" not in server.get("/runs").text


@pytest.mark.slow
def test_the_results_of_a_real_lab_lead_to_its_denial():
    folder = lab("work/limit.lab")
    command.mawl("lab", "run", folder)
    (folder / "ran").unlink()
    with Process("--workspace", "work") as server:
        runs = [server.get(f"/api{link}").data["runs"][0]["run"] for link in links_to_runs(server)]
    assert [run["decisions"]["deny"] for run in runs] == [0, 1]
    assert not (folder / "ran").exists()
