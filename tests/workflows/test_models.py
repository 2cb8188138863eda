"""Which model is asked, with what settings, and who gets the key."""

import json
from random import Random

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mawl
from mawl import gate, workflows
from mawl.demo import model as demo
from mawl.launcher import Program
from mawl.replay import replaying
from mawl.workflows.execution.briefs import VERDICT
from mawl.workflows.execution.sample_values import fill
from support.teams import Stubborn, play, write

KEY = "key-for-the-first-server"


@pytest.fixture
def model(monkeypatch):
    headers, answer = [], demo._Handler.do_POST
    monkeypatch.setattr(demo._Handler, "do_POST", lambda it: [headers.append(str(it.headers)), answer(it)])
    monkeypatch.setenv("MY_KEY", KEY)
    with Stubborn("Hello.") as served:
        served.headers = headers
        yield served


def solo(model, **keys):
    return write(agents={"a": {}}, model=model, **keys)


def test_a_url_gets_the_settings_and_the_named_key(model):
    chosen = {"temperature": 0.2, "seed": 7, "max_tokens": 50, "top_p": 0.9}
    played = play(solo({"name": "qwen:0.5b", "url": model.url, "key_env": "MY_KEY", **chosen}))

    assert model.heard[0].body.items() >= {"model": "qwen:0.5b", **chosen}.items()
    assert f"Bearer {KEY}" in model.headers[0]
    assert (played.result.answer, played.result.scripted, KEY in played.trace.read_text()) == (
        "Hello.",
        False,
        False,
    )


def test_nothing_that_is_meant_for_openai_goes_to_another_url(model, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: private\nauthorization: Bearer private")
    play(solo({"name": "tiny", "url": model.url}))

    assert "private" not in model.headers[0]


def test_a_key_does_not_follow_a_patch_or_an_option_to_another_url(model, traced, capsys):
    own = {"name": "big", "url": f"{model.url}/first", "key_env": "MY_KEY", "seed": 3}
    name = write(agents={"a": {"model": own}}, model=own)
    play(name, patches=[{"agents": {"a": {"model": {"url": model.url}}}}])
    traced()
    Program.parse([name, "--model", "tiny", "--model-url", model.url]).run()
    Program.parse([name, "--model", "tiny", "--model-url", model.url, "--model-key-env", "MY_KEY"]).run()

    assert [KEY in headers for headers in model.headers] == [False, False, True]
    assert [(heard.body["model"], heard.body["seed"]) for heard in model.heard][:2] == [
        ("big", 3),
        ("tiny", 3),
    ]
    assert "scripted" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("patch", "kept"),
    [({"temperature": 0}, True), ({"name": "openai:b"}, True), ({"name": "groq:b"}, False)],
)
def test_a_key_follows_a_patch_only_within_its_provider(patch, kept):
    spec = workflows.load(solo({"name": "openai:a", "key_env": "MY_KEY"}), [{"model": patch}]).spec

    assert (spec.model.key_env == "MY_KEY") is kept


def test_a_patch_of_one_setting_keeps_a_model_that_was_only_named():
    assert workflows.load(solo("openai:a"), [{"model": {"seed": 1}}]).spec.model.name == "openai:a"


