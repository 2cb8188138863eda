"""A spec file as a pytest test."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest


class SpecFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield SpecItem.from_parent(self, name=self.path.name.partition(".test.")[0])


class SpecItem(pytest.Item):
    def runtest(self) -> None:
        from mawl.errors import MawlError
        from mawl.testing import reports
        from mawl.testing.runner import read_specs, run_spec

        try:
            (document,) = read_specs([str(self.path)])
        except MawlError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        with tempfile.TemporaryDirectory(prefix="mawl-") as scratch:
            result = run_spec(document, Path(scratch, "trace.jsonl"))
        if not result.passed:
            pytest.fail("\n".join(reports.text_of(result, verbose=False)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
