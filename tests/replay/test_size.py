"""A recording stores each message once, and reads as if it had them all."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mawl
from mawl.content import deltas
from mawl.gate import abridging, messages
from mawl.replay import Diverged, records, replaying, sources
from mawl.traces import Reader, resolve
from mawl.traces.backends.reader import BackendReader
from mawl.traces.reader import parse_spans
from support.replays import RUN, Shop, recording


def words(*about):
    return " ".join(f"{'-'.join(map(str, about))}.{n}" for n in range(40))


class Chat:
    """Each turn is a run, which is given the history. The instructions change from turn to turn."""

    def __init__(self, name="ann", first="Hello"):
        self.name, self.history = name, [{"role": "user", "content": first}]

    def grow(self, turn):
        self.history += [
            {"role": role, "content": words(self.name, role, turn)} for role in ("assistant", "user")
        ]

    def say(self, turn):
        @mawl.agent
        def clerk(history):
            system = {"role": "system", "content": f"Be kind. It is minute {turn}."}
            return Shop().ask([*map(messages.from_chat, [system, *history])])

        self.grow(turn)
        with mawl.scope(conversation=self.name):
            clerk(self.history)

    def talk(self, turns):
        for turn in range(turns):
            self.say(turn)


def size(app, out):
    with mawl.instrument(out=out, capture="replay"):
        app()
    return Path(out).stat().st_size


def content(runs):
    return [
        (step.kind, step.input, step.output, step.input_size, step.attributes.get("mawl.user_input"))
        for run in runs
        for step in run.steps
    ]


def lone(trace_id):
    lines = Path(RUN).read_text().splitlines(keepends=True)
    Path("lone.jsonl").write_text("".join(line for line in lines if f'"traceId":"{trace_id}"' in line))
    return "lone.jsonl"


@pytest.mark.parametrize("around", [lambda app: app, mawl.agent(name="desk")], ids=["many runs", "one run"])
def test_it_grows_with_the_turns_and_reads_and_replays_whole(around, monkeypatch):
    short, long = (
        size(around(lambda: Chat().talk(15)), "short.jsonl"),
        size(around(lambda: Chat().talk(60)), RUN),
    )
    monkeypatch.setattr(abridging, "SAVING", 2**40)
    whole = size(around(lambda: Chat().talk(60)), "whole.jsonl")

    assert long < 4.4 * short < whole / 3
    assert content(Reader([RUN])) == content(Reader(["whole.jsonl"]))
    with replaying(RUN):
        around(lambda: Chat().talk(60))()


def test_a_change_to_an_early_message_diverges_and_can_be_ignored():
    size(lambda: Chat().talk(15), RUN)

    def app():
        (chat := Chat()).talk(14)
        chat.history[0]["content"] = "Goodbye"
        chat.say(14)

    with pytest.raises(Diverged, match=r'\+ +"content": "Goodbye"'), replaying(RUN):
        app()
    with replaying(RUN, ignore="(Hello|Goodbye)"):
        app()


def test_no_conversation_refers_to_anothers_runs():
    with recording():
        for turn, chat in enumerate([Chat("ann"), Chat("bob")] * 15):
            chat.say(turn)

    anns = list(resolve(f"{RUN}#conversation:ann"))
    referred = {
        found for run in anns for found in re.findall(r"of run (\w+)", Path(lone(run.id)).read_text())
    }
    assert referred
    assert referred <= {run.id for run in anns}
    assert "[CUT" not in str(content(anns))


def test_runs_that_only_share_a_long_prompt_stay_whole(shop):
    with recording():
        for turn in range(9):
            shop.ask(words("example") * 40 + words(turn))

    assert "mawl.abridged" not in Path(RUN).read_text()


def test_one_run_is_read_whole_from_its_file_and_from_the_store():
    size(lambda: Chat().talk(15), RUN)
    with mawl.instrument(capture="replay"):
        Chat().talk(15)

    *_, last = Reader([RUN])
    assert content(Reader([RUN], trace_id=last.id)) == content(resolve("last")) == content([last])
    for picked in sources.load(RUN, last.id), sources.load("last"):
        assert picked.records[-1].call.input == last.steps[-1].input
    assert sources.load(RUN, last.id).records[0].span.attributes["mawl.abridged"] == ""


def test_a_run_without_the_earlier_ones_says_so_and_replays_if_its_history_is_the_same():
    size(lambda: Chat().talk(15), RUN)
    *_, earlier, last = Reader([RUN])

    def last_turn(first):
        chat = Chat(first=first)
        for turn in range(14):
            chat.grow(turn)
        chat.say(14)

    (run,) = Reader([lone(last.id)])
    system, note, said = run.steps[-1].input
    assert (system, said) == (last.steps[-1].input[0], last.steps[-1].input[-1])
    assert re.search(rf"\[CUT: .* of run {earlier.id}", json.dumps(note))
    with replaying("lone.jsonl"):
        last_turn("Hello")
    with (
        pytest.raises(Diverged, match=f"lacks a part.*{earlier.id}.*conversation:ann"),
        replaying("lone.jsonl"),
    ):
        last_turn("Goodbye")


def test_a_message_that_was_altered_on_its_way_is_not_taken_for_the_recorded_one():
    size(lambda: Chat().talk(15), RUN)
    Path(RUN).write_text(Path(RUN).read_text().replace("Hello", "Hallo"))

    with pytest.raises(records.Lacking, match="missing or was altered"):
        _ = sources.load(RUN).records[-1].call.input


_BLOCKS = st.lists(st.sampled_from([*map(words, range(4)), "", "é", "ab" * 40]), max_size=12).map("".join)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(_BLOCKS, _BLOCKS)
def test_a_difference_gives_the_text_back(old, new):
    assert (
        deltas.Delta("", "", list(deltas.pieces(old, new)), deltas.checksum(new.encode())).apply(old) == new
    )


def test_a_difference_cannot_repeat_its_base():
    assert deltas.Delta("", "", [(0, 2), (0, 2)], deltas.checksum(b"abab")).apply("ab") is None


def test_a_backend_is_asked_for_the_earlier_runs_of_one_that_is_picked():
    size(lambda: Chat().talk(15), RUN)
    spans = [span for line in Path(RUN).read_bytes().splitlines() for span in parse_spans(line)]
    *_, last = Reader([RUN])
    backend = SimpleNamespace(
        name="a backend", close=lambda: None, fetch=lambda id: [s for s in spans if s.trace_id == id]
    )

    assert content(BackendReader(backend, [last.id])) == content([last])
