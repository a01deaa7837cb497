"""A document as one self-contained page, or as a fragment for a notebook."""

import base64
import datetime
import io
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import jinja2
from markupsafe import Markup, escape

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.report.document import Chart, Document, Part, Table
from causalexempt.report.phrases import renamed, reworded, visible

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("causalexempt.report", "."),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else renamed(str(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["most_rows"] = 500
_TEMPLATES.tests["table"] = lambda block: isinstance(block, Table)
_TEMPLATES.filters["literal"] = lambda text: escape(visible(str(text)))


def as_page(
    document: Document,
    title: str | None = None,
    author: str | None = None,
    wording: Mapping[str, str] | None = None,
    reasons: Mapping[str, str] | None = None,
) -> str:
    """The options are those of ``ce.write_report``."""
    settings = {**document.settings, "causalexempt": version("causalexempt")}
    shown = {name: _shown(value) for name, value in settings.items()}
    reasons = _texts(reasons, "reasons takes a sentence for each critical feature")
    check_known(reasons, list(document.critical), kind="critical feature", argument="reasons")

    def render() -> str:
        return _TEMPLATES.get_template("page.html").render(
            document=document,
            title=title,
            author=author,
            date=datetime.date.today(),
            parts=Part,
            reasons=reasons,
            figures=_figures(document),
            settings=shown,
        )

    return reworded(render, _texts(wording, "wording takes a phrase for each of ours"))


def as_fragment(document: Document) -> str:
    template = _TEMPLATES.get_template("blocks.html")
    return str(template.module.notebook(document))  # type: ignore[attr-defined]


def _texts(asked: Any, usage: str) -> Mapping[str, str]:
    if asked is None:
        return {}
    if not isinstance(asked, Mapping) or not all(
        isinstance(text, str) for pair in asked.items() for text in pair
    ):
        raise CausalExemptError(f"{usage}, as a dict of texts, not {asked!r}.")
    return asked


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, tuple | list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _figures(document: Document) -> dict[Chart, str]:
    """Each figure's SVG in base 64."""
    import matplotlib.style
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.figure import Figure

    from causalexempt.report.charts.figure import drawn

    found = {}
    style = {"svg.fonttype": "none", "svg.hashsalt": "causalexempt", "font.size": 11}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        # The reader's browser draws the text, and has more scripts than Matplotlib's font.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for chart in document.charts:
            image = io.BytesIO()
            # savefig would draw it twice.
            FigureCanvasSVG(drawn([chart], Figure())).print_svg(image, metadata={"Date": None})
            found[chart] = base64.b64encode(image.getvalue()).decode()
    return found
