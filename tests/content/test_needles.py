"""Finding many texts at once."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.content import Capture, encode, needles, redaction
from mawl.gate.secrets import conceal, substitute

TEXTS = st.text("ab", max_size=7)


@pytest.mark.parametrize("few", [0, 200], ids=["looked-up", "searched"])
@given(texts=st.lists(TEXTS), data=st.text("ab", max_size=20))
def test_each_place_of_each_text_is_found(few, texts, data):
    expected = {(at, at + len(one)) for one in texts if one for at in range(20) if data.startswith(one, at)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(needles, "_FEW", few)
        sought = needles.Needles(texts)

        assert sorted(sought.places(data)) == sorted(expected)
        assert sought.any_in(data) == bool(expected)


def test_each_of_a_thousand_secrets_is_redacted_resolved_and_concealed(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", needles.Needles())
    secrets = {f"secret://K{number}": f'pass"word-{number}' for number in range(1000)}
    for secret in secrets.values():
        redaction.register_secret(secret)

    assert "word" not in Capture("replay").json(encode(list(secrets.values())))
    assert substitute(list(secrets), secrets) == list(secrets.values())
    assert conceal(" ".join(secrets.values()), secrets) == " ".join(secrets)
