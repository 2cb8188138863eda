"""Renders a lab's results as one self-contained HTML page, with no script."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup

from mawl.evaluation.words import plural
from mawl.lab.output import formatting
from mawl.lab.results import SCRIPTED, Cell, Figure, Results, Table, TrialRecord
from mawl.lab.stored_runs import file_in
from mawl.report.html import jinja_environment

STYLE = (files("mawl.lab.output") / "page.css").read_text("utf-8")
_TEMPLATES = jinja_environment(
    ChoiceLoader([PackageLoader("mawl.lab.output", "."), PackageLoader("mawl.report.html", ".")])
)
_LISTED = 200  # runs of one cell
_OWN_FILE = re.compile(r"(figures|tables)/[\w-]+\.(svg|png|csv)")

Link = Callable[[Cell, TrialRecord], str | None]


def render(results: Results, output: Path, *, link: Link | None = None) -> str:
    """`link` gives the address of a run. Without it, runs and tables link to their files beside the page."""
    shared = (files("mawl.report.html") / "page.css").read_text("utf-8")
    content = body(results, output, link=link)
    return _TEMPLATES.get_template("page.html").render(
        results=results, style=Markup(shared + STYLE), body=content
    )


def body(results: Results, output: Path, *, link: Link | None = None) -> Markup:
    """What goes inside `<main>`. It needs the report's style sheet, and `STYLE`."""

    def picture(figure: Figure) -> str | None:
        """Results are untrusted: they name only figures, and an image's SVG runs nothing."""
        if not (_OWN_FILE.fullmatch(figure.file) and (path := file_in(output, figure.file))):
            return None
        return Markup("data:image/svg+xml;base64," + base64.b64encode(path.read_bytes()).decode())

    template = _TEMPLATES.get_template("body.html")
    return Markup(
        template.render(
            results=results,
            studies=[
                (study, formatting.shown(results, study), [c for c in results.cells if c.study == study.name])
                for study in results.studies
            ],
            anchors={cell.name: f"cell-{number}" for number, cell in enumerate(results.cells, 1)},
            link=link or (lambda _, trial: "./" + quote(trial.trace)),
            download=lambda file: file if link is None and _OWN_FILE.fullmatch(file) else None,
            picture=picture,
            kind=lambda exhibit: (
                "figure" if isinstance(exhibit, Figure) else "table" if isinstance(exhibit, Table) else "note"
            ),
            listed=_LISTED,
            scripted=SCRIPTED,
            say=formatting,
            plural=plural,
        )
    )
