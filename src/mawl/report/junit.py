"""The report as JUnit XML: one test case for each run, and a failing one if the input is not whole."""

from __future__ import annotations

import shutil
import tempfile
from typing import IO
from xml.etree.ElementTree import Element, SubElement, tostring

from mawl.evaluation.completeness import flaws
from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.requirements import Requirements
from mawl.evaluation.results import RunResult
from mawl.evaluation.words import listed
from mawl.report import phrases
from mawl.report.phrases import clean


def write_junit(out: IO[str], evaluation: Evaluation, requirements: Requirements) -> None:
    """A case fails as the command does. With nothing required, it fails on an error or critical finding."""
    required = requirements if requirements.stated else Requirements(fail_on="error")
    failures = 0
    seconds = 0.0
    # The suite's totals come before its cases, which wait on disk.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as cases:
        for _, result in evaluation:
            unmet = required.unmet(result)
            failures += bool(unmet)
            seconds += result.seconds
            print(tostring(_case(result, unmet), encoding="unicode"), file=cases)
        tests = evaluation.summary.runs
        if flawed := flaws(evaluation.summary, 100):
            tests, failures = tests + 1, failures + 1
            print(tostring(_input_case(flawed), encoding="unicode"), file=cases)
        totals = f'tests="{tests}" failures="{failures}" errors="0" time="{seconds:.3f}"'
        out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="mawl" {totals}>\n')
        out.write(f'<testsuite name="mawl evaluate" {totals}>\n')
        cases.seek(0)
        shutil.copyfileobj(cases, out)
    out.write("</testsuite>\n</testsuites>\n")


def _input_case(flawed: list[str]) -> Element:
    case = Element("testcase", classname="mawl", name="the input is whole", time="0.000")
    failure = SubElement(case, "failure", message=clean(f"{phrases.NOT_WHOLE}: {flawed[0]}"), type="mawl")
    failure.text = "\n".join(map(clean, flawed))
    return case


def _case(result: RunResult, unmet: list[str]) -> Element:
    case = Element(
        "testcase",
        classname=clean(result.service or "mawl"),
        name=clean(f"run {result.id}"),
        time=f"{result.seconds:.3f}",
    )
    if result.scripted:
        SubElement(SubElement(case, "properties"), "property", name="scripted", value="true")
    findings = [
        clean(f"{f.severity} {f.rule}: {f.message} {f.advice} (spans {listed(f.span_ids, 10)})")
        for f in result.findings
    ]
    if unmet:
        failure = SubElement(case, "failure", message=clean(f"The run {' and '.join(unmet)}."), type="mawl")
        failure.text = "\n".join(findings)
    lines = [f"Score {phrases.number(result.score)}, {phrases.basis(result)}; {result.status}."]
    lines += [phrases.SCRIPTED] if result.scripted else []
    lines += [
        clean(f"{name}: {phrases.number(d.score)}. {d.evidence}") for name, d in result.dimensions.items()
    ]
    SubElement(case, "system-out").text = "\n".join(lines + findings)
    return case
