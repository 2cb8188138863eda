"""A history that is encoded piece by piece reads as it would if it were encoded whole at each turn."""

import json
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import mawl
from mawl import gate
from mawl.content import Capture, digest, encode, redaction
from mawl.content.history import History, encode_history
from mawl.content.truncate import fit_json


class Note(BaseModel, extra="allow"):
    words: list[str]


@dataclass
class Part:
    note: Note


@dataclass(slots=True)
class Slotted:
    words: list[str]


class Plain:
    def __init__(self, words):
        self.words, self.took, self.id = words, timedelta(seconds=1), UUID(int=1)


class PartlySlotted(Slotted):
    pass


KINDS = [
    *(lambda w: {"words": w}, lambda w: Note(words=w), lambda w: Part(Note(words=w)), Plain),
    *(Slotted, PartlySlotted),
]


def words_of(item):
    item = getattr(item, "note", item)
    return item["words"] if isinstance(item, dict) else item.words


def translate(item):
    return [{"role": "user", "content": word} for word in words_of(item)]


@given(st.randoms(use_true_random=False))
def test_whatever_is_done_to_a_history_between_turns_shows(rng):
    items, first, encoded = [], [], None
    for turn in range(12):
        move = rng.choice(["append"] * 3 + ["edit", "drop", "instruct", "swap"])
        if move == "append" or not items:
            items.append(rng.choice(KINDS)([f"word {turn}"] * rng.randint(0, 2)))
        elif move == "edit":
            words_of(rng.choice(items)).append("changed in place")
        elif move == "drop":
            del items[rng.randrange(len(items))]
        elif move == "swap":
            items.reverse()
        else:
            first = [{"role": "system", "content": turn}] * rng.randint(0, 2)
        encoded = encode_history(History(items, translate, first), encoded)

        whole = encode([*first, *(message for item in items for message in translate(item))])
        assert (encoded.data, encoded.size, encoded.digest) == (whole, len(whole), digest(whole))
        for text in (b"word 3", b"word 9", b"changed in place"):
            assert (text in encoded) == (text in whole)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_each_message_is_translated_once_even_if_it_is_copied_or_the_instructions_change(kind):
    translated, encoded = [], None
    for turn in range(1, 30):
        items = [kind([str(number)]) for number in range(turn)]
        history = History(
            items, lambda item: translated.append(item) or translate(item), [{"now": turn // 2}]
        )
        encoded = encode_history(history, encoded)
    assert len(translated) == 29


def test_an_extra_field_that_changes_is_a_change():
    note = Note(words=[], mood="calm")
    history = History([note], lambda item: {"mood": item.mood})
    encoded, note.mood = encode_history(history, None), "cross"
    assert encode_history(history, encoded).data == b'[{"mood":"cross"}]'


@pytest.mark.parametrize("cap", [300, 3000, 65536])
def test_what_is_captured_is_redacted_and_capped_as_the_whole_would_be(cap):
    capture, items, encoded = Capture("content", max_bytes=cap), [], None
    for turn in range(20):
        items.append({"words": [f"password=hunter{turn} " + "and so on " * 20 * turn]})
        encoded = encode_history(History(items, translate), encoded)
        shown = capture.history(encoded, lambda data: data, None)
        assert shown == capture.json(encoded.data)
        assert "hunter" not in shown


@given(st.randoms(use_true_random=False))
def test_a_history_that_is_over_the_cap_still_shows_each_change(rng):
    capture, items, encoded = Capture("content", max_bytes=2000), [], None
    for turn in range(25):
        items.append({"words": [f"{turn} " * rng.choice([1, 60, 400])]})
        if rng.random() < 0.2:
            rng.choice(items)["words"][0] = "changed in place"
        if rng.random() < 0.1:
            del items[rng.randrange(len(items)) :]
        encoded = encode_history(History(items, translate), encoded)
        assert capture.history(encoded, lambda data: data, None) == fit_json(encoded.data, 2000).decode()


class Chat(gate.ModelCall):
    def __init__(self, items):
        super().__init__("m")
        self.items = items

    def given(self):
        return History(self.items, translate)


def test_an_old_message_is_held_to_what_has_since_become_secret_or_protected(traced, monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", redaction.Needles())
    items = [{"words": ["the vault opens with quince-4417", "card 4929-1111-2222"]}]

    @mawl.agent
    def clerk():
        gate.run(Chat(items), str)
        mawl.register_secret("quince-4417")
        gate.run(Chat(items), str)
        mawl.remember("card", "4929-1111-2222", "protected")
        gate.run(Chat(items), str)

    traced(capture="content")
    clerk()
    shown = [json.dumps(span["gen_ai.input.messages"]) for span in traced.named("chat m")]
    assert [("quince" in text, "4929" in text) for text in shown] == [
        (True, True),
        (False, True),
        (False, False),
    ]


def test_a_protected_item_is_seen_at_every_turn_whenever_it_came_or_became_protected(traced):
    items = [{"words": ["card 4929-1111-2222"]}]

    @mawl.agent
    def helper():
        gate.run(Chat(items), str)
        items.append({"words": ["nothing new"]})

    @mawl.agent
    def clerk():
        mawl.remember("pin", "quince-4417", "protected")
        helper(), helper()
        mawl.remember("card", "4929-1111-2222", "protected")
        helper()
        items.append({"words": ["the pin is quince-4417"]})
        helper(), helper()
        items[0]["words"].clear()
        helper()

    traced()
    clerk()
    carried = [list(span.get("mawl.context.carried") or ()) for span in traced.named("chat m")]
    assert carried == [[], [], ["card"], ["card", "pin"], ["card", "pin"], ["pin"]]
