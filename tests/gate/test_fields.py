"""A field reads the same from a mapping, an object and a Pydantic model."""

from types import MappingProxyType, SimpleNamespace

import pytest
from pydantic import BaseModel

from mawl.gate import field
from mawl.gate.fields import data_of


class Plain(BaseModel, extra="allow"):
    usage: dict | None = None


class Reply(Plain):
    _kept: str = "private"

    @property
    def text(self):
        return "computed"


@pytest.mark.parametrize("kind", [dict, lambda **own: MappingProxyType(own), SimpleNamespace, Plain, Reply])
def test_a_path_gives_its_value_or_none(kind):
    reply = kind(usage={"tokens": 0}, tier="flex")
    assert (field(reply, "usage", "tokens"), field(reply, "tier")) == (0, "flex")
    assert field(reply, "model") is field(reply, "model", "name") is field(reply, "usage", "cost") is None
    assert list(map(data_of(reply), ("usage", "tier", "model"))) == [{"tokens": 0}, "flex", None]


def test_a_model_shows_its_properties_and_private_attributes():
    assert (field(Reply(), "text"), field(Reply(), "_kept")) == ("computed", "private")
    assert data_of(Reply())("text") == "computed"
