"""The report as one page that needs nothing else: no network, no fonts, no libraries."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import IO

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.results import SCORING
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.html.drawing import draw
from mawl.report.html.timeline import timeline_of
from mawl.report.selection import select

_IN_FULL = 50
_LISTED = 2000
_FINDINGS = 100


def write_page(out: IO[str], evaluation: Evaluation, *, content: bool = False) -> None:
    """Captured arguments and results are left out unless `content` is true: pages get passed around."""
    chosen = select(evaluation, detailed=_IN_FULL, listed=_LISTED)
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: phrases.clean(value, 4000) if type(value) is str else value,
    )
    style, script = ((files(__name__) / name).read_text("utf-8") for name in ("page.css", "page.js"))
    runs = [
        {
            "anchor": f"run-{number}",
            "result": result,
            "name": phrases.service(result) or next((s.name for s in run.steps if not s.plumbing), "Run"),
            "findings": result.findings[:_FINDINGS],
            "drawing": draw(run, result),
            "timeline": timeline_of(run, result, result.findings[:_FINDINGS], content),
        }
        for number, (run, result) in enumerate(chosen.detailed, 1)
    ]
    page = environment.get_template("page.html").generate(
        runs=runs,
        anchors={id(result): f"run-{number}" for number, (_, result) in enumerate(chosen.detailed, 1)},
        listed=[(result, id(result)) for result in chosen.listed],
        summary=evaluation.summary,
        scoring=SCORING,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        say=phrases,
        plural=plural,
    )
    out.writelines(page)
