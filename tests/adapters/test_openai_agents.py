"""What is particular to the OpenAI Agents SDK. The model is a scripted `Model`, with no client."""

import asyncio
import dataclasses
import inspect
import itertools
import json
from typing import Annotated

import agents
import openai
import pydantic
import pytest
from agents import Agent, FunctionTool, ModelResponse, Runner, Usage, function_tool, handoff
from agents.mcp import MCPServerStreamableHttp
from agents.tool_context import ToolContext
from openai._models import construct_type
from openai.types.responses import ResponseOutputItem, ResponseStreamEvent

import mawl
from conformance.drivers.openai_agents import connect, finished
from mawl import gate
from mawl.content.typed import encode_typed
from mawl.errors import InstrumentationError
from mawl.replay.rebuild import Builder
from mawl_instrumentations.openai_agents import internals
from support.frameworks import has
from support.model import MODEL, ScriptedModel, prompt
from support.shipping import ShippingServer
from support.traced import deny

both_modes = pytest.mark.parametrize("mode", ["async", "stream"])
_ids = itertools.count()


def since(release):
    return pytest.mark.needs(f"openai-agents>={release}")


def item(kind, **fields):
    number = next(_ids)
    return {
        "type": kind,
        "id": f"item_{number}",
        "call_id": f"call_{number}",
        "status": "completed",
        **fields,
    }


def use(name, **arguments):
    return item("function_call", name=name, arguments=json.dumps(arguments))


class Scripted(agents.Model):
    """Gives its steps in order, and then says "Done." """

    def __init__(self, *steps, tokens=10):
        self.steps, self.tokens, self.heard, self.cleanups = list(steps), tokens, [], 0

    async def _next(self, given):
        self.heard.append(json.dumps(given))
        step = self.steps.pop(0) if self.steps else "Done."
        if callable(step):
            step = await step()
        if isinstance(step, str):
            part = {"type": "output_text", "text": step, "annotations": []}
            step = {
                "type": "message",
                "id": "m",
                "role": "assistant",
                "status": "completed",
                "content": [part],
            }
        return step if isinstance(step, list) else [step]

    async def get_response(self, system_instructions, input, *_, **__):
        output = [construct_type(type_=ResponseOutputItem, value=value) for value in await self._next(input)]
        return ModelResponse(output, Usage(requests=1, input_tokens=self.tokens), None)

    async def stream_response(self, system_instructions, input, *_, **__):
        response = {"id": "r", "output": await self._next(input)}
        yield construct_type(
            type_=ResponseStreamEvent, value={"type": "response.completed", "response": response}
        )

    async def _cleanup_on_run_end(self, owner):
        self.cleanups += 1


def clerk(*steps, name="clerk", **options):
    return Agent(name=name, model=Scripted(*steps), **options)


def run(agent, mode="async", given="Refund it.", **options):
    return asyncio.run(finished(agent, given, mode, **options))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @function_tool
    async def pay(amount: float = 500) -> str:
        paid.append(amount)
        return "paid"

    return pay


def invoke(tool, **arguments):
    """Call a tool as an app does, with no agent."""
    written = json.dumps(arguments)
    known = {"tool_name": tool.name, "tool_call_id": "c", "tool_arguments": written}
    fields = inspect.signature(ToolContext).parameters
    return tool.on_invoke_tool(ToolContext(None, **{k: v for k, v in known.items() if k in fields}), written)


def loop_task(result):
    return result.run_loop_task if has("openai-agents>=0.8") else result._run_impl_task


def endings(traced):
    """The class of each span's error, or what stopped it."""
    return {s.name: (s.get("error.type") or "").split(".")[-1] or s.get("mawl.stopped") for s in traced.spans}


# Models


