"""The HTML report: one self-contained page that loads no fonts or libraries."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import IO

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mawl.evaluation.completeness import flaws
from mawl.evaluation.evaluator import Evaluation
from mawl.evaluation.results import SCORING, RunResult
from mawl.evaluation.words import plural
from mawl.report import phrases
from mawl.report.html.content import Content
from mawl.report.html.graph_layout import draw
from mawl.report.html.origins import routes_of
from mawl.report.html.timeline import Timeline
from mawl.report.selection import select
from mawl.traces.model import Run

_IN_FULL = 50
_LISTED = 2000
_FLAWS = 100
_ASSETS = ("page", "timeline")


def jinja_environment(loader: BaseLoader) -> Environment:
    """For every page that mawl renders. Text from a trace is escaped, cleaned and cut to size."""
    return Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: phrases.clean(value, 4000) if type(value) is str else value,
    )


class Templates:
    """The report's templates, and a loader's more. Each page carries its style, its script and its policy.

    `assets` are the stems of more `.css` and `.js` files, and `allowing` adds to the Content Security Policy.
    """

    def __init__(self, *more: PackageLoader, assets: Sequence[str] = (), allowing: str = "") -> None:
        loader = ChoiceLoader([PackageLoader(__name__, "."), *more])
        self._environment = environment = jinja_environment(loader)
        style, script = (
            "".join(
                loader.get_source(environment, stem + suffix)[0]
                for stem in dict.fromkeys([*_ASSETS, *assets])
            )
            for suffix in (".css", ".js")
        )
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        self.policy = (
            f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'; img-src data:; "
            f"base-uri 'none'; {allowing}"
        ).rstrip("; ")
        environment.globals.update(
            style=Markup(style),
            script=Markup(script),
            policy=self.policy,
            scoring=SCORING,
            say=phrases,
            plural=plural,
        )

    def render(self, name: str, /, **values: object) -> Iterator[str]:
        return self._environment.get_template(name).generate(values)


@cache
def report_templates() -> Templates:
    """Compiling them costs more than writing a small page does."""
    return Templates()


def run_view(run: Run, result: RunResult, *, content: bool, number: int = 1) -> dict[str, object]:
    """What `run.html` shows."""
    anchor = f"run-{number}"
    routes, more_routes = routes_of(run)
    return {
        "anchor": anchor,
        "result": result,
        "status": result.status,
        "name": phrases.service(result) or next((s.name for s in run.steps if not s.plumbing), "Run"),
        "drawing": draw(run, result),
        "timeline": Timeline(run, result, anchor),
        "content": Content(run, shown=content),
        "routes": routes,
        "more_routes": more_routes,
    }


def write_page(out: IO[str], evaluation: Evaluation, *, content: bool = False) -> None:
    """Captured arguments and results are left out unless `content` is true: pages get passed around."""
    chosen = select(evaluation, detailed=_IN_FULL, listed=_LISTED)
    detailed = list(enumerate(chosen.detailed, 1))
    page = report_templates().render(
        "page.html",
        runs=[run_view(run, result, content=content, number=number) for number, (run, result) in detailed],
        anchors={id(result): f"run-{number}" for number, (_, result) in detailed},
        listed=[(result, id(result)) for result in chosen.listed],
        summary=evaluation.summary,
        flaws=flaws(evaluation.summary, _FLAWS),
    )
    out.writelines(page)
