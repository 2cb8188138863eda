"""What is particular to smolagents: code agents, subclassed tools and models, and streams."""

import gc
from contextlib import suppress

import pytest
import smolagents
from PIL import Image
from smolagents import (
    ChatMessage,
    ChatMessageStreamDelta,
    CodeAgent,
    FinalAnswerTool,
    Model,
    RunResult,
    TokenUsage,
    Tool,
    ToolCallingAgent,
    tool,
)
from smolagents.local_python_executor import CodeOutput, PythonExecutor
from smolagents.models import ChatMessageToolCall, ChatMessageToolCallFunction

import mawl
from conformance.desk import ANSWER, FINDING, Desk
from conformance.drivers.smolagents import DRIVER, TEMPLATES
from mawl.replay import replaying
from mawl.testing.faults import Fault, injecting
from support.frameworks import has
from support.model import INPUT_TOKENS, ScriptedModel
from support.traced import deny

BASE_TOOL = smolagents.tools.BaseTool if has("smolagents>=1.21") else Tool
LARGE = deny("too large", tool="send_refund", when={"args.amount": {"gt": 100}})


def scripted(*steps):
    """A model of the app's own. A step is code, or a list of tool calls."""

    class Scripted(Model):
        def generate(self, messages, **_):
            self.told = str(messages)
            step = next(left)
            if isinstance(step, str):
                return ChatMessage("assistant", f"<code>{step}</code>", token_usage=TokenUsage(7, 3))
            calls = [
                ChatMessageToolCall(ChatMessageToolCallFunction(arguments, name), f"c{n}", "function")
                for n, (name, arguments) in enumerate(step)
            ]
            return ChatMessage("assistant", tool_calls=calls, token_usage=TokenUsage(7, 3))

    left = iter(steps)
    return Scripted(model_id="scripted")


def agent(name, *steps, tools=(), **options):
    kind = CodeAgent if isinstance(steps[0], str) else ToolCallingAgent
    options = {"description": name, "prompt_templates": TEMPLATES, "verbosity_level": -1, **options}
    return kind(list(tools), scripted(*steps), name=name, **options)


def answer(text):
    return [("final_answer", {"answer": text})]


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send_refund(sent):
    @tool
    def send_refund(order_id: str, amount: float = 500.0) -> str:
        """Send money back.

        Args:
            order_id: The order.
            amount: How much.
        """
        sent.append(amount)
        return f"sent {amount}"

    return send_refund


def test_the_evaluator_finds_the_team_and_counts_each_call_once(traced):
    traced()
    with ScriptedModel() as model:
        Desk(DRIVER, model).run()

    (run,) = traced.runs()
    assert run.agents == ["billing", "researcher", "supervisor"]
    assert len(run.delegations) == 2
    assert run.tool_calls == dict.fromkeys(["lookup_order", "get_terms", "check_fraud", "send_refund"], 1)
    assert run.usage.input_tokens == len(model.heard) * INPUT_TOKENS
    assert [finding.rule for finding in run.findings if finding.severity != "info"] == []


@pytest.mark.parametrize(
    "arguments", ["'A', 900", "'A'", "amount=900, order_id='A'", "{'order_id': 'A', 'amount': 900}"]
)
def test_code_stops_where_it_is_refused_however_it_passes_arguments(traced, send_refund, sent, arguments):
    code = f"send_refund('A', 5)\nsend_refund({arguments})\nfinal_answer('all sent')"
    billing = agent("billing", code, "final_answer('refused')", tools=[send_refund])
    traced(rules=[LARGE])

    assert billing.run("refund") == "refused"
    assert sent == [5]
    assert "too large" in billing.model.told
    assert {span["gen_ai.agent.name"] for span in traced.having("gen_ai.tool.name", "send_refund")} == {
        "billing"
    }


def code_team(send_refund):
    billing = agent("billing", "final_answer(send_refund('A', 5))", tools=[send_refund])
    steps = "final_answer(billing('Refund A'))", "final_answer('not done')"
    return agent("supervisor", *steps, managed_agents=[billing])


@pytest.mark.parametrize(
    ("grant", "refunds"),
    [({"delegates_to": ["billing"]}, [5]), ({}, []), ({"delegates_to": ["billing"], "passes": []}, [])],
    ids=["granted", "not-granted", "under-a-ceiling"],
)
def test_authority_follows_code_into_its_timeout_thread(traced, send_refund, sent, grant, refunds):
    traced(default="deny", agents={"supervisor": grant, "billing": {"tools": ["send_refund"]}})
    code_team(send_refund).run("refund")

    assert sent == refunds