def test_a_provider_by_name_and_a_replay_that_needs_no_key(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    name = solo({"name": "openai:some-model", "key_env": "MY_KEY"})
    played = play(name)
    assert f"Bearer {KEY}" in model.headers[0]

    monkeypatch.delenv("MY_KEY")
    with replaying(played.trace):
        assert workflows.run(workflows.load(name)).answer == "Hello."
    with pytest.raises(mawl.MawlError, match="the environment variable MY_KEY is not set"):
        play(name)
    assert len(model.heard) == 1


def test_an_unknown_provider_is_bad_input():
    with pytest.raises(mawl.MawlError, match="the model opnai:x cannot be used"):
        play(solo("opnai:x"))


def test_native_structured_output_sends_the_schema(model):
    model.reply = json.dumps({"verdict": "accept", "feedback": ""}), []
    played = play(solo({"name": "tiny", "url": model.url, "structured": "native"}, pattern="reflection"))

    assert model.heard[1].body["response_format"]["json_schema"]["schema"]["required"] == [
        "feedback",
        "verdict",
    ]
    assert played.result.notes == []


def test_without_tags_data_still_stays_out_of_the_instructions(model):
    steps = {
        "draft": {"agent": "a", "task": "Draft it."},
        "check": {"agent": "a", "task": "Check it.", "depends_on": ["draft"]},
    }
    play(solo({"name": "tiny", "url": model.url, "tags": False}, steps=steps, task="Greet Zoë."))

    sent = [[(one["role"], one["content"]) for one in heard.body["messages"]] for heard in model.heard]
    assert sent == [
        [("system", "You are the a agent.\n\nDraft it."), ("user", "Greet Zoë.")],
        [
            ("system", "You are the a agent.\n\nCheck it."),
            ("user", "From user:\nGreet Zoë.\n\nFrom draft:\nHello."),
        ],
    ]


def test_a_script_finds_its_input_though_tags_are_off():
    echo = write(agents={"a": {"script": [{"say": "$input"}]}}, model={"tags": False}, task="Greet Zoë.")
    assert play(echo).result.answer == "Greet Zoë."


def test_an_overlay_can_add_to_the_instructions_that_are_sent(model):
    class Instructing(gate.Interceptor):
        def arrived(self, action, call):
            if call.layer == "pydantic_ai" and isinstance(call, gate.ModelCall):
                assert call.instruct("Speak French.")

    with gate.intercepting(Instructing()):
        play(solo({"name": "tiny", "url": model.url}, pattern="chain-of-thought"))

    assert [heard.text.count("Speak French.") for heard in model.heard] == [1, 1]
    assert "You are the a agent." in model.heard[0].text


BOUNDS = st.lists(st.integers(-50, 50), min_size=2, max_size=2).map(sorted)
SCHEMAS = st.recursive(
    st.sampled_from(
        [{"type": "boolean"}, {"enum": [1, "a"]}, {"const": None}, {"type": ["string", "null"]}, {}]
    )
    | st.builds(
        lambda kind, ends: {"type": kind, "minimum": ends[0], "maximum": ends[1]},
        st.sampled_from(["integer", "number"]),
        BOUNDS,
    )
    | st.builds(lambda most: {"type": "number", "exclusiveMaximum": most}, st.integers(-5, 5))
    | st.builds(lambda size: {"type": "string", "minLength": size, "maxLength": size}, st.integers(0, 9)),
    lambda inner: (
        st.builds(
            lambda item, size: {"type": "array", "items": item, "minItems": size}, inner, st.integers(0, 3)
        )
        | st.builds(lambda options: {"anyOf": options}, st.lists(inner, min_size=1, max_size=2))
        | st.builds(lambda item: {"type": "object", "properties": {"k": item}, "required": ["k"]}, inner)
    ),
    max_leaves=4,
)


@settings(max_examples=50)
@given(SCHEMAS, st.integers())
def test_what_the_stand_in_fills_in_fits_its_schema(schema, seed):
    jsonschema.Draft202012Validator(schema).validate(fill(schema, Random(seed), str))


def test_the_stand_in_favours_no_verdict():
    verdicts = [fill(VERDICT, Random(seed), str)["verdict"] for seed in range(1000)]

    assert 450 < verdicts.count("accept") < 550


def test_an_mcp_servers_url_gets_its_bearer_token(model, monkeypatch):
    monkeypatch.setattr(model, "next_step", lambda _: demo.Fail(401))
    servers = {"s": {"url": model.url, "key_env": "MY_KEY"}}
    with pytest.raises(mawl.MawlError, match="cannot connect") as refused:
        play(write(agents={"a": {"tools": ["*"], "mcp_servers": ["s"]}}, mcp_servers=servers))

    assert (f"Bearer {KEY}" in model.headers[0], KEY in str(refused.value)) == (True, False)


def test_the_stand_in_differs_with_its_seed_or_else_a_labs(monkeypatch):
    def answer(**chosen):
        return play(solo(chosen)).result.answer

    first, second = answer(seed=1), answer(seed=2)
    monkeypatch.setenv("MAWL_LAB_SEED", "2")

    assert answer(seed=1) == first != second == answer()