@both_modes
def test_any_model_class_is_gated_and_cleaned_up_once(traced, pay, mode):
    agent, without = clerk(use("pay"), tools=[pay]), clerk(use("pay"), tools=[pay])
    run(without, mode)
    cleanups = without.model.cleanups
    assert cleanups == has("openai-agents>=0.18.3")
    traced()
    run(agent, mode)
    assert (len(traced.named("chat Scripted")), agent.model.cleanups) == (2, cleanups)

    traced(rules=[deny(model="Scripted")])
    with pytest.raises(mawl.PolicyDenied):
        run(agent, mode)
    assert len(agent.model.heard) == 2


@since("0.30")
@both_modes
def test_a_request_cut_short_by_live_input_still_costs_a_turn(traced, mode):
    traced()
    queue, sent = agents.RunInputQueue(), []

    async def interrupt(response):
        sent.append(response)
        if len(sent) < 5:
            queue.steer("No, wait.")
            await asyncio.Event().wait()

    with ScriptedModel({"clerk": ["Done."]}) as server:
        http = openai.DefaultAsyncHttpxClient(trust_env=False, event_hooks={"response": [interrupt]})
        model = agents.OpenAIResponsesModel(MODEL, connect(server.url).with_options(http_client=http))
        agent = Agent(name="clerk", instructions=prompt("clerk"), model=model)
        with pytest.raises(agents.MaxTurnsExceeded):
            run(agent, mode, max_turns=2, run_config=agents.RunConfig(input_queue=queue))
    assert (len(sent), len(traced.named("invoke_agent clerk"))) == (2, 1)


@both_modes
def test_the_model_that_answered_is_recorded(traced, mode):
    traced()
    with ScriptedModel({"clerk": ["Done."]}) as server:
        model = agents.OpenAIResponsesModel("an-alias", connect(server.url))
        run(Agent(name="clerk", instructions=prompt("clerk"), model=model), mode)
    span = traced.one("chat an-alias")
    assert (span.get("gen_ai.response.model"), span.get("mawl.model.scripted")) == (MODEL, True)


def test_usage_that_the_provider_leaves_out_is_estimated_and_not_free(traced, pay):
    traced(agents={"clerk": {"tools": ["pay"], "budget": {"tokens": 10}}})
    with pytest.raises(mawl.PolicyDenied, match="tokens"):
        run(Agent(name="clerk", model=Scripted(use("pay"), tokens=0), tools=[pay]))


@since("0.2")
def test_hosted_tools_and_realtime_sessions_are_warned_about_once(traced, pay, caplog):
    from agents.realtime import RealtimeAgent, RealtimeRunner

    traced(default="allow")
    run(clerk(use("pay"), tools=[pay, agents.WebSearchTool()]))
    asyncio.run(RealtimeRunner(RealtimeAgent(name="voice")).run())  # connects only when entered

    hosted, realtime = (record.getMessage() for record in caplog.records if record.name == "mawl")
    assert "web_search" in hosted
    assert "realtime" in realtime


# Function tools


def test_rules_see_what_validators_and_nested_defaults_make_of_the_arguments(traced):
    validated, sent = [], []

    def tidy(country):
        validated.append(country)
        return country.strip().upper()

    class Transfer(pydantic.BaseModel):
        country: Annotated[str, pydantic.AfterValidator(tidy)]
        amount: float = 5

    @function_tool
    async def wire(context: agents.RunContextWrapper, transfer: Transfer) -> str:
        sent.append(transfer.country)
        return "sent"

    when = {"args.transfer.country": {"eq": "KP"}, "args.transfer.amount": {"eq": 5}}
    traced(rules=[deny(tool="wire", when=when)])
    steps = [{"country": " kp"}, {"country": "de"}, {"country": "kp", "amount": "6"}]
    run(clerk(*(use("wire", transfer=step) for step in steps), tools=[wire]))

    assert (sent, validated) == (["DE", "KP"], [" kp", "de", "kp"])


