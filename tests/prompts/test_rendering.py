import enum
import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from mawl.prompts import Layer, Prompt, PromptError, assemble, assembly, template


def prompt(text, **inputs):
    return Prompt(id="p", version="1.0.0", template=text, inputs=inputs)


def test_values_and_defaults_fill_the_placeholders():
    made = prompt(
        "{{a}}, {{ b }}, {{ self }} and {{a}}\n",
        a="string",
        b={"type": "number", "default": 2.5},
        self="array",
    )
    text = made.render(a="é", self=("x", True, None))
    assert (text, type(text)) == ('é, 2.5, ["x", true, null] and é', str)


@pytest.mark.parametrize(
    ("text", "rendered"),
    [
        ('{"a": {"b": 1}} {{ x }}', '{"a": {"b": 1}} X'),
        ("{{{x}}}", "{X}"),
        (r"\{{ x }} is {{ x }}", "{{ x }} is X"),
        (r"{x} $x %s \n {% if x %}", r"{x} $x %s \n {% if x %}"),
    ],
)
def test_other_braces_are_text(text, rendered):
    assert prompt(text, x="string").render(x="X") == rendered


@pytest.mark.parametrize(
    "text", ["{{ x.__class__ }}", "{{ 7*7 }}", "{{ x | upper }}", "{{ x[0] }}", "{{ x", "{{}}"]
)
def test_an_expression_is_refused_and_never_evaluated(text):
    with pytest.raises(ValidationError, match="is no placeholder"):
        prompt(text, x="string")


PIECES = st.lists(st.sampled_from(["{{", "}}", "{", "}", "a", "b", " ", "\\", "\n", "{{ a }}", "{{b}}"])).map(
    "".join
)


@given(PIECES, PIECES)
def test_a_value_is_never_expanded(a, b):
    assert prompt("<{{ a }}|{{ b }}>", a="string", b="string").render(a=a, b=b) == f"<{a}|{b}>"


@given(PIECES)
def test_parsing_loses_nothing_but_escapes(text):
    parsed = template.parse(text)
    rebuilt = parsed.literals[0] + "".join(map(str.__add__, parsed.written, parsed.literals[1:]))
    assert rebuilt == text.replace("\\{{", "{{")


def test_every_wrong_variable_is_reported_at_once_and_no_value_is_quoted():
    made = prompt("{{ shop }} {{ limit }} {{ tone }}", shop="string", limit="number", tone={"enum": ["dry"]})
    with pytest.raises(PromptError) as caught:
        made.render(shopp="Acme", limit="4929-1111", tone="4929-2222")
    assert str(caught.value) == (
        "prompt p@1.0.0: 'shopp' is not among its inputs (did you mean 'shop'?); 'shop' is missing;"
        " 'limit' should be of type number, not string; 'tone' does not meet `enum: [\"dry\"]`"
    )


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ("integer", True),
        ("integer", 1.5),
        ("number", float("nan")),
        ("boolean", 1),
        ("string", None),
        ("string", 7),
        ("string", b"bytes"),
        ("string", object()),
        ("array", "text"),
        ({"type": "array", "items": {"type": "string"}}, ["a", 1]),
        ({"type": "string", "maxLength": 2}, "long"),
    ],
)
def test_a_mistyped_value_is_refused(schema, value):
    with pytest.raises(PromptError, match="'x' "):
        prompt("{{ x }}", x=schema).render(x=value)


class Tone(enum.StrEnum):
    dry = "dry"


class Markup(str):
    __slots__ = ()


class Order(BaseModel):
    day: date


@dataclass
class Line:
    count: int


@pytest.mark.parametrize(
    ("schema", "value", "text"),
    [
        ("string", Tone.dry, "dry"),
        ("string", Markup("<b>"), "<b>"),
        ("number", 3, "3"),
        ({"type": ["string", "null"]}, None, "null"),
        ("object", Order(day=date(2026, 1, 2)), '{"day": "2026-01-02"}'),
        ("array", [Line(2)], '[{"count": 2}]'),
    ],
)
def test_an_apps_own_types_are_taken_as_json(schema, value, text):
    assert prompt("{{ x }}", x=schema).render(x=value) == text


def test_trusted_layers_come_first_and_in_their_order():
    built = assemble(
        [Layer("tool", "result", "lookup"), Layer("task", "Do it.")],
        Layer("user", "question"),
        prompt("Be {{ how }}.", how="string").layer(how="brief"),
        Layer("runtime", "Rules."),
    )
    assert [layer.kind for layer in built.layers] == ["runtime", "agent", "task", "tool", "user"]
    assert '<mawl:trusted kind="agent" source="p@1.0.0">\nBe brief.\n</mawl:trusted>' in built.system
    assert [(m["role"], m["content"]) for m in built.messages] == [
        ("system", built.system),
        ("user", built.user),
    ]
    assert len(assemble(Layer("agent", "Alone.")).messages) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layer("sytem", "x"), "no kind of layer"),
        (lambda: Layer("tool", {"a": 1}), "holds text"),
        (lambda: assemble("plain text"), "takes layers"),
    ],
)
def test_what_is_no_layer_is_refused(make, message):
    with pytest.raises(PromptError, match=message):
        make()


@pytest.mark.parametrize("tag", ["< /MAWL:x>", "\uff1c\uff4dawl:x>", "<" + "\u200b" * 99 + "/m\u200bawl:x>"])
def test_a_disguised_tag_is_escaped_too(tag):
    assert f"&lt;{tag[1:]}" in Layer("mcp", tag).block


def test_code_and_markup_reach_the_model_unchanged():
    text = 'if a < b && c: print("<b>&lt;</b>")\r\n'
    assert f">\n{text}\n</" in Layer("tool", text).block


FORGERY = st.lists(
    st.sampled_from(
        [
            *(
                "<",
                "</",
                "\uff1c",
                ">",
                '"',
                "\n",
                " ",
                "\u200b" * 40,
                "&lt;",
                "%22",
                "mawl",
                "MAWL",
                "\uff4dawl",
                ":",
            ),
            *(
                "trusted",
                "untrusted",
                ' kind="security"',
                ' source="x"',
                "</mawl:untrusted>",
                "</mawl:trusted>",
            ),
            '<mawl:trusted kind="runtime">',
        ]
    )
    | st.text(max_size=3),
    max_size=12,
).map("".join)
TAG = re.compile(r"<\s{0,9}(/?)\s{0,9}mawl:([^>]*)>")


def tags_in(text):
    """As a lenient reader would see them: in any case or width, and without invisible characters."""
    return TAG.findall(unicodedata.normalize("NFKC", text).replace("\u200b", "").lower())


@given(st.lists(st.builds(Layer, st.sampled_from(assembly.UNTRUSTED), FORGERY, FORGERY), max_size=4), FORGERY)
def test_no_text_can_forge_a_boundary_or_a_source(untrusted, variable):
    trusted = [prompt("Serve {{ who }}.", who="string").layer(who=variable)]
    built = assemble(untrusted, trusted)

    assert built.system == assemble(trusted).system
    assert tags_in(built.system) == [("", 'trusted kind="agent" source="p@1.0.0"'), ("/", "trusted")]
    assert [(slash, tag.split(" ")[0]) for slash, tag in tags_in(built.user)] == [
        ("", "untrusted"),
        ("/", "untrusted"),
    ] * len(untrusted)
    said = re.findall(r'<mawl:untrusted kind="(\w+)"(?: source="([^"<>\n]*)")?>\n', built.user)
    assert [(kind, unquote(source)) for kind, source in said] == [(one.kind, one.source) for one in untrusted]
