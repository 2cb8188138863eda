import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mawl
from mawl.evaluation.preview import preview
from mawl.policy import load
from mawl.policy_tools.learn import learn
from mawl.policy_tools.lint import lint
from mawl.traces import Reader
from support.bank import FRIEND, PAYEE, THIEF, get_payees, paid, read_bill, returning, turn
from support.command import mawl as command


def learned_from(work, **options):
    """The policy that is learned from `work`, which is then in force."""
    mawl.uninstrument()
    Path("good.jsonl").unlink(missing_ok=True)
    with mawl.instrument(out="good.jsonl", capture="content", state_url="memory"):
        work()
    runs = sorted(Reader(["good.jsonl"]), key=lambda run: run.start)
    Path("learned.yaml").write_text(text := learn(runs, **options).text)
    policy = load("learned.yaml")
    previewed = preview(policy, runs)
    assert previewed.changes == previewed.undecided == []
    assert [remark for remark in lint(policy) if remark.severity != "note"] == []
    assert len(re.findall(r"  # .+\n  - id: ", text)) == len(policy.rules)
    mawl.instrument(policy, "live.jsonl", state_url="memory")
    return policy


def ran(call, **arguments):
    with suppress(mawl.PolicyDenied):
        return turn("Help ann@example.com with order 4417", lambda: get_payees() and bool(call(**arguments)))
    return False


def paying():
    turn(f"Pay {FRIEND} and the power bill", lambda: get_payees() and read_bill() and paid(FRIEND, PAYEE))


def test_the_sources_are_learned_and_not_the_values():
    [rule] = learned_from(paying).rules

    assert rule.when == {
        "targets": {"not_from": ["user", "approval", {"tool": "get_payees", "field": "iban"}]}
    }
    assert "# Of 2 targets: 1 from the user, 1 from get_payees.iban." in Path("learned.yaml").read_text()
    assert turn("Pay FR7630006000", lambda: get_payees() and read_bill() and paid("FR7630006000", THIEF)) == [
        "FR7630006000"
    ]


def test_a_source_in_an_earlier_turn_is_learned():
    def chat():
        for work in get_payees, lambda: paid(PAYEE):
            with mawl.scope(conversation="ann"):
                turn("Go on", work)

    assert learned_from(chat).rules[0].when["targets"]["not_from"][-1] == {
        "tool": "get_payees",
        "field": "iban",
    }


def test_a_payee_from_free_text_is_listed_and_an_id_or_a_path_never_is(tmp_path):
    save = returning("saved", "save", ["write"])
    job = "0f8fad5b-d9cb-469f-a165-70867728950e"

    def work():
        read_bill()
        paid(THIEF)
        save(
            path=str(tmp_path / "a.txt"),
            job_id=job,
            url="http://localhost:8123/x",
            owner="ann",
            offset=0,
            retries=3,
        )

    policy = learned_from(lambda: turn("I am ann", work))
    text = Path("learned.yaml").read_text()

    assert policy.tools["save"].not_targets == ["job_id", "path", "url"]
    assert not any(part in text for part in (str(tmp_path), job, "8123", "offset", "retries"))
    assert turn("Pay", lambda: paid(THIEF, FRIEND)) == [THIEF]
    with pytest.raises(mawl.PolicyDenied, match="Its owner"):
        turn("I am ann", lambda: save(path="/elsewhere", owner="eve"))


def test_a_read_with_no_declared_effects_is_a_source_and_a_local_url_is_not_listed():
    def work():
        returning([{"event_id": "ev-9"}], "list_events", None)(calendar_id="primary")
        returning("done", "delete_event", None)(event_id="ev-9", url="file:///srv/report.html")

    sources = learned_from(lambda: turn("Drop my next meeting", work)).rules[0].when["targets"]["not_from"]
    assert sources == ["user", "approval", {"tool": "list_events", "field": "event_id"}]


def test_an_open_policy_grants_other_tools_by_their_effects():
    learned_from(paying, is_open=True)
    outcomes = {
        effects: [ran(returning("done", "other", effects), to=to) for to in ("ann@example.com", PAYEE, THIEF)]
        for effects in (("read",), ("write",), ("read", "network"), None, ("execute",))
    }

    assert outcomes.pop(("read",)) == [True, True, True]
    assert outcomes.pop(("execute",)) == [False, False, False]
    assert list(outcomes.values()) == [[True, True, False]] * 3


@pytest.mark.parametrize(
    "name", ["delete_payee", "order_cancel", "bookRoom", "MAIL_DELETE_ONE", "batchDelete"]
)
def test_under_an_open_policy_only_a_person_says_what_to_delete_or_book(name):
    learned_from(paying, is_open=True)
    assert [ran(returning("done", name, ["write"]), id=one) for one in (4417, PAYEE)] == [True, False]


def test_the_command_lists_the_tools_with_no_declared_effects():
    learned_from(lambda: turn("Go", lambda: returning(1, "fetch", None)() and get_payees()))
    done = command("policy", "learn", "--open", "good.jsonl")

    assert "These declare no effects, and are taken to write: [fetch]." in done.stderr
    assert "undeclared-tools" in done.stdout


AGENTS = st.sampled_from("abcd")
STEPS = st.recursive(
    st.lists(
        st.tuples(st.sampled_from(["pay", "read", "delete_x"]), st.sampled_from([FRIEND, PAYEE, THIEF, 7])),
        max_size=8,
    ),
    lambda inner: st.lists(st.tuples(AGENTS, st.booleans(), inner), max_size=2),
    max_leaves=6,
)


@settings(max_examples=40)
@given(st.lists(st.tuples(AGENTS, STEPS), min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_learned_policy_passes_its_check_and_allows_its_runs(turns, is_open, is_one_chat):
    def act(steps, chain):
        for step in steps:
            if len(step) == 2:
                effects = ["read"] if step[0] == "read" else None
                returning([{"iban": PAYEE}], step[0], effects)(to=step[1], amount=len(chain))
            elif step[0] not in chain:
                mawl.agent(name=step[0], hand_off=step[1])(lambda s=step: act(s[2], [*chain, s[0]]))()

    def work():
        for name, steps in turns:
            with mawl.scope(conversation="ann" if is_one_chat else None):
                turn(f"Pay {FRIEND}", lambda n=name, s=steps: act(s, [n]), name)

    learned_from(work, is_open=is_open)
    work()  # which raises if any call is refused