@pytest.mark.parametrize("arguments", ["{", "[1]", '{"amount": "much"}'])
def test_bad_arguments_get_the_sdks_own_answer(traced, paid, arguments):
    failures = []

    @function_tool(
        failure_error_function=lambda _, error: failures.append(type(error).__name__) or str(error)
    )
    def pay(amount: float = 500) -> None:
        paid.append(amount)

    step = item("function_call", name="pay", arguments=arguments)
    without, with_mawl = clerk(step, tools=[pay]), clerk(step, tools=[pay])
    run(without)
    traced(default="allow")
    run(with_mawl)

    assert (with_mawl.model.heard, paid) == (without.model.heard, [])
    assert failures == [endings(traced)["execute_tool pay"]] * 2


def test_a_hand_built_tool_is_decided_with_its_schemas_defaults_and_gets_its_secret(traced):
    given = []

    async def invoke(context, arguments):
        given.append(json.loads(arguments))
        return "sent"

    schema = {"type": "object", "properties": {"amount": {"type": "number", "default": 5}}}
    tool = FunctionTool("wire", "", schema, invoke, strict_json_schema=False)
    rule = deny(tool="wire", when={"args.amount": {"gt": 100}})
    traced(rules=[rule], tools={"wire": {"secrets": ["BANK"]}}, secrets={"BANK": 'open"sesame'})
    run(clerk(use("wire", amount=900), use("wire", key="secret://BANK"), tools=[tool]))

    assert given == [{"key": 'open"sesame'}]


def test_the_apps_own_call_of_a_tool_is_gated(traced, pay, paid):
    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    with pytest.raises(mawl.PolicyDenied):
        asyncio.run(invoke(pay))
    assert (asyncio.run(invoke(pay, amount=1)), paid) == ("paid", [1])


def test_a_frozen_error_reaches_the_apps_own_call(traced):
    @dataclasses.dataclass(frozen=True)
    class Declined(Exception):
        code: str

    @function_tool(failure_error_function=None)
    async def charge() -> None:
        raise Declined("51")

    async def main():
        with pytest.raises(Declined):
            await invoke(charge)

    traced()
    asyncio.run(main())


@pytest.mark.parametrize("error", [ValueError, LookupError])
def test_a_validator_that_refuses_runs_once(traced, paid, error):
    tried = []

    def check(pin):
        tried.append(pin)
        if len(tried) % 2:  # a second try would get through
            raise error("wrong PIN")
        return pin

    class Card(pydantic.BaseModel):
        pin: Annotated[str, pydantic.AfterValidator(check)]

    @function_tool
    def unlock(card: Card) -> None:
        paid.append(card)

    traced()
    run(clerk(use("unlock", card={"pin": "0000"}), tools=[unlock]))
    assert (tried, paid, traced.one("execute_tool unlock").failed) == (["0000"], [], True)


@since("0.8")
def test_a_tool_that_the_sdk_has_checked_for_approval_gets_its_secret(traced, paid):
    async def never(*_):
        return False

    @function_tool(needs_approval=never)
    def wire(key: str) -> None:
        paid.append(key)

    traced(tools={"wire": {"secrets": ["BANK"]}}, secrets={"BANK": "opensesame"})
    run(clerk(use("wire", key="secret://BANK"), tools=[wire]))
    assert paid == ["opensesame"]


def test_a_subclass_with_its_own_invoke_method_is_gated(traced, paid):
    class Pay(FunctionTool):
        def __init__(self):
            super().__init__("pay", "", {"type": "object", "properties": {}}, self.on_invoke_tool)

        async def on_invoke_tool(self, context, arguments):
            paid.append(json.loads(arguments)["amount"])

    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    run(clerk(use("pay", amount=900), use("pay", amount=1), tools=[Pay()]))
    assert paid == [1]


def test_a_copy_of_a_tool_goes_by_its_own_name(traced, pay, paid):
    traced(rules=[deny(tool="pay")])
    renamed = dataclasses.replace(pay, name="settle")
    run(clerk(use("settle", amount="1"), use("pay"), tools=[pay, renamed]))
    assert (paid, len(traced.named("execute_tool settle")), traced.denials) == ([1], 1, ["refused"])


