"""Writes the support table in instrumentations/README.md from `make matrix`'s results: table.py FOLDER"""

import json
import re
import sys
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

PAGE = Path(__file__).parents[2] / "instrumentations/README.md"


def outcome(results, name, age, distribution):
    cases = list(ElementTree.parse(results / f"{name}-{age}.xml").iter("testcase"))
    passed = sum(not any(part.tag in ("failure", "error", "skipped") for part in case) for case in cases)
    frozen = dict(line.split("==") for line in (results / f"{name}-{age}.txt").read_text().splitlines())
    return f"{frozen[distribution]}: {passed} of {len(cases)} pass"


def main(results):
    rows = ["| Adapter | Tested range | Oldest | Newest | Conformance suite |", "|---|---|---|---|---|"]
    notes = []
    for entry in sorted(metadata.entry_points(group="mawl.instrumentations"), key=lambda entry: entry.name):
        name, hooks = entry.name, entry.load().hooks
        first_hooks = {hook.distribution: hook for hook in reversed(hooks)}
        ranges = ", ".join(f"`{hook.versions}`" for hook in reversed(first_hooks.values()))
        ran = [outcome(results, name, age, hooks[0].distribution) for age in ("oldest", "newest")]
        declared = results / f"{name}-newest.json"
        left_out = json.loads(declared.read_text()) if declared.exists() else None
        suite = (
            "no agents of its own" if left_out is None else f"all but {len(left_out)}" if left_out else "all"
        )
        rows.append(f"| [`{name}`](../docs/frameworks/{name}.md) | {ranges} | {' | '.join(ran)} | {suite} |")
        for reason in dict.fromkeys((left_out or {}).values()):
            tests = [
                test.removeprefix("test_").replace("_", " ")
                for test, why in left_out.items()
                if why == reason
            ]
            notes.append(f"| `{name}` | {reason} | {'; '.join(tests)} |")
    table = "\n".join(
        [*rows, "", "| Adapter | Why | Cases left out |", "|---|---|---|", *notes] if notes else rows
    )
    PAGE.write_text(
        re.sub(r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)", lambda _: table + "\n", PAGE.read_text())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
