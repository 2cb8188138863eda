import sys
from types import SimpleNamespace

import pytest

from mawl import gate
from mawl.patching import Patcher


class Bot:
    def __init__(self, name=None):
        self.name = name


EARLY = Bot()


@pytest.fixture(autouse=True)
def _watched(monkeypatch):
    monkeypatch.setitem(sys.modules, "minibot", SimpleNamespace(Bot=Bot))
    patch = Patcher()
    gate.watch_agents(patch, "minibot:Bot.__init__")
    yield
    patch.undo()


def name_of(bot):
    return gate.name_of_unnamed(bot, "Bot")


def make():
    agent = Bot()
    return agent  # noqa: RET504


def research():
    agent = Bot()
    return name_of(agent)


def test_an_agent_goes_by_what_holds_it():
    holder = SimpleNamespace()
    billing = Bot()
    holder.triage = Bot()
    writer = make()

    assert [*map(name_of, (billing, holder.triage, writer, EARLY))] == [
        "billing",
        "triage",
        "writer",
        "EARLY",
    ]


def test_one_that_no_telling_variable_holds_goes_by_its_function():
    def support():
        return name_of(make())

    assert (research(), support()) == ("research", "support")


@pytest.mark.parametrize(
    ("known", "name"), [(["Bot"], "Bot"), (["Bot", "billing"], "billing"), (["*"], "billing")]
)
def test_the_default_stands_where_a_policy_knows_only_that(traced, known, name):
    traced(agents={each: {} for each in known})
    billing = Bot()

    assert name_of(billing) == name
