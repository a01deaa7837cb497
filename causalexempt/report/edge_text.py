"""The ranking of unfair edges, and a repair, as text."""

from collections.abc import Hashable, Mapping

from causalexempt.report import charts
from causalexempt.report.bars import EXEMPT, NON_EXEMPT
from causalexempt.report.document import Chart, Document, Section, Table, document, fields_of
from causalexempt.report.graph_plot import GraphLayout
from causalexempt.report.phrases import listed, paragraph
from causalexempt.results.edges import EdgeAnalysis, EdgeRow, Repair

_METHODS = {
    "exact": "exact inference",
    "quadrature": "exact inference on integrated tables",
    "posterior": "means and 95% credible intervals over draws of the posterior",
    "table": "the table's frequencies, with 95% intervals from the Bayesian bootstrap",
}
COLUMNS = (
    "Gain is how far cutting that edge alone brings the difference toward 0, in percentage "
    "points. Unfairness is the edge's weight in a fit of its target's table, which can be 0 for "
    "a strong edge and 1 for a weak one. Priority is the published ranking, which can put first an "
    "edge that gains nothing. Go by the gain."
)


@document.register
def _analysis(result: EdgeAnalysis) -> Document:
    blocks = table(result), COLUMNS, method(result)
    return Document(
        title=f"Unfair edges for {_setting(result.group)} and {_setting(result.outcome)}",
        finding=[paragraph(*finding(result))],
        sections=[Section("The figures", blocks, _charts(result))],
        notes=result.notes,
        limits=[
            "The result holds if the graph does, and no cause that two nodes share is left out."
        ],
        critical=result.critical,
        settings=fields_of(
            result, "group", "outcome", "protected", "critical", "mapping", "method", "seed"
        ),
    )


def _charts(result: EdgeAnalysis) -> list[Chart]:
    rows = result.details.rows
    marks = {
        (row.source, row.target): (EXEMPT if row.exempt else NON_EXEMPT, row.unfairness)
        for row in rows
    }
    roles = result.protected, result.critical, next(iter(result.outcome))
    layout = GraphLayout(result.details.graph, *roles, marks)
    gains = [(_name(row), row.gain, *row.gain_interval) for row in rows]
    return [
        layout.chart("Unfair edges are red, or blue if exempt. The more unfair, the thicker."),
        charts.points(
            gains, "gain in probability", "gains", "What cutting each edge alone would gain."
        ),
    ]


def finding(result: EdgeAnalysis) -> list[str]:
    low, high = result.interval("cumulative")
    reach = f" (95% interval {_points(low)} to {_points(high)})" if high - low > 1e-4 else ""
    said = [
        f"Having {_setting(result.group)}, rather than a group drawn at random, changes the chance "
        f"of {_setting(result.outcome)} by {_points(result.cumulative)} percentage points{reach}. "
        f"It could be no more than {100 * result.bound:.2f} either way."
    ]
    first = result.details.rows[0]
    if first.exempt:
        said.append("Every unfair edge is exempt.")
    elif first.gain_interval[0] > 1e-9:
        said.append(
            f"Cutting {_name(first)} helps most: it removes {100 * first.gain:.2f} of them."
        )
    else:
        said.append("No single cut clearly lowers that.")
    if result.non_exempt is not None:
        exempting = listed(result.critical) or "nothing"
        said.append(f"Exempting {exempting}, the non-exempt bias is {result.non_exempt:.4f} bits.")
    return said


def table(result: EdgeAnalysis) -> Table:
    columns = {
        "edge": [_name(row) + (" (exempt)" if row.exempt else "") for row in result.details.rows]
    }
    for row in result.details.rows:
        cells = {"gain": _points(row.gain)}
        if result.method in ("posterior", "table"):
            cells["95% interval"] = "[{}, {}]".format(*map(_points, row.gain_interval))
        varies = result.mapping == "neural" or result.method in ("posterior", "table")
        cells["unfairness"] = f"{row.unfairness:.3f}" + (
            f" +- {row.unfairness_sd:.3f}" if varies else ""
        )
        cells["priority"] = "" if row.priority is None else f"{row.priority:.3g}"
        if row.non_exempt_gain:
            cells["bits removed"] = "{:z.4f} +- {:.4f}".format(*row.non_exempt_gain)
        for name, cell in cells.items():
            columns.setdefault(name, []).append(cell)
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def method(result: EdgeAnalysis) -> str:
    seeds = ", averaged over seeds" if result.mapping == "neural" else ""
    return f"Method: {_METHODS[result.method]}, and the {result.mapping} mapping{seeds}."


@document.register
def _repair(result: Repair) -> Document:
    how = "The optimisation"
    if result.method == "cut":
        how = f"Cutting {listed([f'{a} -> {b}' for a, b in result.removed]) or 'nothing'}"
    rows = [(name, f"{value:.3f}") for name, value in result.unfairness.items()]
    finding = paragraph(
        f"{how} takes the cumulative unfairness from {_points(result.cumulative_before)} to",
        f"{_points(result.cumulative)} percentage points, and the outcome's rate from",
        f"{result.outcome_rate_before:.2%} to {result.outcome_rate:.2%}. The joint",
        f"distribution moves by a squared error of {result.squared_error:.3g}, or",
        f"{result.divergence:.3g} bits of divergence.",
    )
    names = ("cumulative_before", "cumulative", "outcome_rate_before", "outcome_rate")
    chart = charts.points((name, getattr(result, name), *result.interval(name)) for name in names)
    left = [Table(("edge", "unfairness left"), rows)] if rows else []
    return Document(
        title="Repair of unfair edges",
        finding=[finding],
        sections=[Section("The figures", left, [chart])],
        notes=result.notes,
        settings=fields_of(result, "method"),
    )


def _name(row: EdgeRow) -> str:
    return f"{row.source} -> {row.target}"


def _points(share: float) -> str:
    return f"{100 * share:+z.2f}"


def _setting(levels: Mapping[str, Hashable]) -> str:
    return ", ".join(f"{name} = {level}" for name, level in levels.items())
