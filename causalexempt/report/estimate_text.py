"""Results that are one number, and the parts of any posterior's report."""

from collections.abc import Mapping
from functools import partial

from causalexempt.report import bars, charts
from causalexempt.report.document import Chart, Document, Section, Table, document, fields_of
from causalexempt.report.phrases import distrust, number, other_notes, paragraph, span
from causalexempt.results.estimate import Estimate, NonExemptBias, PosteriorEstimate
from causalexempt.results.posterior import OverDraws


@document.register
def _estimate(result: Estimate) -> Document:
    row = ("value", number(result.value), span(*result.interval()))
    blocks = Table(("", "value", "interval"), [row]), f"Method: {result.method}."
    return Document(
        title="Estimate",
        sections=[Section("The figures", blocks, charts_of(result))],
        notes=result.notes,
        settings=fields_of(result, "method"),
    )


@document.register
def _posterior_estimate(result: PosteriorEstimate) -> Document:
    method = f"Method: {result.method}, in each of {result.draws['value'].size} draws."
    blocks = spread(result, "", {"value": "value"}), paragraph(method, errors(result))
    return Document(
        title="Posterior estimate",
        finding=distrust(result),
        sections=[Section("The figures", blocks, charts_of(result))],
        notes=other_notes(result),
        settings=fields_of(result, "method"),
    )


@document.register
def _non_exempt_bias(result: NonExemptBias) -> Document:
    split = f"Best split: U_a = {as_set(result.split.u_a)}, U_b = {as_set(result.split.u_b)}"
    return Document(
        title=f"Non-exempt bias: {number(result.value)} bits, in {span(*result.interval())}",
        sections=[Section("The figures", [split], charts_of(result, "bits"))],
        notes=result.notes,
        settings=fields_of(result, "method", "converged"),
    )


def charts_of(result: Estimate, unit: str = "") -> list[Chart]:
    return [charts.points([("value", result.value, *result.interval())], unit), *densities(result)]


def densities(result: object) -> list[Chart]:
    if not isinstance(result, OverDraws):
        return []
    caption = "What the data leave in doubt, if the model is right."
    return [Chart("posterior", caption, 2.6, partial(bars.densities, result=result))]


def errors(result: OverDraws) -> str:
    if result.has_widened_intervals:
        return "The simulation has not converged, so its error is part of each interval."
    return (
        "The credible interval is what the data leave in doubt, if the model is right. The "
        "simulation error comes on top of it."
    )


def spread(result: OverDraws, unit: str, names: Mapping[str, str]) -> Table:
    rows = [
        (
            label,
            f"{getattr(result, name):.4f}",
            "[{:.4f}, {:.4f}]".format(*result.interval(name)),
            f"{result.simulation_error[name]:.4f}",
        )
        for name, label in names.items()
    ]
    return Table((unit, "mean", "95% credible interval", "simulation error"), rows)


def as_set(names: tuple[str | int, ...]) -> str:
    return "{" + ", ".join(map(str, names)) + "}"
