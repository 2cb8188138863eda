"""`watch=True` reloads a policy's file, and keeps the old policy through a bad edit."""

import json
import os
from pathlib import Path

import pytest

import mawl
from mawl.errors import MawlError
from mawl.installation import Settings, installation
from mawl.instrumentation import load_policy, policy_file
from mawl.policy import watch
from support.operating import outcome, polled

pytestmark = pytest.mark.usefixtures("quick_polls")
pay = mawl.tool(name="pay")(lambda amount: amount)


def cap(most, path="when: {args.amount"):
    rule = f"- id: cap\n  effect: deny\n  tool: pay\n  {path}: {{gt: {most}}}}}\n"
    return f"version: 1\ndefault: allow\nrules:\n{rule}"


def write(text, name="policy.yaml"):
    Path(name).write_text(text)
    return name


def paid(*amounts):
    polled()
    return [amount for amount in amounts if outcome(pay, amount) == amount]


def test_a_change_takes_effect_and_the_other_settings_stay(monkeypatch, tmp_path, traced):
    mawl.instrument(write(cap(900)), traced.path, capture="content", watch=True)
    times = Path("policy.yaml").stat()
    assert paid(500) == [500]
    write(cap(100))
    os.utime("policy.yaml", ns=(times.st_atime_ns, times.st_mtime_ns))
    monkeypatch.chdir(tmp_path.parent)

    assert paid(500, 50) == [50]
    assert json.loads(traced.spans[-1]["gen_ai.tool.call.arguments"]) == {"amount": 50}


@pytest.mark.parametrize("bad", ["", cap(900)[:-9], cap(900).replace("effect", "efect"), "\x00\xff", None])
def test_a_bad_edit_is_logged_once_and_changes_nothing(bad, caplog):
    mawl.instrument(write(cap(100)), watch=True)
    Path("policy.yaml").unlink() if bad is None else Path(write(bad, "draft")).replace("policy.yaml")

    assert paid(500, 50) + paid(500) == [50]
    assert caplog.text.count("mawl keeps the policy that it had") == 1
    assert "policy.yaml" in caplog.text
    write(cap(900))
    assert paid(500) == [500]


def test_the_first_half_of_a_file_is_not_taken_for_the_whole(monkeypatch):
    loaded = policy_file(write(cap(100)))
    write("version: 1\ndefault: allow\n")
    monkeypatch.setattr(watch.time, "sleep", lambda _: write(cap(200)))

    assert watch.Watcher().changed(loaded) is None


def test_a_link_that_is_pointed_elsewhere_is_followed():
    Path("policy.yaml").symlink_to(write(cap(900), "one.yaml"))
    mawl.instrument("policy.yaml", watch=True)
    Path("next").symlink_to(write(cap(100), "two.yaml"))
    Path("next").replace("policy.yaml")

    assert paid(500, 50) == [50]


def test_a_reload_forgets_no_total():
    mawl.instrument(write(cap(200, "per: all\n  when: {sum.args.amount")), watch=True)
    assert paid(60) == [60]
    write(cap(100, "per: all\n  when: {sum.args.amount"))

    assert paid(50, 40) == [40]


def test_a_file_is_watched_only_while_it_is_the_policy_and_watching_is_on():
    mawl.instrument(write(cap(100)), watch=True)
    poller = installation.operating._watching
    mawl.instrument(watch=False)
    write(cap(900))
    poller.wake().result(60)
    assert paid(500) == []

    mawl.instrument(watch=True)
    assert paid(500) == [500]
    mawl.instrument(load_policy(write(cap(100), "other.yaml")))
    write(cap(800))
    assert paid(500) == []


@pytest.mark.parametrize("by_launcher", [True, False])
def test_only_the_launcher_can_have_its_own_policy_watched(by_launcher):
    name = write(cap(100), "imposed.yaml")
    launcher = Settings(load_policy(name), policy_file=policy_file(name), watch=by_launcher or None)
    installation.apply(launcher, None)
    mawl.instrument(write(cap(100)), watch=None if by_launcher else True)
    write(cap(900), name)
    write(cap(900))

    assert paid(500) == [500] * by_launcher


def test_there_must_be_a_file_to_watch():
    with pytest.raises(MawlError, match="needs a policy that is read from a file"):
        mawl.instrument(mawl.Policy(version=1), watch=True)