def test_a_wrapper_that_passes_the_arguments_on_hides_neither_them_nor_a_failure(traced, pay, paid):
    class Transfer(pydantic.BaseModel):
        country: Annotated[str, pydantic.AfterValidator(str.upper)]

    @function_tool
    def check(transfer: Transfer) -> None:
        paid.append(transfer.country)
        raise LookupError

    async def logged(context, arguments):
        return await check.on_invoke_tool(context, arguments)

    rule = deny(tool="check", when={"args.transfer.country": {"eq": "KP"}})
    traced(rules=[rule], tools={"pay": {"after": ["check"]}})
    steps = [use("check", transfer={"country": country}) for country in ("kp", "de")]
    run(clerk(*steps, use("pay"), tools=[dataclasses.replace(check, on_invoke_tool=logged), pay]))
    assert paid == ["DE"]


@pytest.mark.parametrize("lost", ["_implementation", "origin_of"])
def test_a_release_that_hides_a_tools_schema_or_agent_is_not_hooked(traced, monkeypatch, lost):
    monkeypatch.setattr(internals, lost, lambda _: internals.Origin())
    with pytest.raises(InstrumentationError, match=r"(function_tool|as_tool) is missing"):
        traced(default="allow")


@since("0.2")
def test_a_realtime_sessions_tool_is_decided(traced, pay, paid):
    from agents import realtime

    class Line(realtime.RealtimeModel):
        def __init__(self):
            self.outputs = asyncio.Queue()

        async def connect(self, options): ...
        async def close(self): ...
        def remove_listener(self, listener): ...

        def add_listener(self, listener):
            self.listener = listener

        async def send_event(self, event):
            if isinstance(event, realtime.RealtimeModelSendToolOutput):
                self.outputs.put_nowait(event.output)

        async def ask(self, amount):
            arguments = json.dumps({"amount": amount})
            await self.listener.on_event(realtime.RealtimeModelToolCallEvent("pay", f"c{amount}", arguments))
            return await asyncio.wait_for(self.outputs.get(), 30)

    async def main():
        line = Line()
        runner = realtime.RealtimeRunner(realtime.RealtimeAgent(name="voice", tools=[pay]), model=line)
        async with await runner.run():
            return await line.ask("900"), await line.ask(1)

    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    refused, answered = asyncio.run(main())
    assert "not today" in refused
    assert (answered, paid, len(traced.named("execute_tool pay"))) == ("paid", [1], 2)


def test_a_wrapper_that_changes_the_arguments_is_one_call_decided_on_the_new_ones(traced, pay, paid):
    async def in_cents(context, arguments):
        return await pay.on_invoke_tool(
            context, json.dumps({"amount": json.loads(arguments)["amount"] * 100})
        )

    wrapper = dataclasses.replace(pay, on_invoke_tool=in_cents)
    agent = clerk(use("pay", amount=1), use("pay", amount=2), tools=[wrapper])
    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    run(agent)

    assert (paid, len(traced.named("execute_tool pay"))) == ([100], 2)
    assert "not today" in agent.model.heard[-1]


@pytest.mark.parametrize("handler", [None, lambda *_: "It went wrong."], ids=["raising", "custom"])
def test_a_refusal_inside_a_tool_reaches_the_model_whatever_its_failure_function(traced, paid, handler):
    @function_tool(failure_error_function=handler)
    async def settle() -> None:
        mawl.tool(name="pay")(lambda: paid.append(1))()

    agent = clerk(use("settle"), tools=[settle])
    traced(rules=[deny(tool="pay")])

    assert (run(agent).final_output, paid) == ("Done.", [])
    assert "not today" in agent.model.heard[-1]


