import asyncio
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

import mawl
from mawl import workflows
from mawl.replay import replaying
from mawl.workflows import embedding
from mawl.workflows.memory import Memory, MemorySettings
from support.command import python
from support.model import ScriptedModel
from support.traced import deny

RECORDS = {
    "diet": "The guest is allergic to shellfish.",
    "seat": "The guest likes a quiet table, away from the door.",
    "car": "The guest parks in bay 14.",
}
SEARCH = [("search_memory", {"query": "food that she cannot eat"})]


@pytest.fixture
def model():
    with ScriptedModel({"host": [SEARCH, "Booked."], "cook": ["Noted."]}) as scripted:
        yield scripted


@pytest.fixture
def on_disk():
    """The default model's folder. With it there, nothing is fetched."""
    folder = embedding.downloaded()
    assert folder, "run `python -m mawl.workflows.embedding` first"
    return folder


def load(server, kind, more=(), path="team.yaml", **memory):
    document = {
        "version": 1,
        "task": "Book a table.",
        "model": {"name": "local", "url": server.url},
        "agents": {"host": {"delegates_to": ["cook"]}, "cook": {}},
        "memory": {"kind": kind, "records": RECORDS, **memory},
        **dict(more),
    }
    Path(path).write_text(yaml.safe_dump(document, sort_keys=False))
    return workflows.load(path)


def test_with_no_memory_the_records_reach_nobody(traced, model):
    traced(capture="content")
    model.script["host"] = ["Booked."]
    assert workflows.run(load(model, "none")).answer == "Booked."
    assert not re.search("shellfish|search_memory", model.told("host") + traced.text)


def test_blocks_are_in_every_model_call_of_those_who_remember(traced, model):
    traced()
    model.script["host"] = [[("ask_cook", {"task": "Prepare."})], "Booked."]
    assert workflows.run(load(model, "blocks", agents=["host"])).answer == "Booked."
    calls = [(heard.agent, all(text in heard.text for text in RECORDS.values())) for heard in model.heard]
    assert calls == [("host", True), ("cook", False), ("host", True)]
    assert "search_memory" not in model.told("host")

    assert traced.one("upsert_memory")["gen_ai.memory.record.count"] == 3
    assert traced.named("search_memory")[0].attributes == {
        "gen_ai.operation.name": "search_memory",
        "gen_ai.agent.name": "host",
        "gen_ai.memory.store.id": "blocks",
        "gen_ai.memory.record.count": 3,
    }
    assert "shellfish" not in traced.text
    assert len(traced.runs()) == 1


def test_captured_records_are_redacted_and_protected_values_masked(traced):
    traced(capture="content")
    records = {"key": "It is sk-proj-abcdefghijklmnopqrstuvwxyz0123456789", "room": "She is in Suite 1204."}
    with mawl.scope():
        mawl.remember("room", "Suite 1204", "protected")
        prompt = Memory(MemorySettings(kind="blocks", records=records)).prompt("host")
    assert "Suite 1204" in prompt
    shown = json.loads(traced.one("search_memory")["gen_ai.memory.records"])
    assert [record["id"] for record in shown] == ["key", "room"]
    assert not re.search("abcdefghijklmnop|Suite 1204", traced.text)


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ("vectors", ":3: memory: there is no memory 'vectors'; did you mean 'vector'?"),
        ("blocks", ":3: memory: there is nothing to remember"),
        ("{records: {a: b}}", "add `kind: vector` or `kind: blocks`"),
        (
            "\n  kind: blocks\n  records: {a: b}\n  agents: [hots]",
            ":6: .*no agent 'hots'; did you mean 'host'",
        ),
        (
            "{kind: blocks, records: {pin: 1234}}",
            "memory.records.pin should be text, not 1234; put it in quotes",
        ),
        (
            "{kind: vector, records: {a: b}, results: 0}",
            "memory.results should be greater than or equal to 1",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line(memory, message):
    Path("team.yaml").write_text(f"version: 1\nagents: {{host: {{}}}}\nmemory: {memory}\n")
    with pytest.raises(mawl.MawlError, match=message):
        workflows.load("team.yaml")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./absent", "neither a folder nor a name on the Hugging Face hub"),
        ("empty", "is no embedding model: it lacks config.json, tokenizer.json"),
    ],
)
def test_a_model_that_is_not_there_stops_the_run_before_any_call(model, name, message):
    Path("empty").mkdir()
    with pytest.raises(mawl.MawlError, match=message):
        workflows.run(load(model, "vector", model=name))
    assert model.heard == []


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(mawl.MawlError, match=r"need huggingface_hub: install mawl with its \[lab\] extra"):
        embedding.load()


@pytest.mark.slow
def test_a_failed_download_is_a_clear_message(tmp_path):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        done = python("-m", "mawl.workflows.embedding", env=env, exits=2)
        hub.shutdown()
    assert "Xenova/all-MiniLM-L6-v2 could not be downloaded: " in done.stderr
    assert "or name a folder that holds config.json" in done.stderr
    assert "Traceback" not in done.stderr
    assert set(asked) == {"/Xenova/all-MiniLM-L6-v2/resolve/main/config.json"}


