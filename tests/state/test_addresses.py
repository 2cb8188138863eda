"""Which store is used, and what is said of one that cannot be."""

from pathlib import Path

import pytest

import mawl
from mawl.replay import replaying
from mawl.state import Address
from support.desk import CAP, DAILY, enforce, paid, pay, refusal, restart


def refund(amount=60):
    with mawl.scope(user="ann", conversation="c"):
        return refusal(pay, amount)


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("redis://ann:hunter2@db/0?decode_responses=True", "must not have decode_responses"),
        ("sqlite:///.", "is a folder"),
        ("sqlite:///~nobody-here/state.db", "cannot be created"),
        ("postgres://ann:hunter2@db/state", "must be memory, sqlite"),
        ("ann:hunter2@localhost:6379", "must be memory, sqlite"),
        ("", "must be memory, sqlite"),
        ("redis://ann:hunter2@localhost:port", "are numbers"),
        ("redis://ann:hunter2@localhost/zero", "are numbers"),
        ("redis://ann:123/hunter2@localhost", "percent-encode"),
        ("redis://ann:hunter2#1@localhost", "percent-encode"),
        ("redis://ann:hunter2@", "not a Redis URL"),
        ("sqlite://state.db", "four slashes"),
        ("sqlite:///:memory:", "or memory"),
        ("sqlite:///no/such/folder.db", "folder must exist"),
    ],
)
def test_a_bad_url_fails_at_once_with_the_remedy_and_without_its_password(url, remedy):
    with pytest.raises(mawl.MawlError, match=remedy) as raised:
        enforce(state_url=url, rules=[CAP])
    assert "hunter2" not in str(raised.getrepr(style="no", chain=True).reprcrash.message)


def test_an_address_does_not_show_its_password():
    assert "hunter2" not in repr(Address.parse("redis://ann:hunter2@localhost"))


def test_the_variable_names_the_store_and_is_named_when_it_is_wrong(monkeypatch):
    monkeypatch.setenv("MAWL_STATE_URL", "sqlite:///elsewhere.db")
    enforce(rules=[DAILY])
    refund()
    assert Path("elsewhere.db").stat().st_mode & 0o777 == 0o600
    assert not Path(".mawl/state").exists()
    monkeypatch.setenv("MAWL_STATE_URL", "elsewhere.db")
    with pytest.raises(mawl.MawlError, match="MAWL_STATE_URL must be"):
        restart(rules=[DAILY])


def test_an_app_that_changes_folder_and_reloads_keeps_its_store(monkeypatch):
    enforce(rules=[DAILY])
    refund()
    Path("other").mkdir()
    monkeypatch.chdir("other")
    enforce(rules=[DAILY], name="reloaded")
    assert refund() == "cap"


@pytest.fixture
def _no_folder(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("MAWL_STORE", "file/.mawl")
    monkeypatch.setenv("MAWL_OUT", "spans.jsonl")


@pytest.mark.usefixtures("_no_folder")
def test_a_policy_with_per_does_not_start_without_a_store():
    with pytest.raises(mawl.MawlError, match=r"uses `per`.* cannot be created.*MAWL_STORE"):
        enforce(rules=[DAILY])


@pytest.mark.usefixtures("_no_folder")
def test_any_other_policy_then_keeps_its_state_in_memory_and_says_so(caplog):
    enforce(rules=[CAP])
    assert [refund(), refund()] == [None, "cap"]
    assert "keeps state in this process's memory" in caplog.text


def test_a_replay_spends_nothing_of_productions_and_repeats_its_denials_word_for_word():
    said = []

    @mawl.agent
    def clerk():
        pay(60)
        with pytest.raises(mawl.PolicyDenied) as raised:
            pay(50)
        said.append(str(raised.value))

    enforce(rules=[DAILY])
    with mawl.instrument(out="run.jsonl", capture="replay"), mawl.scope(user="ann"):
        clerk()
    with replaying("run.jsonl"), mawl.scope(user="ann"):
        clerk()

    assert said[0] == said[1]
    assert "so far: 60. It frees up in 24 hours" in said[0]
    assert (refund(40), paid()) == (None, [60, 40])


def test_a_total_is_told_to_the_caller_and_kept_off_spans_and_logs(traced, caplog):
    traced(rules=[DAILY])
    refund(61.37)
    with mawl.scope(user="ann"), pytest.raises(mawl.PolicyDenied, match=r"61\.37"):
        pay(50)
    assert "61.37" not in traced.text + caplog.text