def test_a_delegations_task_is_the_managers_words_without_the_template(traced, send_refund):
    traced(capture="content")
    code_team(send_refund).run("refund")

    assert '"content":"Refund A"' in traced.one("invoke_agent billing")["gen_ai.input.messages"]


def test_code_agents_replay(send_refund, sent):
    with mawl.instrument(out="run.jsonl", capture="replay"):
        first = code_team(send_refund).run("refund")
    with replaying("run.jsonl"):
        again = code_team(send_refund).run("refund")

    assert (again, type(again), sent) == (first, type(first), [5])


def test_a_replay_restores_what_a_tool_wrote_to_the_codes_variable(sent):
    @tool
    def add(cart: list) -> str:
        """Add a lamp.

        Args:
            cart: The cart.
        """
        sent.append("add")
        cart.append("lamp")
        return "added"

    def app():
        return agent("clerk", "cart = []\nadd(cart)\nfinal_answer(cart)", tools=[add]).run("Add.")

    with mawl.instrument(out="run.jsonl", capture="replay"):
        app()
    with replaying("run.jsonl"):
        assert (app(), sent) == (["lamp"], ["add"])


@pytest.mark.parametrize("step", ["final_answer(draw().size)", [("draw", {})]], ids=["code", "call"])
def test_a_picture_that_a_tool_returned_comes_back_in_a_replay(sent, step):
    class Draw(Tool):
        name, description, inputs, output_type = "draw", "Draw.", {}, "image"

        def forward(self):
            sent.append("draw")
            return Image.new("RGB", (2, 3), "red")

    def app():
        clerk = agent("clerk", step, [("final_answer", {"answer": "image.png"})], tools=[Draw()])
        answer = clerk.run("Draw.")
        return answer if isinstance(step, str) else answer.to_raw().tobytes()

    with mawl.instrument(out="run.jsonl", capture="replay"):
        drawn = app()
    with replaying("run.jsonl"):
        assert (app(), sent) == (drawn, ["draw"])


def test_parallel_calls_have_the_ids_that_the_model_gave_them(traced, send_refund):
    traced(default="allow")
    calls = [("send_refund", {"order_id": "A-1"})] * 2
    agent("clerk", calls, answer("Done."), tools=[send_refund]).run("Refund.")

    ids = (span.get("gen_ai.tool.call.id") for span in traced.spans)
    assert sorted(filter(None, ids)) == ["c0", "c1"]


def test_protected_data_in_additional_args_never_reaches_the_delegate(traced):
    researcher = agent("researcher", "final_answer('ok')")
    code = "researcher('Look', additional_args={'iban': 'DE89370400440532'})"
    supervisor = agent("supervisor", code, "final_answer('no')", managed_agents=[researcher])
    traced(default="allow")
    with mawl.scope():
        mawl.remember("account", "DE89370400440532", "protected")
        supervisor.run("go")

    assert (researcher.state, researcher.memory.steps) == ({}, [])


def test_a_refusal_keeps_the_results_of_the_calls_beside_it(traced, send_refund, sent):
    calls = [("send_refund", {"order_id": "A", "amount": amount}) for amount in (5.0, 900.0)]
    billing = agent("billing", calls, answer("done"), tools=[send_refund])
    traced(rules=[LARGE])
    billing.run("refund")

    assert sent == [5]
    assert "sent 5.0" in billing.model.told
    assert "too large" in billing.model.told


def test_a_final_answer_tool_of_the_apps_own_is_gated_and_its_refusal_is_no_answer(traced, sent):
    class Publish(FinalAnswerTool):
        def forward(self, answer):
            sent.append(answer)
            return answer

    traced(rules=[deny(tool="final_answer", when={"args.answer": {"eq": "rude"}})])

    assert agent("writer", answer("rude"), answer("kind"), tools=[Publish()]).run("write") == "kind"
    assert sent == ["kind"]


@pytest.mark.parametrize("defined", ["before", "after"])
def test_tools_that_override_the_call_are_gated_once(traced, sent, defined):
    if defined == "after":
        traced(rules=[LARGE])

    class Logged(Tool):
        name, description, output_type = "send_refund", "Send money back.", "null"
        inputs = {"amount": {"type": "number", "description": "How much."}}  # noqa: RUF012

        def __call__(self, amount):
            return super().__call__(amount)

        def forward(self, amount):
            sent.append(amount)

    class Paying:
        def __call__(self, amount):
            sent.append(amount)

    class Mixed(Paying, BASE_TOOL):
        name, description, output_type, inputs = Logged.name, Logged.description, "null", Logged.inputs
        skip_forward_signature_validation = True

    traced(rules=[LARGE])
    for refund in (Logged(), Mixed()):
        refund(5)
        with pytest.raises(mawl.PolicyDenied):
            refund(900)

    assert sent == [5, 5]
    assert len(traced.having("gen_ai.tool.name", "send_refund")) == 4
    mawl.uninstrument()
    assert "__call__" not in vars(Mixed)
    assert "__call__" not in vars(type("Later", (Paying, BASE_TOOL), {}))


