"""A document as one self-contained page, or as a fragment for a notebook."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import jinja2

from causalexempt.errors import CausalExemptError, check_known
from causalexempt.report.document import Chart, Document, Table
from causalexempt.report.phrases import visible

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("causalexempt.report", "."),
    autoescape=True,
    finalize=lambda value: visible(value) if type(value) is str else value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["most_rows"] = 500
_TEMPLATES.tests["table"] = lambda block: isinstance(block, Table)


def as_page(document: Document, reasons: Any, inputs: Mapping[str, str]) -> str:
    """``inputs`` are further facts for whoever reproduces the result."""
    settings = {**inputs, **document.settings, "causalexempt": version("causalexempt")}
    shown = {name: _shown(value) for name, value in settings.items()}
    return _TEMPLATES.get_template("page.html").render(
        document=document,
        reasons=checked_reasons(reasons, document.critical),
        figures=_figures(document),
        settings={name: text for name, text in shown.items() if text},
    )


def as_fragment(document: Document) -> str:
    template = _TEMPLATES.get_template("blocks.html")
    return str(template.module.notebook(document))  # type: ignore[attr-defined]


def checked_reasons(reasons: Any, critical: Sequence[str]) -> dict[str, str]:
    if reasons is None:
        reasons = {}
    if not isinstance(reasons, Mapping) or not all(isinstance(v, str) for v in reasons.values()):
        raise CausalExemptError(
            "reasons takes a sentence for each critical feature, such as {'test': 'It predicts "
            f"safety on the job.'}}, not {reasons!r}."
        )
    check_known(reasons, list(critical), kind="critical feature", argument="reasons")
    return {name: reasons.get(name, "") for name in critical}


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{name}: {_shown(item)}" for name, item in value.items())
    if isinstance(value, tuple | list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _figures(document: Document) -> dict[Chart, tuple[str, str]]:
    """Each figure's caption and its SVG in base 64."""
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
            found[chart] = chart.caption, base64.b64encode(image.getvalue()).decode()
    return found
