"""`@mawl.agent` and `@mawl.tool` record and refuse, and change nothing else about a function."""

import asyncio
import functools
import inspect
import json
import pickle
from contextlib import suppress

import pytest

import mawl
from mawl import gate
from support.traced import deny


def plain(log, amount=500):
    """Docs."""
    log.append(amount)
    return amount


async def coroutine(log, amount=500):
    return plain(log, amount)


def generator(log, amount=500):
    yield plain(log, amount)


async def async_generator(log, amount=500):
    yield plain(log, amount)


def result_of(returned):
    async def drain():
        return await anext(returned), await anext(returned, None)

    if inspect.iscoroutine(returned):
        return asyncio.run(returned)
    if inspect.isasyncgen(returned):
        return asyncio.run(drain())[0]
    return [*returned][0] if inspect.isgenerator(returned) else returned  # noqa: RUF015 - to its end


kinds = pytest.mark.parametrize("function", [plain, coroutine, generator, async_generator])


@kinds
@pytest.mark.parametrize("decorator", [mawl.agent, mawl.tool])
def test_a_function_keeps_its_kind_signature_and_result_with_mawl_on_or_off(function, decorator, traced):
    decorated = decorator(function)
    for look in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
        inspect.signature,
    ):
        assert look(decorated) == look(function)
    assert (decorated.__name__, decorated.__doc__) == (function.__name__, function.__doc__)

    assert result_of(decorated([], 7)) == 7
    traced()
    assert result_of(decorated([], 7)) == 7
    (span,) = traced.spans
    assert span.name.endswith(function.__name__)
    assert not span.failed


@kinds
def test_a_denied_body_never_runs_and_a_default_is_checked(function, traced):
    traced(rules=[deny("too much", tool="pay", when={"args.amount": {"gt": 100}})])
    pay, log = mawl.tool(name="pay")(function), []

    assert result_of(pay(log, 5)) == 5
    with pytest.raises(mawl.PolicyDenied, match="too much") as denial:
        result_of(pay(log))
    assert log == [5]
    assert (denial.value.decision.verdict, denial.value.decision.rule) == ("deny", "refused")
    assert pickle.loads(pickle.dumps(denial.value)).decision == denial.value.decision
    assert traced.spans[1]["error.type"] == "policy_denied"


@pytest.mark.parametrize("function", [coroutine, generator, async_generator])
def test_nothing_happens_until_a_lazy_function_is_driven(function, traced):
    traced()
    log = []
    pending = mawl.tool(function)(log)
    assert (log, traced.spans) == ([], [])
    assert result_of(pending) == 500


def test_methods_of_each_kind(traced):
    class Desk:
        @mawl.tool
        def one(self, a):
            return self, a

        @mawl.tool
        @classmethod
        def two(cls, a):
            return cls, a

        @staticmethod
        @mawl.tool
        def three(a):
            return a

    traced(capture="content")
    desk = Desk()
    assert (desk.one(1), desk.two(2), desk.three(a=3)) == ((desk, 1), (Desk, 2), 3)
    assert [json.loads(s["gen_ai.tool.call.arguments"]) for s in traced.spans] == [
        {"a": n} for n in (1, 2, 3)
    ]


def test_every_way_of_passing_an_argument_is_named(traced):
    @mawl.tool
    def mixed(a, /, b=2, *rest, c=3, **more):
        pass

    traced(capture="content")
    mixed(1, 20, 30, d=4, a="not the real one")
    assert json.loads(traced.spans[0]["gen_ai.tool.call.arguments"]) == {
        "a": 1,
        "b": 20,
        "rest": [30],
        "c": 3,
        "d": 4,
    }


def test_partials_and_callable_objects(traced):
    class Payer:
        async def __call__(self, amount):
            return amount

    traced(rules=[deny(tool=["plain", "Payer"], when={"args.amount": {"gt": 100}})])
    with pytest.raises(mawl.PolicyDenied):
        mawl.tool(functools.partial(plain, [], amount=900))()
    assert asyncio.run(mawl.tool(Payer())(5)) == 5


@mawl.tool
def importable(a):
    return a


def test_a_decorated_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(importable)) is importable


def test_a_mistake_in_the_options_is_named_at_once():
    with pytest.raises(ValueError, match="'reed' is not one of read"):
        mawl.tool(effects=["reed"])
    with pytest.raises(TypeError, match="name='billing'"):
        mawl.agent("billing")


