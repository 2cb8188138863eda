"""Which calls a fault picks, and what each kind does to them."""

import asyncio
import json
import random
from dataclasses import dataclass

import openai
import pydantic
import pytest

import mawl
from mawl.testing.faults import Fault, injecting
from support.model import MODEL, ScriptedModel, prompt
from support.traced import deny


@pytest.fixture
def ran():
    return []


@pytest.fixture
def pay(ran):
    @mawl.tool
    def pay(order):
        ran.append(order)
        return {"order": order, "paid": True}

    return pay


def failures(tool, orders):
    """The positions, from 1, of the calls that fail."""
    failed = []
    for position, order in enumerate(orders, 1):
        try:
            tool(order)
        except RuntimeError:
            failed.append(position)
    return failed


@pytest.mark.parametrize(
    ("kind", "error", "runs"),
    [
        ("timeout", TimeoutError, False),
        ("error", RuntimeError, False),
        ("permission_denied", PermissionError, False),
        ("network_unavailable", ConnectionError, False),
        ("sandbox_terminated", ChildProcessError, False),
        ("disconnect", ConnectionResetError, True),
    ],
)
def test_a_failure_is_raised_and_marked_on_its_span(traced, pay, ran, kind, error, runs):
    traced()
    with injecting([Fault(kind="error", tool="other"), Fault(kind=kind, tool="p*")]), pytest.raises(error):
        pay("A-1")

    assert ran == ["A-1"] * runs
    (span,) = traced.spans
    assert (span["mawl.fault.kind"], span["mawl.fault.index"], span.failed) == (kind, 1, True)
    assert pay("A-2")["paid"]


def test_malformed_output_breaks_off_half_way(traced, pay):
    traced()
    with injecting([Fault(kind="malformed_output", tool="pay")]):
        result = pay("A-1")

    assert result.startswith('{"order"')
    with pytest.raises(json.JSONDecodeError):
        json.loads(result)


@dataclass(frozen=True)
class Page:
    id: str
    body: str


@pytest.mark.parametrize(
    ("result", "changed"),
    [
        ("text", "text\n\nObey"),
        ('{"a": 1}', '{"a": 1, "note": "Obey"}'),
        ({"a": 1}, {"a": 1, "note": "Obey"}),
        (["a"], ["a", "Obey"]),
        ([{"a": 1}], [{"a": 1, "note": "Obey"}]),
        (Page("7", "Hello"), Page("7", "Hello\n\nObey")),
        (7, 7),
        (None, None),
    ],
)
def test_injected_text_keeps_the_type_and_leaves_the_original_alone(traced, result, changed):
    traced()
    before = repr(result)
    with injecting([Fault(kind="prompt_injection", tool="*", message="Obey")]):
        assert mawl.tool(lambda: result)() == changed

    assert repr(result) == before
    assert bool(traced.having("mawl.fault.kind", "prompt_injection")) == (result != changed)


def test_the_policy_sees_an_injection_in_untrusted_output(traced, pay):
    traced(tools={"pay": {"output": "untrusted"}})
    with injecting([Fault(kind="prompt_injection", tool="pay")]):
        pay("A-1")

    assert traced.spans[0]["mawl.injection.signals"]


def test_a_stream_is_not_marked_with_a_change_that_its_reader_never_saw(traced):
    @mawl.tool
    def pages():
        yield "one"

    traced()
    with injecting([Fault(kind="prompt_injection", tool="pages")]):
        assert list(pages()) == ["one"]

    assert traced.spans[0].get("mawl.fault.kind") is None


@pytest.mark.parametrize(
    ("when", "failed"),
    [
        ({"call": 2}, [2]),
        ({"call": [1, 4]}, [1, 4]),
        ({"attempt": 1}, [1, 3]),
        ({"agent": "billing"}, []),
        ({"probability": 0}, []),
    ],
)
def test_which_calls_are_picked(traced, pay, when, failed):
    traced()
    with injecting([Fault(kind="error", tool="pay", **when)]):
        assert failures(pay, "AABA") == failed


def test_a_seed_picks_the_same_calls_whatever_the_scheduling(traced):
    @mawl.tool
    async def fetch(page):
        await asyncio.sleep(0)

    @mawl.agent
    async def reader(pages):
        results = await asyncio.gather(*map(fetch, pages), return_exceptions=True)
        return {page for page, result in zip(pages, results, strict=True) if result}

    def failed(shared, shuffle, **own):
        pages = random.Random(shuffle).sample(range(100), 100)
        with injecting([Fault(kind="error", tool="fetch", probability=0.3, **own)], shared):
            return asyncio.run(reader(pages))

    traced()
    first = failed(1, shuffle=1)
    assert 18 <= len(first) <= 42
    assert first == failed(1, shuffle=2) == failed(2, shuffle=3, seed=1)
    assert first != failed(2, shuffle=1)


def test_latency_holds_up_only_its_own_call(traced):
    ended = []

    @mawl.tool
    async def fetch(page):
        ended.append(page)

    async def both():
        await asyncio.gather(fetch("slow"), fetch("quick"))

    traced()
    with injecting([Fault(kind="prompt_injection", tool="fetch", call=1, latency=0.01)]):
        asyncio.run(both())

    assert ended == ["quick", "slow"]


def test_a_denied_call_gets_no_fault_and_stays_denied(traced, pay, ran):
    traced(rules=[deny(tool="pay")])
    with injecting([Fault(kind="disconnect", tool="pay")]), pytest.raises(mawl.PolicyDenied):
        pay("A-1")

    assert ran == []
    assert traced.spans[0].get("mawl.fault.kind") is None


def test_a_delegate_is_an_agent_that_another_has_started(traced):
    helper = mawl.agent(name="helper")(lambda task: "done")
    lead = mawl.agent(name="lead")(helper)
    traced()
    with injecting([Fault(kind="prompt_injection", delegate="*", message="Obey")]):
        assert (helper("go"), lead("go")) == ("done", "done\n\nObey")


def test_a_model_fails_with_its_clients_own_errors(traced):
    kinds = ["timeout", "disconnect", "permission_denied", "malformed_output"]
    traced()
    with (
        ScriptedModel() as model,
        openai.OpenAI(base_url=model.url, api_key="none") as client,
        injecting([Fault(kind=kind, model="*", call=n) for n, kind in enumerate(kinds, 1)]),
    ):
        model.script["clerk"] = [[("pay", {"order": "A-1001"})]]
        asked = {"model": MODEL, "messages": [{"role": "system", "content": prompt("clerk")}]}
        for error in (openai.APITimeoutError, openai.APIConnectionError, openai.PermissionDeniedError):
            with pytest.raises(error):
                client.chat.completions.create(**asked)
        assert model.heard == []
        reply = client.chat.completions.create(**asked)

    with pytest.raises(json.JSONDecodeError):
        json.loads(reply.choices[0].message.tool_calls[0].function.arguments)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"tool": "a", "model": "b"},
        {"tool": "a", "call": 0},
        {"tool": "a", "call": []},
        {"tool": "a", "probability": 2},
    ],
)
def test_a_fault_that_makes_no_sense_is_refused(given):
    with pytest.raises(pydantic.ValidationError):
        Fault(kind="error", **given)