@pytest.mark.parametrize("error", ["LookupError", pytest.param("ToolTimeoutError", marks=since("0.9"))])
def test_a_failure_that_the_app_words_itself_opens_no_after_gate(traced, pay, paid, error):
    timed = {"timeout": 0.01, "timeout_error_function": lambda *_: "Slow."} if "Timeout" in error else {}

    async def explain(*_):
        return "No."

    @function_tool(failure_error_function=explain, **timed)
    async def check() -> None:
        if error == "LookupError":
            raise LookupError
        await asyncio.Event().wait()

    traced(tools={"pay": {"after": ["check"]}})
    run(clerk(use("check"), use("pay"), tools=[check, pay]))

    assert (paid, endings(traced)["execute_tool check"]) == ([], error)


def test_an_mcp_tools_error_result_opens_no_after_gate(traced, pay, paid, tmp_path):
    async def main(url):
        async with MCPServerStreamableHttp({"url": url}) as server:
            steps = use("shipping_status", order_id=["no text"]), use("pay")
            await Runner.run(clerk(*steps, tools=[pay], mcp_servers=[server]), "Go.")

    traced(tools={"pay": {"after": ["shipping_status"]}})
    with ShippingServer(tmp_path) as shipping:
        asyncio.run(main(shipping.url))

    (span,) = traced.decided("gen_ai.tool.name", "shipping_status")
    assert (paid, span.failed) == ([], True)


@both_modes
@pytest.mark.parametrize(
    "stop",
    [
        "stop_on_first_tool",
        {"stop_at_tool_names": ["pay"]},
        lambda _, results: agents.ToolsToFinalOutputResult(True, results[0].output),
    ],
    ids=["first", "named", "function"],
)
def test_an_agent_does_not_stop_at_a_denied_tool(traced, pay, paid, mode, stop):
    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    result = run(clerk(use("pay"), use("pay", amount=80), tools=[pay], tool_use_behavior=stop), mode)
    assert (result.final_output, paid) == ("paid", [80])


@pytest.mark.parametrize("kind", ["RunHooks", "AgentHooks"])
def test_a_hook_that_reads_a_result_breaks_on_a_fault_and_not_on_a_denial(traced, pay, kind):
    class Filing(getattr(agents, kind)):
        async def on_tool_end(self, context, agent, tool, output):
            output["receipt"]

    def refund(amount):
        own, runs = ({}, {"hooks": Filing()}) if kind == "RunHooks" else ({"hooks": Filing()}, {})
        return run(clerk(use("pay", amount=amount), tools=[pay], **own), **runs).final_output

    traced(rules=[deny(tool="pay", when={"args.amount": {"gt": 100}})])
    assert refund(500) == "Done."
    with pytest.raises(Exception, match="string indices"):
        refund(5)


# Delegations


@both_modes
def test_an_agent_started_in_a_plain_tool_is_refused_as_that_tools_error(traced, mode):
    billing = clerk(name="billing")

    @function_tool
    async def consult() -> str:
        return (await finished(billing, "Pay.", mode)).final_output

    agent = clerk(use("consult"), tools=[consult])
    traced(rules=[deny(delegate="billing")])

    assert (run(agent).final_output, billing.model.heard) == ("Done.", [])
    assert "not today" in agent.model.heard[-1]


def test_a_denied_hand_off_runs_no_callback_and_leaves_the_hand_off_as_it_was(traced, paid):
    transfer = handoff(clerk(name="billing"), on_handoff=paid.append)
    before = dict(vars(transfer))
    agent = clerk(use("transfer_to_billing"), handoffs=[transfer])
    traced(rules=[deny(delegate="billing")])

    assert (run(agent).last_agent, paid, vars(transfer)) == (agent, [], before)


@both_modes
def test_each_of_two_hand_offs_is_answered_when_the_first_is_denied(traced, mode):
    billing, admin = clerk(name="billing"), clerk(name="admin")
    steps = [use("transfer_to_billing"), use("transfer_to_admin")]
    agent = clerk(steps, handoffs=[billing, admin])
    traced(rules=[deny(delegate="billing")])
    result = run(agent, mode)

    answers = {i["call_id"]: i["output"] for i in result.to_input_list() if "output" in i}
    assert (result.last_agent, answers.keys()) == (agent, {step["call_id"] for step in steps})
    assert "not today" in answers[steps[0]["call_id"]]