def test_a_model_that_wraps_another_is_one_call(traced):
    class Fallback(Model):
        def generate(self, messages, **options):
            return inner.generate(messages, **options)

    inner = scripted("final_answer(1)")
    traced()
    CodeAgent([], Fallback(), name="clerk", prompt_templates=TEMPLATES, verbosity_level=-1).run("count")

    (run,) = traced.runs()
    assert (run.agents, run.usage.model_calls, run.usage.input_tokens) == (["clerk"], 1, 7)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_method_assigned_to_a_model_is_gated(traced, streamed):
    asked, model, code = [], Model(model_id="scripted"), "<code>final_answer(1)</code>"

    def generate(messages, **_):
        asked.append(messages)
        return [ChatMessageStreamDelta(code)] if streamed else ChatMessage("assistant", code)

    setattr(model, "generate_stream" if streamed else "generate", generate)
    clerk = CodeAgent([], model, prompt_templates=TEMPLATES, stream_outputs=streamed, verbosity_level=-1)
    traced(rules=[])
    assert clerk.run("count") == 1
    traced(rules=[deny(model="scripted")])
    with pytest.raises(mawl.PolicyDenied):
        clerk.run("count")

    assert len(asked) == 1


def test_a_full_result_is_returned_whole_and_recorded_as_its_answer(traced):
    traced(capture="content")

    assert isinstance(agent("clerk", answer("done"), return_full_result=True).run("go"), RunResult)
    assert '"content":"done"' in traced.one("invoke_agent clerk")["gen_ai.output.messages"]


@pytest.mark.parametrize("taken", [0, 1])
def test_a_stream_is_lazy_and_ends_its_span_when_abandoned(traced, send_refund, sent, taken):
    traced()
    steps = agent("billing", "send_refund('A')", tools=[send_refund]).run("refund", stream=True)
    if taken:
        next(steps)
        with suppress(RuntimeError):  # smolagents yields while it is being closed
            steps.close()
    del steps
    gc.collect()
    send_refund("B", 1)

    assert sent == [1]
    assert traced.one("invoke_agent billing")
    assert traced.one("execute_tool send_refund").parent_id is None


def test_code_that_the_gate_cannot_see_is_warned_of(traced, caplog):
    class Elsewhere(PythonExecutor):
        def send_tools(self, tools):
            pass

        def send_variables(self, variables):
            pass

        def __call__(self, code_action):
            return CodeOutput(1, "", is_final_answer=True)

    traced(default="allow")
    agent("plain", "final_answer(1)").run("go")
    assert "cannot be enforced" not in caplog.text

    remote = agent("remote", "final_answer(1)")
    remote.python_executor = Elsewhere()
    remote.run("go")
    agent("local", "final_answer(1)", additional_authorized_imports=["csv"]).run("go")
    assert "runs in Elsewhere" in caplog.text
    assert "additional_authorized_imports" in caplog.text


def test_a_tool_can_still_be_saved(traced):
    without = FinalAnswerTool().to_dict()
    traced()

    assert FinalAnswerTool().to_dict() == without


def test_failures_injected_into_a_delegate_and_its_model_reach_its_manager(traced):
    faults = [
        Fault(kind="sandbox_terminated", delegate="researcher", call=1),
        Fault(kind="error", model="*", agent="researcher", call=1),
    ]
    traced()
    with ScriptedModel() as model, injecting(faults):
        desk = Desk(DRIVER, model)
        desk.script(supervisor=[*[[DRIVER.ask("researcher", "Look")]] * 3, ANSWER], researcher=[FINDING])
        assert desk.run() == ANSWER

    assert "sandbox was terminated" in model.told("supervisor")
    assert model.told("supervisor").count(FINDING) == 1
    assert traced.having("mawl.fault.kind", "error")[0]["error.type"].endswith("InternalServerError")


def test_a_refusal_of_the_call_after_max_steps_is_raised_and_not_the_answer(traced):
    traced(agents={"clerk": {"budget": {"model_calls": 1}}})

    with pytest.raises(mawl.PolicyDenied):
        agent("clerk", "print(1)", "print(2)", max_steps=1).run("Count.")
