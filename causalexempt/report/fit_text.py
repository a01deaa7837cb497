"""A fit's parameters, and whether to trust them."""

from causalexempt.report import charts
from causalexempt.report.document import Block, Document, Section, Table, document, fields_of
from causalexempt.report.phrases import paragraph
from causalexempt.results.diagnostics import Diagnostics
from causalexempt.results.fit import FitSummary

_METHODS = {"exact": "in closed form", "laplace": "by the Laplace approximation"}
_METHODS |= {"imported": "sampled elsewhere", "learned": "by maximum likelihood"}


@document.register
def _fit(result: FitSummary) -> Document:
    problems = [paragraph("Warning:", problem) for problem in result.diagnostics.problems]
    means = ((name, own.mean, *result.interval(name)) for name, own in result.parameters.items())
    return Document(
        title="Fitted model",
        titles_text=False,
        finding=[heading(result), *problems],
        sections=[Section("The figures", _parameters(result), [charts.points(means)])],
        notes=result.notes,
        settings=fields_of(result, "method", "converged", "people"),
    )


def heading(result: FitSummary) -> str:
    is_chained = result.method not in ("exact", "laplace", "svi")
    chains = f"{result.chains} chains of " if result.chains > 1 and is_chained else ""
    how = _METHODS.get(result.method, f"by {result.method.upper()}")
    unchecked = (
        result.method in ("imported", "learned", "laplace") and result.diagnostics == Diagnostics()
    )
    return paragraph(
        f"Posterior{f' from {result.people:,} people' if result.people else ''}, {how}:",
        f"{chains}{result.draws * (1 if chains else result.chains):,} draws.",
        *([] if unchecked else ["Converged." if result.converged else "NOT CONVERGED."]),
        *_diagnostics(result.diagnostics),
    )


def _diagnostics(found: Diagnostics) -> list[str]:
    said = []
    if found.r_hat is not None:
        said.append(f"The worst R-hat is {found.r_hat:.3f}.")
    if found.ess_bulk is not None and found.ess_tail is not None:
        said.append(f"The least ESS is {found.ess_bulk:,.0f} ({found.ess_tail:,.0f} in the tails).")
    if found.divergences is not None:
        said.append(f"Divergences: {found.divergences:,}.")
    if found.pareto_k is not None:
        said.append(f"Pareto k is {found.pareto_k:.2f}.")
    return said


def _parameters(result: FitSummary) -> list[Block]:
    if not result.parameters:
        return ["The model has no parameters with priors."]
    rows = [
        (
            name,
            f"{row.mean:.4g}",
            f"{row.sd:.2g}",
            "[{:.4g}, {:.4g}]".format(*result.interval(name)),
            "" if row.r_hat is None else f"{row.r_hat:.3f}",
            "" if row.ess_bulk is None else f"{row.ess_bulk:,.0f}",
        )
        for name, row in result.parameters.items()
    ]
    header = ("parameter", "mean", "sd", "95% interval", "R-hat", "ESS")
    width = len(header) if any(row[-1] for row in rows) else len(header) - 2
    return [Table(header[:width], [row[:width] for row in rows], "summary().to_frame()")]
