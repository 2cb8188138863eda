"""The generated references are current, and leave nothing out."""

import re

import references
from mawl import semconv
from mawl.policy import conditions, descriptions, request, sources


def test_they_are_current_and_whole():
    """One test, since each of xdist's workers would generate them again."""
    files = references.generate()
    paths = {name: references.ROOT / name for name in files}
    stale = [name for name, path in paths.items() if not path.exists() or path.read_text() != files[name]]
    assert not stale, "Run `make references` and commit what it writes. That also settles a conflict in them."

    bare = re.findall(r"^### `(\S+)`\n\n(?:```py\n[^`]*```\n\n)?[#|]", files["docs/api.md"], re.MULTILINE)
    assert not bare, "Give each of these a docstring."

    ours = {value for name, value in vars(semconv).items() if name.isupper() and isinstance(value, str)}
    spans = files["docs/spans.md"]
    missing = {name for name in ours if name.startswith("mawl.") and f"| `{name}` |" not in spans}
    assert not missing, "Give each of these a docstring in semconv.py, under one of its headings."


def test_each_word_of_a_condition_is_described():
    assert descriptions.OPERATORS.keys() == {*conditions.OPERATORS, *sources.OPERATORS}
    assert descriptions.SOURCES.keys() >= set(sources.PEOPLE)
    facts = {path.split(".")[1] for path in descriptions.PATHS if path.startswith("context.")}
    assert facts == {*request.FACTS, "NAME"}
