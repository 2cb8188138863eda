"""The pytest plugin. Every pytest run loads it, so it imports nothing of mawl until a test asks."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from mawl.testing.assertions import Expect

_FIXTURE = "mawl_run"
_BOM = b"\xef\xbb\xbf"
_MARKERS = {
    "mawl": "(policy=None, faults=(), seed=0, capture='replay'): trace this test with these settings",
    "mawl_replay": "(recording, mode='exact', strict=True, ...): answer this test's calls from a recording",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in _MARKERS.items():
        config.addinivalue_line("markers", name + description)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """A spec that is an exact replay runs nothing live, so it is safe to collect unasked."""
    if not file_path.name.endswith((".test.yaml", ".test.yml", ".test.json")):
        return None
    text = file_path.read_bytes()
    keys = set(re.findall(rb"""(?m)(?:^|")(version|expect|replay)["']?\s*:""", text.lstrip(_BOM)))
    is_exact = len(keys) == 3 and not re.search(rb"-rerun|allow_side_effects", text)
    if not (is_exact or (b"expect" in keys and parent.session.isinitpath(file_path))):
        return None
    from mawl.testing.spec_items import SpecFile

    return SpecFile.from_parent(parent, path=file_path)


if not hasattr(pytest, "version_tuple"):  # before 7, which would refuse the whole plugin for `file_path`
    del pytest_collect_file


@pytest.fixture(name=_FIXTURE)
def _mawl_run(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Expect]:
    """Traces the test's agents, and has the assertions on what they have done so far."""
    from mawl.testing.capture import Capture

    settings: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("mawl"))):  # the test's own over its module's
        if marker.args:
            pytest.fail("The marker mawl takes keywords, as in mawl(policy='policy.yaml').", pytrace=False)
        settings |= marker.kwargs
    trace = tmp_path_factory.mktemp("mawl") / "trace.jsonl"
    with Capture(trace, request.path.parent) as capture:
        capture.start(**settings)
        if marker := request.node.get_closest_marker("mawl_replay"):
            capture.replay(*marker.args, **marker.kwargs)
        yield capture


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """A marker brings the fixture in, ahead of any other that might run an agent."""
    if isinstance(item, pytest.Function) and any(map(item.get_closest_marker, _MARKERS)):
        item.fixturenames = [_FIXTURE, *(name for name in item.fixturenames if name != _FIXTURE)]


@pytest.hookimpl(hookwrapper=True)  # the older form, which every pytest can load
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """A replay that diverges fails the test itself, and not its teardown."""
    outcome = yield
    capture = (getattr(item, "funcargs", None) or {}).get(_FIXTURE)
    if capture is not None and hasattr(capture, "conclude"):
        if failure := capture.conclude(outcome.excinfo and outcome.excinfo[1]):
            outcome.force_exception(failure)
        if outcome.excinfo and capture.trace.exists():
            item.add_report_section("call", "mawl", f"mawl trace show {capture.trace}")