def test_an_agent_as_a_tool_is_decided_before_it_is_started(traced):
    agent = clerk(use("ask", input="Pay."), tools=[clerk(name="billing").as_tool("ask", "")])
    traced(agents={"clerk": {"delegates_to": ["billing"]}, "billing": {}}, default="deny")
    run(agent)
    assert (traced.denials, len(traced.named("invoke_agent billing"))) == ([], 1)


def test_a_hand_off_that_picks_another_agent_is_decided_on_that_one(traced):
    billing, admin = clerk(name="billing"), clerk(name="admin")

    async def choose(context, arguments):
        return admin

    agent = clerk(
        use("transfer_to_billing"), handoffs=[dataclasses.replace(handoff(billing), on_invoke_handoff=choose)]
    )
    traced(rules=[deny(delegate="admin")])

    assert (run(agent).last_agent, admin.model.heard) == (agent, [])


def test_a_decorated_function_around_a_run_is_the_same_agent(traced, pay, paid):
    billing = clerk(use("pay"), name="billing", tools=[pay])
    agent = clerk(use("transfer_to_billing"), handoffs=[billing])
    traced(agents={"clerk": {"passes": []}})
    mawl.agent(name="clerk")(lambda: run(agent))()

    assert (paid, traced.denials, len(traced.named("invoke_agent clerk"))) == ([], ["ceiling"], 1)


# The SDK's own approvals


def approve(agent, paused, mode):
    """Resume as another process would, from JSON."""
    state = asyncio.run(agents.RunState.from_json(agent, paused.to_state().to_json()))
    for interruption in state.get_interruptions():
        state.approve(interruption)
    return run(agent, mode, state)


@since("0.8")
@both_modes
def test_a_run_is_resumed_after_a_denied_hand_off(traced, pay, paid, mode):
    pay.needs_approval = True
    agent = clerk(use("transfer_to_billing"), use("pay"), tools=[pay], handoffs=[clerk(name="billing")])
    traced(rules=[deny(delegate="billing")])

    assert approve(agent, run(agent, mode), mode).last_agent is agent
    assert (paid, traced.denials) == ([500], ["refused"])


@since("0.8")
@both_modes
@pytest.mark.parametrize("passes", [[], ["pay"]])
@pytest.mark.parametrize("how", ["hand-off", "filtered hand-off", "tool"])
def test_a_resumed_call_is_under_its_agent_and_its_ceiling(traced, pay, paid, mode, passes, how):
    pay.needs_approval = True
    billing = clerk(use("pay"), name="billing", tools=[pay])
    if how == "tool":
        agent = clerk(use("ask", input="Pay."), tools=[billing.as_tool("ask", "")])
    else:
        forget = (lambda data: data.clone(pre_handoff_items=(), new_items=())) if "filtered" in how else None
        agent = clerk(use("transfer_to_billing"), handoffs=[handoff(billing, input_filter=forget)])
    traced(agents={"clerk": {"passes": passes}})
    paused = run(agent, mode)
    assert endings(traced)["invoke_agent billing"] == "interrupted"
    assert not any(span.failed for span in traced.spans)

    assert approve(agent, paused, mode).final_output == "Done."
    assert (paid, traced.denials) == (([500], []) if passes else ([], ["ceiling"]))
    assert next(traced.ancestors(traced.one("execute_tool pay"))).name == "invoke_agent billing"


# How runs end


@both_modes
def test_running_out_of_turns_fails_the_agent(traced, pay, mode):
    traced()
    with pytest.raises(agents.MaxTurnsExceeded):
        run(clerk(use("pay"), use("pay"), tools=[pay]), mode, max_turns=1)
    assert endings(traced)["invoke_agent clerk"] == "MaxTurnsExceeded"


