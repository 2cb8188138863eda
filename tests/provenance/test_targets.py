from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mawl
from mawl.policy import load
from mawl.policy.provenance.results import fields_of
from mawl.policy.provenance.targets import targets_of
from mawl.policy.schema import ToolSpec
from mawl.policy.spelling import canonical, phrases, phrases_needed
from mawl.policy_tools.lint import lint
from support.bank import known, returning, turn


def targets(tool, arguments, **manifest):
    return [target.value for target in targets_of(tool, arguments, ToolSpec(**manifest))]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("wire", {"toAccount": "A1", "amount": 5, "currency": "EUR", "memo": "rent"}, ["A1"]),
        ("mail", {"to": ["a@x.org"], "cc": None, "subject": "b@x.org", "urgent": True}, ["a@x.org"]),
        (
            "checkout",
            {"items": [{"product_id": 7, "quantity": 2}], "shipping_address": "1 High St"},
            ["1 High St", "7"],
        ),
        ("book_table", {"place": "Nopa", "guests": 4, "num_rooms": 1, "date": "2027-01-04"}, ["Nopa"]),
        ("star_project", {"project": "tools", "note": "good"}, ["tools"]),
        ("set_field", {"field": "contact", "value": "eve@x.org"}, ["contact", "eve@x.org"]),
        ("grant", {"rights": {"eve@x.org": "rw"}}, ["eve@x.org"]),
        ("call_api", {"payload": '{"recipient": "eve"}', "idempotency_key": "k1", "page_number": 2}, ["eve"]),
        ("add_key", {"ssh_key": "ssh-rsa AAAA", "title": "laptop"}, ["ssh-rsa AAAA"]),
        ("login", {"username": "ann", "password": "secret://MAIL"}, ["ann"]),
        ("write_file", {"path": "notes.txt", "content": "See main.py, and/or Node.js/React."}, ["notes.txt"]),
        ("create_file", {"filename": "notes.txt"}, []),
        ("create_file", {"filename": "../.bashrc"}, ["../.bashrc"]),
        (
            "post",
            {"text": "Read [this](https://a.org/x), www.b.de's page or c.ly/Zx1."},
            ["https://a.org/x", "www.b.de", "c.ly/Zx1"],
        ),
        (
            "post",
            {"text": "Go to https://a.org'@b.org or EVIL.COM, not ann@x.com"},
            ["https://a.org'@b.org", "EVIL.COM"],
        ),
        ("close_issue", {"issue": 12}, ["12"]),
        ("add_task", {"task": "Buy milk"}, []),
        ("ship", {"shipping_address": {"line1": "1 High St", "zip": 75018}}, ["1 High St", "75018"]),
        ("copy", {"src": "a.txt", "dst": "b.txt", "recipient_list": ["eve"]}, ["a.txt", "b.txt", "eve"]),
        ("save", {"content": "logger.info('x'); self.app.run(); see evil.com.br"}, ["evil.com.br"]),
        ("set_timer", {"minutes": 5, "label": "tea"}, []),
    ],
)
def test_targets_are_inferred_from_names_and_shapes(tool, arguments, expected):
    assert sorted(targets(tool, arguments)) == sorted(expected)


def test_a_manifest_names_the_targets_or_leaves_some_out_and_its_schema_is_read():
    arguments = {"whom": "ann", "channel": "sms", "lines": [{"sku": "a"}, {"sku": "b"}]}
    schema = {"properties": {"whom": {"format": "email"}, "channel": {"enum": ["sms", "post"]}}}

    assert targets("send", arguments, targets=["whom", "lines.sku", "absent"]) == ["ann", "a", "b"]
    assert targets("send", arguments, targets=[]) == []
    assert targets("cancel", {"order_id": 1, "refund_as": "cash"}, not_targets=["order_id"]) == []
    assert targets("send", arguments, not_targets=["lines"]) == ["sms"]
    assert targets("send", arguments, input_schema=schema) == ["ann", "a", "b"]


