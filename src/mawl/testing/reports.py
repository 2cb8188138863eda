"""The results of specs as text, JSON and JUnit XML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mawl.evaluation.words import plural
from mawl.report.data import encode
from mawl.report.phrases import clean, duration
from mawl.testing.runner import CUT_SHORT, Check, SpecResult

SCHEMA = 1


def text_of(result: SpecResult, *, verbose: bool) -> Iterator[str]:
    about = f"{plural(len(result.checks), 'check')}, {duration(result.seconds)}"
    yield clean(f"{'PASS' if result.passed else 'FAIL'} {result.name} ({about})")
    shown = [check for check in result.checks if verbose or check.verdict != "passed"]
    # A replay that stopped is the cause of the rest, so its diff comes first.
    cut_off = [] if verbose else [check for check in shown if check.reason.endswith(f"{CUT_SHORT}.")]
    for check in shown:
        if check not in cut_off:
            yield clean(f"  {result.path}:{check.line}: {check.verdict.replace('_', ' ')}: {check.name}")
            yield from [f"    {clean(check.reason)}"] if check.reason else []
            yield from _block(check.context) if check.name == "replay" else ()
    yield from [f"  Undecided, since {CUT_SHORT}: {plural(len(cut_off), 'assertion')}."] if cut_off else []
    # Every failed assertion has the same run to show.
    for context in dict.fromkeys(check.context for check in result.checks if check.name != "replay"):
        yield from _block(context)


def _block(context: str) -> list[str]:
    return ["", *(f"    {line}".rstrip() for line in _lines(context)), ""] if context else []


def totals(results: Sequence[SpecResult]) -> str:
    passed = sum(result.passed for result in results)
    known = sum(check.verdict == "expected_failure" for result in results for check in result.checks)
    said = f"{plural(len(results), 'spec')}: {passed} passed, {len(results) - passed} failed"
    return f"{said}, with {plural(known, 'expected failure')}." if known else f"{said}."


def as_json(results: Sequence[SpecResult]) -> str:
    passed = sum(result.passed for result in results)
    summary = {"specs": len(results), "passed": passed, "failed": len(results) - passed}
    return encode({"schema": SCHEMA, "summary": summary, "specs": results})


def as_junit(results: Sequence[SpecResult]) -> str:
    """A suite for each spec, and a case for each check."""
    root = Element("testsuites", _counts(results), name="mawl")
    for result in results:
        suite = SubElement(root, "testsuite", _counts([result]), name=clean(result.name))
        suite.extend(_case(result, check) for check in result.checks)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}'


def _counts(results: Sequence[SpecResult]) -> dict[str, str]:
    verdicts = Counter(check.verdict for result in results for check in result.checks)
    return {
        "tests": str(verdicts.total()),
        "failures": str(verdicts["failed"] + verdicts["undecided"]),
        "errors": str(verdicts["error"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def _case(result: SpecResult, check: Check) -> Element:
    place = {"file": clean(result.path), "line": str(check.line)}
    case = Element("testcase", place, classname=clean(result.name), name=clean(check.name))
    if not check.ok:
        tag = "error" if check.verdict == "error" else "failure"
        failure = SubElement(case, tag, message=clean(check.reason), type=check.verdict)
        failure.text = "\n".join(_lines(f"{check.reason}\n\n{check.context}".rstrip()))
    elif check.reason:
        SubElement(case, "system-out").text = clean(f"Expected failure: {check.reason}")
    return case


def _lines(text: str) -> list[str]:
    return [clean(line) for line in text.split("\n")]