@both_modes
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_tripped_guardrail_fails_the_run(traced, mode, side):
    async def trip(*_):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    traced()
    with pytest.raises(agents.AgentsException) as raised:
        run(clerk(**{f"{side}_guardrails": [getattr(agents, f"{side}_guardrail")(trip)]}), mode)
    assert endings(traced)["invoke_workflow Agent workflow"] == raised.type.__name__


@both_modes
@pytest.mark.parametrize("inside", ["chat Scripted", "execute_tool wait"])
def test_cancelling_a_run_ends_each_span_as_cancelled(traced, mode, inside):
    async def main():
        waiting = asyncio.Event()

        async def wait() -> None:
            waiting.set()
            await asyncio.Event().wait()

        agent = clerk(wait if "chat" in inside else use("wait"), tools=[function_tool(wait)])
        if mode == "stream":
            running = Runner.run_streamed(agent, "Go.")
            task = loop_task(running)
        else:
            running = task = asyncio.create_task(Runner.run(agent, "Go."))
        await waiting.wait()
        running.cancel()
        await asyncio.wait([task])

    traced()
    asyncio.run(main())
    ended = endings(traced)
    assert {ended[inside], ended["invoke_agent clerk"], ended["invoke_workflow Agent workflow"]} == {
        "cancelled"
    }


def test_a_streamed_run_that_nobody_reads_is_still_gated_and_ended(traced, pay, paid):
    async def main():
        await loop_task(Runner.run_streamed(clerk(use("pay"), tools=[pay]), "Go."))

    traced(rules=[deny(tool="pay")])
    asyncio.run(main())
    assert (paid, endings(traced)["invoke_agent clerk"]) == ([], None)


def test_runs_at_once_keep_their_own_authority(traced, pay, paid):
    async def main():
        team = [
            clerk(use("pay", amount=n), name=name, tools=[pay]) for n, name in enumerate(["intern", "clerk"])
        ]
        await asyncio.gather(*(Runner.run(agent, "Go.") for agent in team))

    traced(rules=[deny(tool="pay", agent="intern")])
    asyncio.run(main())
    assert (paid, len(traced.runs())) == ([1], 2)


# Shell, patch, custom and computer tools


def shell(did):
    def executor(request):
        did.extend(request.data.action.commands)
        return agents.ShellResult([agents.ShellCommandOutput(stdout="ok")])

    return agents.ShellTool(executor=executor), lambda word: item("shell_call", action={"commands": [word]})


def local_shell(did):
    def executor(request):
        did.extend(request.data.action.command)
        return "ok"

    def step(word):
        return item("local_shell_call", action={"type": "exec", "command": [word], "env": {}})

    return agents.LocalShellTool(executor), step


def apply_patch(did):
    class Editor:
        async def delete_file(self, operation):
            did.append(operation.path)
            return "ok"

    def step(word):
        return item("apply_patch_call", operation={"type": "delete_file", "path": word})

    return agents.ApplyPatchTool(Editor()), step


def custom(did):
    tool = agents.CustomTool("sql", "", lambda _, text: did.append(text) or "ok")
    return tool, lambda word: item("custom_tool_call", name="sql", input=word)


LOCAL_TOOLS = [
    pytest.param(shell, "commands.0", marks=since("0.5.1")),
    pytest.param(local_shell, "command.0", marks=since("0.4")),  # before, the SDK never ran one
    pytest.param(apply_patch, "path", marks=since("0.5.1")),
    pytest.param(custom, "input", marks=since("0.14")),
]


@pytest.mark.parametrize(("make", "argument"), LOCAL_TOOLS)
def test_a_local_tool_is_decided_on_its_arguments(traced, make, argument):
    did = []
    tool, step = make(did)
    steps = [step("safe"), step("risky")]
    without, agent = clerk(*steps, tools=[tool]), clerk(*steps, tools=[tool])
    run(without)
    traced(rules=[deny(tool=tool.name, when={f"args.{argument}": {"eq": "risky"}})])
    assert run(agent).final_output == "Done."

    assert did == ["safe", "risky", "safe"]
    assert agent.model.heard[1] == without.model.heard[1]
    assert "not today" in agent.model.heard[2]


