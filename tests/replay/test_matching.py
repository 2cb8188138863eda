"""Which recorded call a live one is, and what is said when it is none."""

import asyncio
import itertools
from pathlib import Path

import pytest

import mawl
from mawl.gate import messages
from mawl.replay import replaying
from support.replays import RUN, diverging
from support.traced import read_spans


def test_it_stops_at_the_first_divergence_with_a_diff_and_lists_what_is_unused(shop):
    @mawl.agent
    def clerk():
        shop.pay(amount)
        shop.get_stock("A")

    amount = 10
    shop.record(clerk)
    amount = 99

    with diverging("tool pay in clerk is not in the recording") as replay:
        clerk()

    assert '-  "amount": 10\n+  "amount": 99' in replay.divergence.diff
    assert "Unused recordings:\n  tool pay in clerk\n  tool get_stock in clerk" in str(replay)
    assert shop.ran == []


def test_a_call_that_is_never_made_fails_the_replay(shop):
    shop.record(lambda: (shop.get_stock("A"), shop.pay(1)))

    with diverging("1 unused") as replay:
        shop.get_stock("A")

    assert [call.name for call in replay.unused] == ["pay"]


def test_a_recording_is_served_once(shop):
    shop.record(lambda: shop.pay(1))

    with diverging("not in the recording"):
        shop.pay(1), shop.pay(1)


def test_another_answer_is_a_divergence(shop):
    shop.record(mawl.agent(name="clerk")(lambda: shop.pay(1)))

    with diverging(r'(?s)agent clerk gave another answer.*\+"PAID 1"'):
        mawl.agent(name="clerk")(lambda: shop.pay(1).upper())()


def test_the_same_call_from_another_agent_is_no_match(shop):
    def team(payer):
        @mawl.agent
        def lead():
            for name in "ann", "bob":
                mawl.agent(name=name)(lambda name=name: shop.pay(1) and None if name == payer else None)()

        return lead

    shop.record(team("bob"))

    with diverging("tool pay in lead > ann is not in the recording"):
        team("ann")()


def test_equal_calls_go_by_order_of_starting_not_of_ending(shop):
    numbers = itertools.count()

    @mawl.tool
    async def take_number():
        number = next(numbers)
        await asyncio.sleep(0.01 if number == 0 else 0)
        return number

    async def app():
        return await asyncio.gather(take_number(), take_number())

    assert shop.record(lambda: asyncio.run(app())) == [0, 1]
    with replaying(RUN):
        assert asyncio.run(app()) == [0, 1]


def test_concurrent_runs_of_one_agent_get_their_own_results_in_any_order(shop):
    numbers = itertools.count()
    take_number = mawl.tool(name="take_number")(lambda: next(numbers))

    @mawl.agent
    async def worker(task):
        await asyncio.sleep(0.01 if task == late else 0)
        return take_number()

    async def app():
        return await asyncio.gather(worker("a"), worker("b"))

    late = "a"
    assert shop.record(lambda: asyncio.run(app())) == [1, 0]
    late = "b"
    with replaying(RUN):
        assert asyncio.run(app()) == [1, 0]


def test_generated_ids_and_the_order_of_parallel_answers_do_not_count(shop):
    def conversation(first, second, order=1):
        calls = [messages.tool_call(first, "a", {}), messages.tool_call(second, "b", {})]
        answers = [messages.tool_response(first, "one"), messages.tool_response(second, "two")]
        return [
            messages.message("assistant", calls),
            *(messages.message("tool", [a]) for a in answers[::order]),
        ]

    shop.record(lambda: shop.ask(conversation("x1", "x2")))

    with replaying(RUN):
        assert shop.ask(conversation("y1", "y2", order=-1)) == "a reply"


def test_content_is_matched_as_redacted_and_the_secret_is_not_recorded(shop):
    shop.record(lambda: shop.pay(1, password="first-hunter2", note='{"a": 1, "api_key": "first-key"}'))

    with replaying(RUN):
        assert shop.pay(1, password="second", note='{"a": 1, "api_key": "[REDACTED]"}') == "paid 1"
    assert "first-" not in Path(RUN).read_text()


@pytest.mark.parametrize(
    ("ignore", "before", "after"),
    [
        ("at", {"at": 1}, {"at": 2}),
        ("at", {"meta": '{"at": [1]}'}, {"meta": '{"at": [2]}'}),
        ("at", {"meta": "{'at': datetime.date(2026, 1, 1)}"}, {"meta": "{'at': datetime.date(2027, 2, 2)}"}),
        (r"\d\d:\d\d", {"note": "It is 09:15."}, {"note": "It is 17:40."}),
        (r"1\d{9}", {"epoch": 1790000000}, {"epoch": 1790000007}),
    ],
)
def test_ignore_exempts_a_volatile_value_and_nothing_else(shop, ignore, before, after):
    shop.record(lambda: shop.pay(1, **before))

    with replaying(RUN, ignore=[ignore]):
        assert shop.pay(1, **after) == "paid 1"
    with diverging("not in the recording"):
        shop.pay(1, **after)
    with diverging("not in the recording", ignore=[ignore]):
        shop.pay(2, **after)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ignore": ["(at"]}, "no field name or regular expression"),
        ({"ignore": [".*"]}, "matches empty text"),
        ({"mode": "fast"}, "one of exact, model-rerun, tool-rerun"),
        ({"model": "newer"}, "needs the mode model-rerun"),
    ],
)
def test_wrong_options_are_named(shop, options, message):
    shop.record(lambda: shop.pay(1))

    with pytest.raises(mawl.MawlError, match=message), replaying(RUN, **options):
        shop.pay(1)


def test_a_diff_cannot_drive_the_terminal(shop):
    shop.record(lambda: mawl.tool(name="x\x1b[2J")(lambda text: None)("\x9b\u202e"))

    with diverging("expected") as replay:
        shop.pay(1)

    assert not {"\x1b", "\x9b", "\u202e"} & set(str(replay))


def test_a_replay_writes_its_own_trace_linked_to_the_original(shop):
    clerk = mawl.agent(name="clerk")(lambda: shop.pay(1))
    shop.record(clerk)

    with mawl.instrument(out="again.jsonl"), replaying(RUN) as replay:
        clerk()

    first, again = read_spans(Path(RUN)), read_spans(Path("again.jsonl"))
    assert replay.traces == [again[0].trace_id] != replay.recorded == [first[0].trace_id]
    assert [(s["mawl.replay.of"], s["mawl.replay.action"]) for s in again] == [
        (first[0].trace_id, "run"),
        (first[0].trace_id, "serve"),
    ]
    link = f'"links":[{{"traceId":"{first[1].trace_id}","spanId":"{first[1].id}"'
    assert link in Path("again.jsonl").read_text()


def test_the_answers_to_equal_calls_that_were_asked_for_together_may_change_places(shop):
    def history(arguments, answers):
        calls = [{"type": "tool_call", "id": id, "name": "roll", "arguments": arguments[id]} for id in "ab"]
        parts = [{"type": "tool_call_response", "id": id, "response": answers[id]} for id in "ab"]
        return [{"role": "assistant", "parts": calls}, *({"role": "tool", "parts": [p]} for p in parts)]

    equal, unequal = {"a": 6, "b": 6}, {"a": 6, "b": 20}
    shop.record(lambda: [shop.ask(history(sides, {"a": 1, "b": 2})) for sides in (equal, unequal)])

    with diverging("is not in the recording") as replay:
        for sides in equal, unequal:
            shop.ask(history(sides, {"a": 2, "b": 1}))
    assert len(replay.served) == 1
