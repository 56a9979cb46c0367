"""Fills the page's template."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib.style
from markupsafe import Markup

from autotune.catalogue import Case
from autotune.reports import tables
from autotune.reports.figures import geometric_mean
from autotune.reports.page import analysis, charts
from autotune.reports.page.survey import Survey
from autotune.reports.page.workload import costs, narrowed


def render(surveys: Sequence[Survey], cases: Sequence[Case] = ()) -> str:
    """With `cases`, the page is about that workload alone."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else tables.plain(value).plain,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = lambda value, form: form.format(value) if value else ""
    with matplotlib.style.context(["default", charts.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        return templates.get_template("page.html").render(
            surveys=[narrowed(one, cases) for one in surveys] if cases else surveys,
            cases=cases,
            costs=costs,
            analysis=analysis,
            charts=charts,
            tables=tables,
            convergence=charts.Convergence(),
            geometric_mean=geometric_mean,
        )
