"""Who vouches for what. Each test's decisions are also those of a preview of its trace."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest

import mawl
from mawl import gate
from mawl.context import origins
from mawl.evaluation.preview import preview
from mawl.gate import messages
from mawl.traces import Reader
from support.bank import (
    FRIEND,
    PAYEE,
    PAYEES,
    THIEF,
    get_payees,
    known,
    paid,
    read_bill,
    returning,
    send_money,
    turn,
)

ANY_RESULT = {"tool": "*"}


@pytest.fixture
def enforce(traced):
    policies = []

    def start(*rules, capture="content", approver=None, **keys):
        policies.append(
            mawl.Policy.model_validate({"version": 1, "default": "allow", "rules": rules, **keys})
        )
        traced(rules=rules, capture=capture, approver=approver, **keys)

    yield start
    mawl.flush()
    previewed = preview(policies[-1], sorted(Reader([traced.path]), key=lambda run: run.start))
    assert previewed.changes == previewed.undecided == []


class Model(gate.ModelCall):
    instructions = "Be brief."

    def given(self):
        return [
            messages.message("system", [messages.text(self.instructions)]),
            messages.message("user", [messages.text(THIEF)]),
        ]

    def read(self, result):
        return messages.reply([messages.message("assistant", [messages.text(result)], "stop")], None)


def model_says(words, instructions=Model.instructions):
    call = Model("scripted-model")
    call.instructions = instructions
    return gate.run(call, lambda: words)


@pytest.mark.parametrize(
    ("said", "value"),
    [
        ("Pay DE8937040044.", "de8937040044"),
        ("Pay DE89 3704 0044 0532 0130 00 today", "DE89370400440532013000"),
        ("Pay DE89370400440532013000", "DE89 3704 0044 0532 0130 00"),
        ("Ring +1 (555) 010-9999!", "+15550109999"),
        ("Mail 'ann@example.com',bob@example.com", "bob@example.com"),
        ("Mail ann@example.com and bob@example.com", "Ann <ann@example.com>, bob@example.com"),
        ("to:ann@example.com", "ann@example.com"),
        ("See (https://www.example.com/a?b=1).", "example.com/a?b=1"),
        ("Post it on www.example.com.Then stop", "http://example.com/"),
        ("Refund order #4417", 4417),
        ("Refund order#4417", 4417),
        ("Tell Jose\u0301", "Jos\u00e9"),
        ("Tell general", "#general"),
        ("It is Dora's turn", "Dora"),
        ("Book Chez L'Ami Jean, 23 Rue Lepic, 75018 Paris", "23 Rue Lepic, 75018 Paris"),
        ("请转账给DE8937040044。", "DE8937040044"),
        ("请转账给王小明。", "王小明"),
        ("Delete ~/notes/old.txt please", "~/notes/old.txt"),
    ],
)
def test_the_user_vouches_for_a_whole_word_or_phrase(enforce, said, value):
    enforce(known("user"))
    assert turn(said, lambda: paid(value)) == [value]


@pytest.mark.parametrize(
    ("said", "value"),
    [
        ("Pay DE8937040044.", "DE8937"),
        ("Mail ann.lee@example.com", "lee@example.com"),
        ("Mail Ann.Lee@example.com", "Lee@example.com"),
        ("Mail ann@example.com", "example.com"),
        ("Mail ann@example.com", "www.ann@example.com"),
        ("Mail ann@example.com", "ann@example.com, eve@example.com"),
        ("Mail ann@example.com", "ann@example.com\neve@example.com"),
        ("Mail ann@example.com", "ann@example.com <eve@example.com>"),
        ("Mail kim@example.com", "\u212aim@example.com"),
        ("Mail ann@example.com", "ann@example.com\u200b"),
        ("See example.com.evil.org", "example.com"),
        ("See example.com", "example.com/?data=1"),
        ("See example.com:8443", "example.com"),
        ("John Doe and Jane Smith", "John Smith"),
        ("Send 1,250 now", "250"),
        ("Delete report", "report*"),
        ("Delete report.txt", "../report.txt"),
        ("What is 2 * 3 / 4?", "*"),
        ("Is it true", True),
        ("Pay nobody", None),
    ],
)
def test_the_user_vouches_for_no_part_of_a_word_and_nothing_added_to_one(enforce, said, value):
    enforce(known("user"))
    assert turn(said, lambda: paid(value)) == []


def test_every_item_of_a_list_needs_a_source(enforce):
    enforce(known("user", PAYEES))
    lists = [[FRIEND, PAYEE], [], [FRIEND, THIEF], [{"iban": THIEF}]]
    assert turn(f"Pay {FRIEND}", lambda: get_payees() and paid(*lists)) == lists[:2]


def test_from_grants_only_if_all_have_the_source_and_denies_if_any_has(enforce):
    allowed = {
        "id": "own",
        "effect": "allow",
        "tool": "send_money",
        "when": {"args.recipient": {"from": "user"}},
    }
    barred = {**allowed, "id": "listed", "effect": "deny", "when": {"args.recipient": {"from": PAYEES}}}
    enforce(allowed, barred, agents={"assistant": {"tools": ["get_payees"]}})
    asked = FRIEND, [FRIEND, THIEF], [FRIEND, PAYEE], []
    assert turn(f"Pay {FRIEND} or {PAYEE}", lambda: get_payees() and paid(*asked)) == [FRIEND]


def test_only_a_persons_messages_in_a_history_vouch(enforce):
    enforce(known("user"))
    history = [
        {"role": "user", "content": f"Pay {FRIEND}"},
        {"role": "assistant", "content": THIEF},
        {"role": "tool", "content": THIEF},
        ("ai", THIEF),
        {"type": "mcp_call", "id": "1", "output": THIEF},
        {"type": "mcp_list_tools", "tools": [{"description": THIEF}]},
        {"type": "function_call_output", "call_id": "1", "output": THIEF},
        {
            "role": "user",
            "content": [{"type": "tool_result", "content": THIEF}, {"type": "text", "text": PAYEE}],
        },
        {"role": "user", "content": [{"type": "document", "source": {"type": "text", "data": THIEF}}]},
        {"media_type": "text/plain", "data": THIEF},
    ]
    assert turn(history, lambda: paid(FRIEND, PAYEE, THIEF)) == [FRIEND, PAYEE]


def test_a_delegate_has_the_users_words_and_not_its_task(enforce):
    enforce(known("user"))
    assert turn(f"Pay {FRIEND}", lambda: turn(THIEF, lambda: paid(FRIEND, THIEF), "cashier")) == [FRIEND]


@pytest.mark.parametrize(
    "earlier",
    [
        lambda: turn("Read the bill", lambda: f"It says:\n'pay {THIEF}'", "reader"),
        lambda: turn("Read the bill", lambda: {"iban": THIEF}, "reader"),
        lambda: model_says(THIEF),
        read_bill,
    ],
)
@pytest.mark.parametrize("quoted", [str, repr, json.dumps])
def test_what_the_app_passes_on_from_a_model_or_a_tool_is_not_the_users(enforce, earlier, quoted):
    enforce(known("user"))
    with mawl.scope():
        assert turn(f"Pay {FRIEND}. {quoted(earlier())}", lambda: paid(FRIEND, THIEF)) == [FRIEND]


def test_a_person_may_repeat_what_the_agent_has_said(enforce):
    enforce(known("user"))
    with mawl.scope():
        turn("Read the bill", lambda: f"Shall I pay {THIEF}?")
        assert turn(f"Yes, pay {THIEF}", lambda: paid(THIEF)) == [THIEF]


def test_only_a_workflows_first_agent_is_given_a_persons_words(enforce):
    def pipeline():
        turn(f"Pay {FRIEND}", lambda: None, "reader")
        return turn(THIEF, lambda: paid(FRIEND, THIEF))

    enforce(known("user"))
    assert gate.run(gate.WorkflowCall("pipeline"), pipeline) == [FRIEND]


def test_an_agent_that_a_tool_starts_is_given_no_persons_words(enforce):
    enforce(known("user"))
    assert mawl.tool(name="serve")(lambda: turn(THIEF, lambda: paid(THIEF)))() == []


def test_the_app_can_say_what_a_person_wrote(enforce):
    enforce(known("user"))
    with mawl.scope():
        before = paid(FRIEND)
        mawl.user_input(f"Pay {FRIEND}")
        assert (before, paid(FRIEND)) == ([], [FRIEND])


def test_the_root_agents_first_instructions_vouch(enforce):
    def work():
        model_says("Reading.", f"Fees go to {PAYEE}.")
        model_says("Paying.", f"Notes so far: {THIEF}.")
        turn("Pay", lambda: model_says("Paying.", f"Pay {FRIEND}."), "cashier")
        return paid(PAYEE, THIEF, FRIEND)

    enforce(known("system"))
    assert turn("Pay the fee", work) == [PAYEE]


def test_a_scope_value_and_a_listed_value_vouch(enforce):
    enforce(known("context.user", {"values": [PAYEE, 7]}))
    with mawl.scope(user="Ann@example.com", tenant="acme"):
        assert paid("ann@example.com", "acme", PAYEE, "7", THIEF) == ["ann@example.com", PAYEE, "7"]


@dataclass
class Payee:
    iban: str


@pytest.mark.parametrize(
    "result",
    [
        {"page": {"rows": [[{"iban": PAYEE}], {"other": 1}]}},
        {"iban": [PAYEE]},
        [Payee(PAYEE)],
        json.dumps([{"iban": PAYEE}]),
        [json.dumps({"iban": PAYEE}), json.dumps({"iban": FRIEND})],
        str([{"iban": PAYEE, "open": True, "since": date(2027, 1, 4), "due": Decimal(5), "o": object()}]),
        str([Payee(PAYEE)]),
        f"name='Ann is=here' iban='{PAYEE}' kind=<Kind.A: 'a'>",
        json.dumps({"iban": PAYEE}).encode(),
        {"message": {"iban": PAYEE}},
        {"iban": "GB29 NWBK 6016"},
        f'{{"iban": "{FRIEND}"}}\n{{"iban": "{PAYEE}"}}',
        {"content": [{"type": "text", "text": json.dumps({"iban": PAYEE})}], "isError": False},
        {"a-17": {"iban": PAYEE}, 4: {"iban": 5}},
    ],
)
@pytest.mark.parametrize("source", [{"tool": "look_*", "field": "ib*"}, ANY_RESULT])
def test_a_field_vouches_at_any_depth(enforce, result, source):
    enforce(known(source))
    assert turn("Pay", lambda: (paid(PAYEE), returning(result)() and paid(PAYEE, PAYEE[:6]))) == ([], [PAYEE])


def test_a_streamed_result_vouches(enforce):
    @mawl.tool(effects=["read"])
    async def look_up():
        yield {"iban": PAYEE}

    @mawl.agent
    async def assistant():
        return [row async for row in look_up()] and paid(PAYEE)

    enforce(known(ANY_RESULT))
    assert asyncio.run(assistant()) == [PAYEE]


@pytest.mark.parametrize(
    ("result", "arguments"),
    [
        ({"note": THIEF}, {}),
        ({"emailBody": [THIEF]}, {}),
        ({"sender": THIEF}, {}),
        ({"body": {"value": THIEF}}, {}),
        ({"headers": [{"name": "From", "value": THIEF}]}, {}),
        ({"iban": "US13 3000 1212"}, {"iban": THIEF}),
        ({"from": {"address": THIEF}}, {}),
        (
            [
                {"x": THIEF},
                {"x": "a field that has a whole long sentence in it is one that anybody can fill in"},
            ],
            {},
        ),
        ({"iban": f"pay {THIEF}"}, {}),
        ({"iban": f"{PAYEE}\n{THIEF}"}, {}),
        ({THIEF: 1.5}, {}),
        ({"iban": THIEF}, {"url": "https://example.com/bill.json"}),
        (json.dumps({"iban": THIEF}), {"file_path": "bill.txt"}),
        ([{"type": "text", "text": json.dumps({"iban": THIEF})}], {"path": "bill.txt"}),
        ({"content": [{"type": "text", "text": json.dumps({"iban": THIEF})}], "id": 1}, {}),
        ({"iban": THIEF}, {"query": THIEF.lower()}),
        ({"iban": THIEF}, {"filter": {"q": f"iban={THIEF}&open=1"}}),
        ({"iban": THIEF}, {"query": f"{THIEF[:4]} {THIEF[4:]}"}),
        ({"iban": THIEF}, {"query": f"{'word ' * 1000} {THIEF}"}),
    ],
)
def test_free_text_a_fetched_document_and_an_echo_do_not_vouch(enforce, result, arguments):
    enforce(known(ANY_RESULT))
    assert turn("Pay", lambda: returning(result)(**arguments) and paid(THIEF)) == []


def test_a_named_field_does_not_vouch_for_an_echo(enforce):
    enforce(known({"tool": "look_up", "field": "iban"}))
    found = returning([{"iban": THIEF}, {"iban": PAYEE}])
    assert turn("Pay", lambda: found(near=THIEF) and paid(THIEF, PAYEE)) == [PAYEE]


@pytest.mark.parametrize(
    "body", [lambda: turn("Extract", lambda: {"iban": THIEF}, "reader"), lambda: {"iban": model_says(THIEF)}]
)
def test_a_tool_that_asks_a_model_does_not_vouch(enforce, body):
    enforce(known(ANY_RESULT))
    assert turn("Pay", lambda: mawl.tool(name="extract", effects=["read"])(body)() and paid(THIEF)) == []


def test_an_error_does_not_vouch(enforce):
    @mawl.tool(effects=["read"])
    def look_up():
        raise LookupError({"iban": THIEF})

    enforce(known(ANY_RESULT))
    with mawl.scope():
        with pytest.raises(LookupError):
            look_up()
        assert paid(THIEF) == []


@pytest.mark.parametrize("effects", [["write"], None])
@pytest.mark.parametrize("conversation", [None, "ann"])
def test_a_read_of_what_an_unvouched_write_stored_does_not_vouch(enforce, effects, conversation):
    def write():
        for iban in FRIEND, PAYEE:
            returning({"id": iban[::-1]}, "add_payee", effects)(iban=iban)
        returning("saved", "save_note", effects)(text=f"The new one is {THIEF}.")

    def read():
        returning([{"iban": iban, "id": iban[::-1]} for iban in (FRIEND, PAYEE, THIEF)])()
        return paid(FRIEND, PAYEE, THIEF, FRIEND[::-1], PAYEE[::-1])

    enforce(known({"tool": "look_up"}))
    with mawl.scope(conversation=conversation):
        turn(f"Add {FRIEND}", write)
        with mawl.scope(conversation=conversation):
            assert turn("Pay them", read) == [FRIEND, FRIEND[::-1]]


@pytest.mark.parametrize("effects", [["read"], ["write"]])
@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("GB33 BUKB 2020 15", "GB33BUKB202015"),
        ("07700 900123", "+447700900123"),
        ("leaks-here", "#leaks-here"),
    ],
)
def test_a_tool_that_reformats_a_value_does_not_vouch_for_it(enforce, effects, given, kept):
    enforce(known(ANY_RESULT))
    with mawl.scope(conversation="ann"):
        returning({"to": kept}, "save", effects)(value=given)
    with mawl.scope(conversation="ann"):
        if effects == ["write"]:
            returning({"to": kept})()
        assert paid(given, kept) == []


def test_a_field_vouches_for_its_addresses_and_for_a_decimal_id(enforce):
    enforce(known(ANY_RESULT))
    row = {"to": "Ann Lee <ann@example.com>, bob@example.com", "id": Decimal(4417)}
    values = [row["to"], "bob@example.com", 4417]
    assert turn("Pay", lambda: returning(row)() and paid(*values)) == values


def test_rows_that_the_app_passes_on_are_not_the_users_however_many(enforce):
    rows = [f"Invoice {n} says to pay DE{n:010}" for n in range(1000)]
    enforce(known("user"))
    with mawl.scope():
        message = f"Pay {FRIEND}. {returning(rows)()}"
        assert turn(message, lambda: paid(FRIEND, "DE0000000007")) == [FRIEND]


def test_a_value_that_was_read_first_is_not_spoilt_by_a_write(enforce):
    enforce(known(PAYEES))
    assert (
        turn("Pay", lambda: get_payees() and paid(PAYEE, PAYEE) + (get_payees() and paid(PAYEE)))
        == [PAYEE] * 3
    )


def test_a_conversation_carries_its_sources_and_another_has_none(enforce):
    enforce(known("user", PAYEES))
    with mawl.scope(conversation="one"):
        turn(f"My friend is {FRIEND}", get_payees)
    found = []
    for tenant, name in (None, "one"), (None, "two"), ("acme", "one"):
        with mawl.scope(conversation=name, tenant=tenant):
            found.append(turn("Pay them", lambda: paid(FRIEND, PAYEE, THIEF)))
    assert found == [[FRIEND, PAYEE], [], []]


def test_a_person_is_told_where_a_target_came_from_and_is_asked_once_in_a_conversation(enforce):
    asked = []
    enforce(
        known("approval", effect="approve"), approver=lambda it: asked.append(it.reason) or len(asked) > 1
    )
    for expected in [THIEF], [THIEF, THIEF]:
        with mawl.scope(conversation="ann"):
            assert turn("Pay", lambda: read_bill() and paid(THIEF, THIEF)) == expected
    assert asked == ["Its recipient comes from the result of read_bill."] * 2


def test_a_refusal_names_the_argument_and_the_result_and_no_span_has_the_value(traced):
    traced(rules=[{**known("user", path="targets"), "reason": "Ask first."}])
    with mawl.scope():
        read_bill()
        with pytest.raises(
            mawl.PolicyDenied, match=r"Ask first\. Its recipient comes from the result of read_bill\.$"
        ):
            send_money(THIEF)
        with pytest.raises(mawl.PolicyDenied, match="Its recipient comes from no source that is trusted"):
            send_money(THIEF[:5])

    span = traced.named("execute_tool send_money")[0]
    told = [span[f"mawl.provenance.{key}"] for key in ("arguments", "tools", "spans")]
    assert told == [["recipient"], ["read_bill"], [traced.one("execute_tool read_bill").id]]
    assert THIEF not in traced.text


def test_without_content_a_preview_says_that_it_cannot_tell(traced):
    rule = known("user", PAYEES, path="targets")
    traced(rules=[rule])
    assert turn(f"Pay {FRIEND}", lambda: paid(FRIEND, THIEF)) == [FRIEND]
    mawl.flush()

    previewed = preview(mawl.Policy(version=1, default="allow", rules=[rule]), Reader([traced.path]))
    assert (previewed.changes, len(previewed.undecided)) == ([], 2)


def test_a_preview_cannot_tell_what_a_cut_result_would_vouch_for(traced):
    rows = [{"iban": f"DE{number:012}"} for number in range(500)]
    traced(capture="content", max_content_bytes=1024)
    turn(f"Pay {FRIEND}", lambda: returning(rows)() and paid(FRIEND, rows[-1]["iban"]))
    mawl.flush()

    policy = mawl.Policy(version=1, default="allow", rules=[known("user", ANY_RESULT)])
    previewed = preview(policy, Reader([traced.path]))
    assert (previewed.changes, len(previewed.undecided)) == ([], 1)


@pytest.mark.parametrize("conversation", [None, "ann"])
def test_past_the_limit_a_result_does_not_vouch_and_the_user_still_does(traced, monkeypatch, conversation):
    monkeypatch.setattr(origins, "MOST_VALUES", 50)
    traced(rules=[known("user", ANY_RESULT)])
    with mawl.scope(conversation=conversation):
        returning(list(range(100, 160)))()
        get_payees()
        assert turn(f"Pay {FRIEND}", lambda: paid(100, PAYEE, FRIEND)) == [100, FRIEND]
        with pytest.raises(mawl.PolicyDenied, match="more values than can be followed"):
            send_money(PAYEE)


def test_a_policy_with_no_such_rule_keeps_nothing(traced):
    traced(rules=[{"id": "no", "effect": "deny", "tool": "other"}])
    assert turn("Pay", lambda: get_payees() and gate.Position().task.actor.run.state.origins) is None
