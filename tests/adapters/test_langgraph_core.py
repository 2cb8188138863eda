"""LangChain's tools and models, for which langchain-core is enough. The models are scripted."""

import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListLLM, FakeStreamingListLLM
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, tool
from pydantic import AfterValidator, AnyUrl, BaseModel, Field, ValidationError

import mawl
from mawl.replay import replaying
from support.graphs import WAYS, each_way, model, refund, refunds
from support.traced import deny

LARGE = deny(tool="refund", when={"args.amount": {"gt": 100}})
BANK = {"tools": {"sign": {"secrets": ["BANK"]}}, "secrets": {"BANK": "open-sesame-77"}}


def arguments(traced):
    return [json.loads(span["gen_ai.tool.call.arguments"]) for span in traced.spans]


@each_way
def test_a_model_alone_is_one_call_and_can_be_refused(traced, way):
    traced(rules=[deny(model="barred")])
    way(model("m"), "hello")
    with pytest.raises(mawl.PolicyDenied):
        way(model("barred"), "hello")

    assert traced.one("chat m")["gen_ai.usage.output_tokens"] == 2


@each_way
def test_a_text_completion_model_can_be_refused(traced, way):
    llm = FakeListLLM(responses=["one", "two", "three"])
    traced(capture="content")
    way(llm, "hello")
    traced(rules=[deny(model="*")])
    with pytest.raises(mawl.PolicyDenied):
        way(llm, "hello")

    assert llm.i == 1
    assert "one" in traced.spans[0]["gen_ai.output.messages"]


def test_a_model_that_cannot_stream_is_still_one_call(traced):
    traced()
    list(model("m").model_copy(update={"disable_streaming": True}).stream("hello"))

    assert [span.name for span in traced.spans] == ["chat m"]


@each_way
def test_the_apps_own_call_of_a_denied_tool_raises(traced, way):
    traced(rules=[LARGE])
    way(refund, {"amount": 5})
    with pytest.raises(mawl.PolicyDenied):
        way(refund, {"amount": 500})

    assert refunds() == [5]


def test_a_denied_tool_call_with_an_id_is_answered_with_an_error_message(traced):
    traced(rules=[LARGE])
    reply = refund.invoke({"type": "tool_call", "name": "refund", "id": "c1", "args": {"amount": 500}})

    assert (type(reply), reply.status, reply.tool_call_id, refunds()) == (ToolMessage, "error", "c1", [])


@pytest.mark.needs("langchain-core>=1.2.5")  # older releases drop a schema's defaults
def test_the_tool_gets_the_very_default_that_was_decided_on(traced):
    amounts = itertools.count(100)

    class Arguments(BaseModel):
        amount: int = Field(default_factory=lambda: next(amounts))

    pay = StructuredTool.from_function(lambda amount: amount, None, "refund", "Pay.", args_schema=Arguments)
    traced(rules=[LARGE])

    assert pay.invoke({}) == 100
    with pytest.raises(mawl.PolicyDenied):
        pay.invoke({})


def test_the_tool_gets_the_very_arguments_that_were_decided_on(traced):
    fees = itertools.count()

    class Arguments(BaseModel):
        amount: Annotated[int, AfterValidator(lambda amount: amount + next(fees))]

    pay = StructuredTool.from_function(lambda amount: amount, None, "refund", "Pay.", args_schema=Arguments)
    traced(rules=[LARGE])

    assert pay.invoke({"amount": 100}) == 100
    with pytest.raises(mawl.PolicyDenied):
        pay.invoke({"amount": 100})


@pytest.mark.needs("langchain-core>=0.3.50")
def test_rules_see_the_defaults_of_a_tool_with_a_json_schema(traced):
    traced(capture="content")
    StructuredTool(name="b", func=lambda amount=7: amount, args_schema={"properties": {}}).invoke({})

    assert arguments(traced) == [{"amount": 7}]


def test_rules_see_the_arguments_of_every_kind_of_tool(traced):
    class Subclassed(BaseTool):
        def _run(self, amount: int = 7):
            return amount

    def pay(amount=7):
        return amount

    traced(capture="content")
    Subclassed(name="a", description="Pay.").invoke({})
    refund.invoke("7")
    Tool("d", pay, "Pay.").invoke("7")
    Tool("e", pay, "Pay.").invoke({"__arg1": 900})

    assert [found["amount"] for found in arguments(traced)] == [7, "7", "7", 900]


def test_callbacks_are_given_a_secrets_reference_and_the_tool_its_value(traced):
    seen = []

    class Watcher(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, **_):
            seen.append(input_str)

    @tool
    def sign(key: str) -> None:
        """Sign."""
        seen.append(key)

    traced(**BANK)
    sign.invoke({"key": "secret://BANK"}, {"callbacks": [Watcher()]})

    assert seen == ["{'key': 'secret://BANK'}", "open-sesame-77"]


