"""A policy's conditions read arguments by name, so each value must get its own."""

from mawl.gate import name_arguments


def test_a_self_that_is_shown_and_never_passed_takes_no_argument():
    def refund(self, order_id, amount=5): ...

    assert name_arguments(refund, ("A", 900), {}) == {"order_id": "A", "amount": 900}


def test_a_tools_first_argument_may_be_named_cls():
    def book(cls, seats=1): ...

    assert name_arguments(book, ("first",), {}) == {"cls": "first", "seats": 1}
