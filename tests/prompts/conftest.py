import pytest

from mawl.gate import prompts


@pytest.fixture(autouse=True)
def rendered(monkeypatch):
    """No test recognises what another has rendered."""
    monkeypatch.setattr(prompts, "rendered", prompts.Rendered())
    return prompts.rendered