def test_a_validator_runs_once_on_an_argument_with_a_secret(traced):
    checked = []

    @tool
    def sign(key: Annotated[str, AfterValidator(lambda key: checked.append(key) or key)]) -> int:
        """Sign."""
        return len(key)

    traced(**BANK)

    assert (sign.invoke({"key": "secret://BANK"}), checked) == (len("open-sesame-77"), ["secret://BANK"])


@pytest.mark.parametrize(
    ("kind", "prefix"), [(Annotated[str, Field(pattern="^open")], ""), (AnyUrl, "https://bank.test/?key=")]
)
def test_a_secret_reaches_a_field_that_cannot_hold_its_reference_as_text(traced, kind, prefix):
    seen = []

    @tool
    def sign(key: kind) -> None:
        """Sign."""
        seen.append(str(key))

    traced(**BANK)
    sign.invoke({"key": f"{prefix}secret://BANK"})

    assert seen == [f"{prefix}open-sesame-77"]


@pytest.mark.parametrize("method", ["_parse_input", "_to_args_and_kwargs"])
def test_what_a_subclass_makes_of_the_input_is_decided_on_and_made_once(traced, method):
    parsed = []

    def in_cents(self, tool_input, *rest):
        parsed.append(tool_input["amount"])
        return getattr(StructuredTool, method)(self, {"amount": tool_input["amount"] * 100}, *rest)

    traced(rules=[LARGE])
    pay = type("InCents", (StructuredTool,), {method: in_cents, "__module__": __name__}).from_function(
        refund.func
    )
    pay.invoke({"amount": 1})
    with pytest.raises(mawl.PolicyDenied):
        pay.invoke({"amount": 5})

    assert (parsed, refunds()) == ([1, 5], [100])


def test_a_call_from_a_callback_does_not_get_the_arguments_of_the_call_around_it(traced):
    class Tip(BaseCallbackHandler):
        def on_tool_start(self, *_, **__):
            refund.run({"amount": 1})

    traced(rules=[LARGE])
    refund.invoke({"amount": 5}, {"callbacks": [Tip()]})

    assert refunds() == [1, 5]


def test_rules_see_all_that_the_model_is_offered_and_nothing_else(traced):
    @tool
    def pay(amount: int, user: Annotated[str, InjectedToolArg], limit: Annotated[int, InjectedToolArg()] = 3):
        """Pay."""

    class Hooks(BaseModel):
        callbacks: list[str]

    traced(capture="content")
    pay.invoke({"amount": 5, "user": "ada"})
    StructuredTool.from_function(lambda **_: None, None, "notify", "Notify.", args_schema=Hooks).invoke(
        {"callbacks": ["https://shop.test"]}
    )

    assert arguments(traced) == [{"amount": 5}, {"callbacks": ["https://shop.test"]}]


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_the_apps_errors_arrive_unchanged(traced, way):
    @dataclass(frozen=True)
    class Declined(Exception):
        code: str

    @tool
    def charge(amount: int) -> None:
        """Charge."""
        raise Declined("51")

    def error_of(given):
        try:
            WAYS[way](charge, given)
        except Exception as error:
            return type(error)

    without = error_of({"amount": 5})
    traced(rules=[])

    assert (error_of({"amount": 5}), error_of({"amount": "lots"})) == (without, ValidationError)


@pytest.mark.needs("langchain-core>=1.3.2,<1.4.0a1")
@pytest.mark.filterwarnings("ignore:.*beta")
def test_the_short_lived_stream_v2_is_gated(traced):
    traced(rules=[deny(model="barred")])
    assert str(model("m").stream_v2("hello").text) == "All done."
    with pytest.raises(mawl.PolicyDenied):
        str(model("barred").stream_v2("hello").text)

    assert traced.one("chat m")["gen_ai.usage.output_tokens"] == 2


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream"])
def test_models_and_tools_replay(traced, way):
    @mawl.agent
    def clerk():
        said = WAYS[way](model("m"), "hello")
        text = "".join(part.content for part in said) if way == "stream" else said.content
        return text, "".join(WAYS[way](llm, "hello")), WAYS[way](refund, {"amount": 5})

    llm = FakeStreamingListLLM(responses=["one", "two"])
    traced(capture="replay")
    recorded = clerk()
    mawl.flush()
    with replaying(traced.path):
        assert clerk() == recorded

    assert (recorded[:2], refunds()) == (("All done.", "one"), [5])


def test_tools_are_gated_if_they_are_imported_after_the_call():
    app = """if True:
        import mawl
        mawl.instrument(mawl.Policy(version=1), out="traces.json")
        from support.graphs import refund
        refund.invoke({"amount": 5})
    """
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}\n{app}"], capture_output=True, text=True
    )

    assert "PolicyDenied" in done.stderr
    assert refunds() == []