def test_the_very_same_exception_comes_out(traced):
    error = KeyError("ORD-4417")

    @mawl.tool
    def fail():
        raise error

    traced()
    with pytest.raises(KeyError) as caught:
        fail()
    assert caught.value is error
    assert caught.value.__context__ is None
    assert (traced.spans[0].failed, traced.spans[0]["error.type"]) == (True, "KeyError")


@pytest.mark.parametrize("lazy", [coroutine, generator, async_generator])
def test_work_that_a_plain_agent_hands_back_undone_is_still_its_own(lazy, traced):
    @mawl.agent
    def clerk(log):
        return mawl.tool(name="pay")(lazy)(log)

    traced(rules=[deny(tool="pay", agent="clerk")])
    log = []
    with pytest.raises(mawl.PolicyDenied):
        result_of(clerk(log))
    assert log == []
    assert traced.one("execute_tool pay").parent_id == traced.one("invoke_agent clerk").id


def test_a_tool_that_calls_itself_is_decided_each_time(traced):
    @mawl.tool
    def countdown(n):
        return countdown(n - 1)

    traced(rules=[deny(tool="countdown", when={"args.n": {"lt": 1}})])
    with pytest.raises(mawl.PolicyDenied):
        countdown(2)
    assert [span["mawl.policy.decision"] for span in traced.spans] == ["allow", "allow", "deny"]


class Hostile:
    def __repr__(self):
        raise RuntimeError("no repr")

    def __str__(self):
        raise RuntimeError("no str")


class HostileError(Hostile, Exception):
    pass


def awkward_values():
    cycle = {}
    cycle["self"] = cycle
    deep = []
    for _ in range(5000):
        deep = [deep]
    return [
        cycle,
        deep,
        "x" * 3_000_000,
        Hostile(),
        "\ud800",
        b"\xff\xfe",
        float("nan"),
        {1: 2, "a": 3},
        10**5000,
    ]


@pytest.mark.parametrize("capture", ["none", "content", "replay"])
def test_any_value_can_be_an_argument_a_result_or_an_error(capture, traced):
    @mawl.tool
    def echo(value):
        return value

    @mawl.agent
    def relay(value):
        return echo(value)

    @mawl.tool
    def fail(error):
        raise error

    traced(capture=capture, tools={"echo": {"output": "untrusted"}})
    values = awkward_values()
    for value in values:
        assert relay(value) is value
        with pytest.raises(ValueError):  # noqa: PT011 - its message is the awkward part
            fail(ValueError(value))
    with pytest.raises(HostileError):
        fail(HostileError())
    assert len(traced.spans) == 3 * len(values) + 1


def test_one_shot_iterators_are_not_consumed(traced):
    @mawl.tool
    def echo(value):
        return value

    traced(capture="replay")
    for numbers in (iter([1, 2]), (n for n in (1, 2)), map(int, "12")):
        assert echo(numbers) is numbers
        assert list(numbers) == [1, 2]


def test_a_canary_is_nowhere_with_capture_off_and_redacted_with_it_on(traced, caplog):
    @mawl.tool
    def login(user, password):
        raise PermissionError(f"{user} gave password={password}")

    @mawl.agent
    def clerk(user, password):
        return login(user, password)

    user, password = "canary" + "-user", "canary" + "-pass"
    for capture in ("none", "content"):
        traced(mode="audit", default="deny", capture=capture)
        with pytest.raises(PermissionError):
            clerk(user, password)
        assert (user in traced.text) == (capture == "content")
    assert password not in traced.text
    assert "policy_decision" in caplog.text
    assert "canary" not in caplog.text
    assert user in dict(traced.spans[-1].events)["exception"]["exception.stacktrace"]


def test_a_refused_hand_off_that_is_swallowed_still_stops_its_target(traced):
    ran = []

    @mawl.tool
    def transfer():
        with suppress(mawl.PolicyDenied):
            gate.hand_off("billing")

    traced(rules=[deny(delegate="billing")])
    with mawl.scope():
        mawl.agent(name="lead")(transfer)()
        with pytest.raises(mawl.PolicyDenied):
            mawl.agent(name="billing")(lambda: ran.append("billing"))()
    assert ran == []


def test_a_denials_log_line_spells_out_the_escape_codes_in_a_name(traced, caplog):
    traced(default="deny")

    @mawl.tool(name="café\x1b[2J\u202e\r")
    def pay():
        pass

    with pytest.raises(mawl.PolicyDenied):
        pay()
    assert r"café\x1b[2J\u202e\r" in caplog.messages[-1]
