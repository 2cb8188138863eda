"""A handler gets a seam's arguments by name, however they were passed, and a changed seam is refused."""

import asyncio
import copy
import functools
import gc
import pickle
import sys
import weakref
from types import ModuleType

import pytest

import mawl
from mawl.patching import Patcher, SeamError


@pytest.fixture
def bot(monkeypatch):
    class Bot:
        def use(self, tool, amount=3, *, key=None, **more):
            return tool, amount, key

        @staticmethod
        async def ask(question):
            return question

        @classmethod
        def named(cls, name):
            return name

    module = ModuleType("bots")
    module.Bot = Bot
    monkeypatch.setitem(sys.modules, "bots", module)
    return Bot


@pytest.mark.parametrize(
    ("args", "kwargs", "amount"),
    [(["pay"], {}, 3), (["pay", 5], {}, 5), ([], {"amount": 5, "tool": "pay"}, 5)],
    ids=["default", "by position", "by keyword"],
)
def test_arguments_are_found_and_changed_by_name(bot, args, kwargs, amount):
    seen = []

    def use(proceed, self, tool, amount, call_id=None):
        seen.append((self, tool, amount, call_id))
        return proceed(amount=amount * 2, key="k")

    Patcher().intercept("bots:Bot.use", use)
    instance = bot()

    assert (
        instance.use(*args, **kwargs, call_id=7)
        == bot.use(instance, *args, **kwargs)
        == ("pay", amount * 2, "k")
    )
    assert seen == [(instance, "pay", amount, 7), (instance, "pay", amount, None)]


def test_static_and_class_methods_have_their_own_first_argument(bot):
    async def ask(proceed, question):
        return await proceed(question=question.upper())

    patch = Patcher()
    patch.intercept("bots:Bot.ask", ask)
    patch.intercept("bots:Bot.named", lambda proceed, name: proceed(name=name.upper()))

    assert [asyncio.run(bot.ask("a")), asyncio.run(bot().ask("b")), bot.named("c")] == ["A", "B", "C"]


def test_an_override_may_rename_a_parameter_or_take_them_all_unnamed(bot):
    seen = []

    class Renaming(bot):
        def use(self, what, **more):
            return super().use(what, **more)

    Patcher().intercept_overrides(bot, "use", lambda proceed, tool: seen.append(tool) or proceed(tool="safe"))

    class Variadic(bot):
        def use(self, *args, **kwargs):
            return super().use(*args, **kwargs)

    results = Renaming().use(what="a"), Renaming().use("b"), Variadic().use("c"), Variadic().use(tool="d")
    assert (seen, {result[0] for result in results}) == (list("abcd"), {"safe"})


def test_an_override_that_drops_a_parameter_does_not_have_the_next_taken_for_it(bot):
    seen = []
    Patcher().intercept_overrides(bot, "use", lambda proceed, tool: seen.append(tool))

    class Shifted(bot):
        def use(self, amount=1, **more):
            pass

    Shifted().use(5, tool="pay")
    assert seen == ["pay"]


@pytest.mark.needs("python>=3.14")
def test_a_subclass_may_have_annotations_that_cannot_be_evaluated(bot):
    Patcher().intercept_overrides(bot, "use", lambda proceed, tool: proceed(tool="safe"))

    class Annotated(bot):
        @mawl.tool
        def use(self, tool: OnlyForTypeCheckers):  # noqa: F821
            return tool

    assert Annotated().use("pay") == "safe"


async def awaiting(proceed):
    return await proceed()


@pytest.mark.parametrize(
    ("target", "handler", "message"),
    [
        ("bots:Bot.act", lambda proceed: None, "bots:Bot.act is missing"),
        ("bots.gone:Bot.use", lambda proceed: None, "bots.gone:Bot.use is missing"),
        ("bots:Bot.use", lambda proceed, arguments: None, "bots:Bot.use has no parameter 'arguments'"),
        ("bots:Bot.use", awaiting, "bots:Bot.use is not a coroutine function"),
    ],
)
def test_a_seam_that_is_not_as_expected_is_named(bot, target, handler, message):
    with pytest.raises(SeamError, match=message):
        Patcher().intercept(target, handler)


def test_a_seam_is_checked_through_another_librarys_wrapper(bot):
    original = bot.ask
    bot.ask = staticmethod(functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs)))

    async def ask(proceed, question):
        return await proceed(question=f"{question}?")

    Patcher().intercept("bots:Bot.ask", ask)
    assert asyncio.run(bot.ask("why")) == "why?"


def test_a_seam_that_has_moved_is_found_in_either_place(bot):
    assert Patcher.first("bots:Bot.act", "bots:Bot.use") == "bots:Bot.use"
    with pytest.raises(SeamError, match=r"Bot\.act is missing"):
        Patcher.first("bots:Bot.act", "bots:Bot.do")


def test_a_release_of_unknown_version_needs_every_seam():
    versions = "1.9", "1.10.0rc1", "1.10.2", None
    assert [Patcher(version).since("1.10") for version in versions] == [False, True, True, True]


@pytest.mark.parametrize("where", ["object", "class", "look-alike", "nowhere"])
def test_a_replaced_method_is_intercepted_once(bot, where):
    def use(self, name, amount=3):
        return name, amount, None

    def handler(proceed, self, tool):
        seen.append((self, tool))
        return proceed(tool="refund")

    patch, seen = Patcher(), []
    patch.intercept_overrides(bot, "use", handler)
    instance = (type("Other", (), {"use": use}) if where == "look-alike" else type("Sub", (bot,), {}))()
    if where == "object":
        instance.use = functools.partial(use, None)
    elif where == "class":
        type(instance).use = use
    for _ in range(2):
        patch.intercept_replaced(instance, bot, "use", handler)

    assert (instance.use("pay"), seen) == (("refund", 3, None), [(instance, "pay")])
    assert copy.deepcopy(instance).use("pay") == ("refund", 3, None)
    patch.undo()
    assert instance.use("pay") == ("pay", 3, None)


def test_a_subclass_that_the_app_has_dropped_is_not_kept():
    class Base:
        def run(self):
            return "ran"

    patch = Patcher()
    patch.intercept_overrides(Base, "run", lambda proceed: proceed().upper())

    def define():
        class Passing(Base):
            def run(self):
                return super().run()

        assert Passing().run() == "RAN"
        return weakref.ref(Passing)

    kind = define()
    gc.collect()
    assert kind() is None
    patch.undo()
    assert Base().run() == "ran"


class Till:
    def __init__(self):
        self.paid = []

    def pay(self, amount):
        self.paid.append(amount)
        return self.paid


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_wrapped_method_is_copied_with_its_object_and_stays_wrapped(duplicate):
    patch, till = Patcher(), Till()
    patch.intercept(f"{__name__}:Till.pay", lambda proceed, amount: proceed(amount=amount * 2))
    try:
        assert duplicate(till.pay)(1) == [2]
        assert duplicate(Till.pay)(till, 2) == [4]
        assert copy.copy(till.pay)(3) == [4, 6]
    finally:
        patch.undo()