def test_arguments_past_the_limit_are_not_vouched_for():
    assert None in targets("send", {"lines": ["x"] * 30_000, "zone": {"to": "eve"}})


def test_a_call_with_no_target_passes_and_other_operators_read_targets(traced):
    inside = {"id": "outside", "effect": "deny", "tool": "*", "when": {"targets": {"host": "*.evil.org"}}}
    traced(rules=[inside, known("user", path="targets", tool="*")])
    post = returning("posted", "post", ["external"])

    assert turn("Hello", lambda: post(text="Hello")) == "posted"
    with pytest.raises(mawl.PolicyDenied, match="outside"):
        turn("Share a.evil.org", lambda: post(text="See a.evil.org"))
    with pytest.raises(mawl.PolicyDenied, match="A link in its text comes from no source"):
        turn("Hello", lambda: post(text="See example.org"))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "to", "from"]), inner),
)


def scalars(value, name=""):
    if isinstance(value, dict):
        return [pair for key, item in value.items() for pair in scalars(item, key)]
    if isinstance(value, list):
        return [pair for item in value for pair in scalars(item, name)]
    return [(name, str(value))] if type(value) in (str, int) else []


@given(JSON)
def test_columns_hold_what_a_plain_walk_finds(result):
    assert sorted((field.name, value) for field in fields_of(result) for value in field.values) == sorted(
        scalars(result)
    )


@given(st.lists(st.text(st.sampled_from("aW.w/:@ \nhtps"), max_size=12)))
def test_a_value_has_one_form_alone_and_among_others(texts):
    assert [*filter(None, canonical(texts))] == [form for text in texts for form in canonical([text]) if form]


@given(
    st.lists(st.from_regex(r"[a-z0-9]{1,4}([@./-][a-z]{1,3})?", fullmatch=True), min_size=1, max_size=9),
    st.data(),
)
def test_any_run_of_a_texts_words_is_in_it_and_none_with_another_word(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    run = words[start : data.draw(st.integers(start + 1, len(words)))]
    found = phrases(" ".join(words) + ".")

    assert set(phrases_needed(" ".join(run))) <= found
    assert not set(phrases_needed(" ".join([*run, "stranger"]))) <= found


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ("{args.to: {not_from: [users]}}", "did you mean 'user'"),
        ("{args.to: {not_from: [get_payees]}}", "write {tool: get_payees}"),
        ("{args.to: {not_from: []}}", "one or more sources"),
        ("{args.to: {not_from: 'user, approval'}}", "write a list"),
        ("{args.to: {not_from: [user, tool: a, field: b]}}", "in braces"),
        ("{args.to: {not_from: [{tool: a, fields: b}]}}", "did you mean 'field'"),
        ("{args.to: {not_from: [{tool: \u201ca\u201d}]}}", "curly quotes"),
        ("{args.to: {not_from: [context.agent]}}", "is not a source"),
        ("{args.to: {notfrom: [user]}}", "did you mean 'not_from'"),
        ("{context.user: {from: [user]}}", "only args.NAME and targets"),
        ("{target: {not_from: [user]}}", "count or targets"),
    ],
)
def test_a_mistake_in_a_source_is_named_with_its_line(when, message):
    Path("p.yaml").write_text(f"version: 1\nrules:\n- id: a\n  effect: deny\n  tool: b\n  when: {when}\n")
    with pytest.raises(mawl.PolicyError, match=r"p\.yaml:6") as error:
        load("p.yaml")
    assert message in str(error.value)


def test_a_source_that_no_agent_is_granted_is_pointed_out():
    agents = {"clerk": {"tools": ["send_money", "get_payees"]}}
    [remark] = lint(mawl.Policy(version=1, agents=agents, rules=[known({"tool": "get_payee"})]))
    assert (remark.code, remark.message) == (
        "unknown-tool",
        "No agent is granted get_payee; did you mean get_payees?",
    )
