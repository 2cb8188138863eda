import functools

import pytest
import typer.main

from mawl.gate import prompts

BUILT_ONCE = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def rendered(monkeypatch):
    """No test recognises what another has rendered."""
    monkeypatch.setattr(prompts, "rendered", prompts.Rendered())
    return prompts.rendered


@pytest.fixture(autouse=True)
def _one_command_line(monkeypatch):
    """Typer builds every command anew for each call, which costs far more than running one of these."""
    monkeypatch.setattr(typer.main, "get_command", BUILT_ONCE)