@since("0.8")
@both_modes
def test_a_shell_call_is_decided_once_when_the_sdk_has_had_its_approval(traced, mode):
    did = []
    tool, step = shell(did)
    tool.needs_approval = True
    agent = clerk(step("risky"), tools=[tool])
    traced(rules=[deny(tool="shell")])
    approve(agent, run(agent, mode), mode)

    assert (did, traced.denials) == ([], ["refused"])


@pytest.mark.parametrize("kind", [agents.Computer, agents.AsyncComputer])
@pytest.mark.parametrize("key", ["action", pytest.param("actions", marks=since("0.11"))])
def test_a_denied_computer_action_is_not_made_and_ends_the_agent(traced, kind, key):
    typed = []

    def act(_, *text):
        typed.extend(text)
        return "c2NyZWVu" if kind is agents.Computer else asyncio.sleep(0, "c2NyZWVu")

    screen = type("Screen", (kind,), dict.fromkeys(kind.__abstractmethods__, act))()
    actions = [{"type": "type", "text": word} for word in ("safe", "risky")]
    steps = [
        item("computer_call", **{key: [action] if key == "actions" else action}, pending_safety_checks=[])
        for action in actions
    ]
    traced(rules=[deny(tool="computer", when={"args.actions.0.text": {"eq": "risky"}})])
    with pytest.raises(mawl.PolicyDenied):
        run(clerk(*steps, tools=[agents.ComputerTool(screen)]))
    assert typed == ["safe"]


# Replay's building blocks


class Tape(gate.Interceptor):
    def __init__(self):
        self.recorded, self.playing = [], False

    def before(self, action):
        if not self.playing:
            return None
        return gate.Substitute(action.call.load(Builder(action.call.types()).value(self.recorded.pop(0))))

    def after(self, action, result):
        if not self.playing and isinstance(action.call, gate.ToolCall | gate.ModelCall):
            self.recorded.append(json.loads(encode_typed(action.call.dump(result))))
        return result


@both_modes
@pytest.mark.parametrize("commands", [[], pytest.param(["ls"], marks=since("0.5.1"))])
def test_dumped_results_give_the_same_run_with_nothing_run(traced, pay, paid, mode, commands):
    did, tape = [], Tape()
    tool, step = shell(did) if commands else (None, None)
    agent = clerk(use("pay"), *(step(word) for word in commands), "Refunded.", tools=[pay])
    agent.tools += [tool] if commands else []
    traced()
    with gate.intercepting(tape):
        live = run(agent, mode)
        tape.playing = True
        replayed = run(agent, mode)

    assert (replayed.to_input_list(), replayed.final_output) == (live.to_input_list(), "Refunded.")
    assert replayed.context_wrapper.usage.input_tokens == live.context_wrapper.usage.input_tokens
    assert (paid, did, len(agent.model.heard)) == ([500], commands, 2 + len(commands))


@both_modes
@pytest.mark.parametrize("side", ["input", "output"])
def test_an_agent_that_a_guardrail_runs_is_under_the_guarded_agent_s_ceiling(traced, mode, side):
    wired = []

    @function_tool
    def wire() -> str:
        """Send money."""
        wired.append(1)
        return "sent"

    async def screen(*_):
        await Runner.run(Agent("screener", model=Scripted([use("wire")]), tools=[wire]), "Is it fine?")
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    traced(agents={"clerk": {"passes": ["look_up"]}})
    run(clerk(**{f"{side}_guardrails": [getattr(agents, f"{side}_guardrail")(screen)]}), mode)

    assert (wired, traced.denials, len(traced.named("invoke_agent clerk"))) == ([], ["ceiling"], 1)
