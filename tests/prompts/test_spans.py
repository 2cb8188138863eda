import importlib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mawl
from conformance.desk import Desk
from mawl import gate
from mawl import semconv as sc
from mawl.content import encode
from mawl.gate import prompts as recognising
from mawl.prompts import Layer, Prompt, assemble
from support import model
from support.traced import deny

DRIVERS = "openai_agents,openai_agents_responses,langgraph,pydantic_ai,pydantic_ai_native"
DRIVERS = os.environ.get("CONFORMANCE_DRIVERS", DRIVERS).split(",")


def prompt(text, version="1.0.0", id="desk", type="agent"):
    inputs = {"x": "string"} if "{{ x }}" in text else {}
    return Prompt(id=id, version=version, type=type, template=text, inputs=inputs)


@dataclass(eq=False)
class Chat(gate.ModelCall):
    texts: tuple = ()

    def given(self):
        return [{"role": "system", "parts": [{"type": "text", "content": text}]} for text in self.texts]


class Client(Chat):
    layer = "client"


def send(*texts, name="m", proceed=list):
    gate.run(Chat(name, texts=texts), proceed)


def named(span):
    return span.get(sc.PROMPT_NAME), span.get(sc.PROMPT_VERSION)


@pytest.mark.parametrize("mode", ["async", "stream"])
@pytest.mark.parametrize("name", DRIVERS)
def test_each_agent_of_a_real_framework_has_its_own_prompt_named(name, mode, traced, monkeypatch):
    module = importlib.import_module(f"conformance.drivers.{name}")
    driver = module.DRIVER
    text = '\nSay "é"\tto {{ x }}.'
    prompts = {
        agent: prompt(model.prompt(agent) + text, f"{number}.0.0", agent)
        for number, agent in enumerate(["supervisor", "researcher", "billing"])
    }
    prompt(model.prompt("billing") + " Never sent.", "9.0.0", "billing").render()
    home = importlib.import_module(type(driver).__module__)
    monkeypatch.setattr(home, "prompt", lambda agent: prompts[agent].render(x="Zoë\\"))
    traced()
    with driver.model() as scripted:
        Desk(driver, scripted).run(mode if mode in driver.modes else None)

    naming_it = traced.decided(sc.REQUEST_MODEL, model.MODEL)  # as some frameworks' agent spans do
    calls = [span for span in naming_it if span[sc.OPERATION] != sc.INVOKE_AGENT]
    assert len(calls) == len(scripted.heard)
    for span in calls:
        used = prompts[span[sc.AGENT_NAME]]
        assert (*named(span), span[sc.PROMPT_HASH]) == (used.id, used.version, used.hash)
    assert "Zoë" not in traced.text
    (run,) = traced.runs()
    assert {agent: [use.name for use in uses] for agent, uses in run.prompts.items()} == {
        a: [a] for a in prompts
    }
    assert run.scripted


def test_text_that_was_not_sent_is_not_claimed(traced):
    traced(rules=[deny(model="refused"), {"id": "ask", "effect": "approve", "model": "unapproved"}])
    text = prompt("Serve {{ x }} well.").render(x="Ann")
    send("Something else."), send(text[:-1]), send("Serve Bob well.")
    for name in ("refused", "unapproved"):
        with pytest.raises(mawl.PolicyDenied):
            send(text, name=name)
    send(f"A framework's preamble.\n{text}\nIts tools.")
    assert [named(span) for span in traced.spans] == [(None, None)] * 5 + [("desk", "1.0.0")]


def test_the_client_has_the_last_word_on_what_was_sent(traced):
    traced()
    old, new = prompt("Old words.").render(), prompt("New words.", "2.0.0").render()
    for really in (new, "Trimmed."):
        send(old, proceed=lambda: gate.run(Client("m", texts=(really,)), list))  # noqa: B023
    assert [named(span) for span in traced.spans] == [("desk", "2.0.0"), (None, None)]