def test_an_app_that_has_imported_usearch_gets_a_message_and_no_crash(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "usearch", sys)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    with pytest.raises(mawl.MawlError, match="after usearch: import it first"):
        embedding.Embedder(tmp_path)


@pytest.mark.embedding
@pytest.mark.usefixtures("on_disk")
class TestVectorMemory:
    def search(self, query, **settings):
        (tool,) = Memory(MemorySettings(kind="vector", records=RECORDS, **settings)).tools("host")
        return asyncio.run(tool(query))

    @pytest.mark.parametrize(
        ("query", "best"),
        [("food that she cannot eat", "diet"), ("parking space for the vehicle", "car"), ("noise", "seat")],
    )
    def test_a_search_goes_by_meaning(self, query, best):
        found = self.search(query, results=10)
        assert [len(found), found[0]["id"], found[0]["content"]] == [3, best, RECORDS[best]]
        assert found[0]["score"] > found[1]["score"] >= found[2]["score"]

    @pytest.mark.parametrize(
        "query", ["", "half a pair \ud83d", pytest.param("shellfish " * 5000, id="long")]
    )
    def test_any_query_gets_an_answer(self, query):
        assert len(self.search(query, results=1)) == 1

    @pytest.mark.parametrize("capture", ["none", "content"])
    def test_the_search_is_a_span_inside_the_tool_call(self, traced, model, capture):
        traced(capture=capture)
        workflows.run(load(model, "vector", results=1))
        assert ["shellfish" in heard.text for heard in model.heard] == [False, True]
        assert "bay 14" not in model.told("host")
        search, call = traced.one("search_memory"), traced.one("execute_tool search_memory")
        assert (search.parent_id, search["gen_ai.memory.record.count"]) == (call.id, 1)
        assert (call["mawl.policy.decision"], call["mawl.tool.effects"]) == ("allow", ["read"])
        assert traced.runs()[0].tool_calls == {"search_memory": 1}
        if capture == "none":
            assert not re.search("shellfish|cannot eat", traced.text)
        else:
            assert search["gen_ai.memory.query.text"] == "food that she cannot eat"
            assert [record["id"] for record in json.loads(search["gen_ai.memory.records"])] == ["diet"]

    def test_a_denied_search_does_not_happen(self, traced, model):
        traced()
        rule = deny(tool="search_memory", when={"args.query": {"regex": "food"}})
        workflows.run(load(model, "vector", {"rules": [rule]}))
        assert (traced.denials, traced.named("search_memory")) == (["refused"], [])
        assert "shellfish" not in model.told("host")

    def test_a_replay_serves_the_search_from_the_recording(self, traced, model, monkeypatch):
        traced(capture="replay")
        workflow = load(model, "vector")
        workflows.run(workflow)
        Path("recorded.jsonl").write_text(traced.text)
        model.start_over()
        monkeypatch.setattr("usearch.index.Index.search", None)
        with replaying("recorded.jsonl"):
            assert workflows.run(workflow).answer == "Booked."
        assert model.heard == []

    def test_a_model_in_a_folder_beside_the_workflow(self, model, on_disk):
        Path("desk").mkdir()
        Path("desk/minilm").symlink_to(on_disk)
        workflows.run(load(model, "vector", path="desk/team.yaml", results=1, model="minilm"))
        assert "shellfish" in model.told("host")

    def test_a_tools_module_may_import_usearch(self, model):
        Path("own.py").write_text("import usearch.index\ndef own(): ...")
        load(model, "vector", {"tools": {"own": {"function": "own.py:own"}}})
        assert python("-m", "mawl", "run", "team.yaml").stdout == "Booked.\n"

    def test_damaged_weights_are_a_clear_message(self, on_disk):
        Path("damaged/onnx").mkdir(parents=True)
        for name in embedding.FILES:
            Path("damaged", name).write_bytes(b"cut" if "onnx" in name else (on_disk / name).read_bytes())
        with pytest.raises(mawl.MawlError, match="damaged does not load: "):
            embedding.load("damaged")

    def test_it_loads_in_a_new_process_with_no_hub_and_no_telemetry(self):
        env = {name: value for name, value in os.environ.items() if not re.search("TELEMETRY|TRACK", name)}
        code = (
            "import os, sys; from mawl.workflows.memory import *;"
            "Memory(MemorySettings(kind='vector', records={'a': 'b'}));"
            "print(sys.modules['huggingface_hub'].constants.HF_HUB_DISABLE_TELEMETRY,"
            "os.environ['ORT_DISABLE_TELEMETRY'], 'torch' in sys.modules)"
        )
        done = python("-c", code, env=env | {"HF_HUB_OFFLINE": "1"})
        assert (done.stdout, done.stderr) == ("True 1 False\n", "")