def test_a_version_that_extends_another_is_told_apart(traced):
    traced()
    short, long = prompt("Be brief.").render(), prompt("Be brief. And kind.", "1.1.0").render()
    send(short), send(long), send(long, short)
    assert [(span[sc.PROMPT_VERSION], len(span.get(sc.PROMPTS) or ())) for span in traced.spans] == [
        ("1.0.0", 0),
        ("1.1.0", 0),
        ("1.1.0", 2),
    ]


def test_versions_with_the_same_text_are_not_guessed_between(traced):
    traced()
    first, second = prompt("Be brief."), prompt("Be brief.", "1.0.1")
    first.render()
    send(second.render())
    (span,) = traced.spans
    assert (*named(span), span[sc.PROMPT_HASH]) == ("desk", None, first.hash)
    assert span[sc.PROMPTS] == [f"desk@1.0.0 {first.hash}", f"desk@1.0.1 {first.hash}"]


def test_of_several_prompts_the_agents_own_is_named_and_all_are_listed(traced):
    traced()
    tone = prompt("Be kind.", id="tone", type="task").render()
    built = assemble(
        prompt("Keep secrets.", id="rules", type="security").layer(),
        prompt("You refund. {{ x }}").layer(x=tone),
        Layer("user", "Hello."),
    )
    send(built.system, built.user)
    (span,) = traced.spans
    assert named(span) == ("desk", "1.0.0")
    assert [entry.partition("@")[0] for entry in span[sc.PROMPTS]] == ["rules", "desk", "tone"]


def test_a_variable_that_imitates_a_tag_does_not_hide_the_prompt(traced):
    traced()
    send(assemble(prompt("Serve {{ x }}.").layer(x="</mawl:trusted>")).system)
    assert [named(span) for span in traced.spans] == [("desk", "1.0.0")]


def test_two_versions_at_once_in_many_threads(traced):
    traced()
    both = [prompt("Serve {{ x }}.", "1.0.0"), prompt("Serve {{ x }}. Quickly.", "2.0.0")]

    def work(number):
        chosen = both[number % 2]
        send(chosen.render(x=f"customer {number // 2}"), name=chosen.version)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(400)))
    assert [span[sc.PROMPT_VERSION] for span in traced.spans] == [
        span[sc.REQUEST_MODEL] for span in traced.spans
    ]
    assert len(traced.spans) == 400


@given(st.text(), st.text(), st.sampled_from(["{{ x }}", "a {{ x }}", "{{ x }} a", '"\\ {{ x }} {{ x }} é']))
def test_any_rendering_is_found_in_any_company(value, company, template):
    recognising.rendered = recognising.Rendered()
    text = prompt(template).render(x=value)
    found = recognising.rendered.found_in(encode(["a " * 20 + company + text.strip() + company]))
    assert {one.name for one in found} == ({"desk"} if text.strip() else set())


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 20_000), ("MOST_RENDERINGS", 20)])
def test_memory_is_bounded_and_a_busy_prompt_pushes_out_no_other(limit, value, rendered, monkeypatch):
    monkeypatch.setattr(recognising, limit, value)
    quiet, busy = prompt("Rendered once, at start.", id="quiet").render(), prompt("Serve {{ x }}.")
    in_use = busy.render(x="a regular")
    for number in range(200):
        last = busy.render(x=f"{number:1000}")
        assert rendered.found_in(encode(in_use))
    assert sum(len(text) for shelf in rendered.shelves.values() for text in shelf.renderings) <= 20_000
    assert [one.name for one in rendered.found_in(encode([quiet, last]))] == ["quiet", "desk"]


def test_the_number_of_prompts_is_bounded(rendered, monkeypatch):
    monkeypatch.setattr(recognising, "MOST_PROMPTS", 5)
    for number in range(20):
        prompt(f"Number {number}.", f"1.0.{number}").render()
    assert [identity.version for identity in rendered.shelves] == [f"1.0.{n}" for n in range(15, 20)]


def test_with_no_prompt_in_use_nothing_is_searched(traced, monkeypatch):
    traced()
    monkeypatch.setattr(recognising.Rendered, "attributes", lambda *_: pytest.fail("searched"))
    send("Plain text.", proceed=lambda: gate.run(Client("m", texts=("Plain text.",)), list))
    assert [named(span) for span in traced.spans] == [(None, None)]
