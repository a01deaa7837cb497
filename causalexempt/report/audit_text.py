"""An audit of a structural causal model, as a small table and a few plain sentences."""

from collections.abc import Callable, Mapping

from causalexempt.report.layout import Page, Table, describe, listed, notes, number, paragraph, span
from causalexempt.results.audit import Audit, Comparison, PosteriorAudit
from causalexempt.results.estimate import NonExemptBias, PosteriorEstimate
from causalexempt.results.posterior import OverDraws

_GRID = {
    "not explained (non-exempt)": ("visible_non_exempt", "masked_non_exempt", "non_exempt"),
    "explained (exempt)": ("visible_exempt", "masked_exempt", "exempt"),
    "all bias": ("visible", "masked", "total"),
}
_TWO_ERRORS = (
    "The credible interval is what the data leave in doubt, if the model is right. The simulation "
    "error comes on top of it."
)
_MEASURES = {
    "non_exempt": "Non-exempt bias, M*_NE",
    "conditional": "1. Conditional parity, I(Z;Y|Xc)",
    "unique": "2. Unique information, Uni(Z:Y|Xc)",
    "path_specific": "3. Path-specific effect (output units)",
    "product": "4. Product of 1 and the total bias",
    "intersection": "5. Intersection of 1 and the total bias",
    "conditional_extended": "Extended parity, I(Z;Y|Xc,X')",
    "justifiable": "Justifiable fairness, worst I(Z;Y|Xs)",
}


@describe.register
def _audit(result: Audit) -> Page:
    exact = result.method == "exact"
    blocks = _body(result, number if exact else "{:.4f}".format, "bits")
    low, high = result.interval("non_exempt")
    method = (
        f"Method: exact. The non-exempt bias is proven to lie in {span(low, high)}."
        if exact
        else f"Method: {result.method}, seed {result.seed}. The 95% interval of the non-exempt "
        f"bias is [{low:.4f}, {high:.4f}]."
    )
    return Page(*blocks, paragraph(method), *notes(result))


@describe.register
def _posterior_audit(result: PosteriorAudit) -> Page:
    heading, *body = _body(result, "{:.4f}".format, "posterior mean, bits")
    names = {"non_exempt": "non-exempt", "exempt": "exempt", "total": "total"}
    how = "exactly" if result.method == "exact" else f"by sampling, with seed {result.seed}"
    method = paragraph(
        f"Method: {result.draws['total'].size} draws of the parameters, each audited {how}.",
        _errors(result),
    )
    spread = _spread(result, "bits", names)
    return Page(heading, *distrust(result), *body, spread, method, *_other_notes(result))


@describe.register
def _posterior_estimate(result: PosteriorEstimate) -> Page:
    method = f"Method: {result.method}, in each of {result.draws['value'].size} draws."
    spread = _spread(result, "", {"value": "value"})
    return Page(
        *distrust(result), spread, paragraph(method, _errors(result)), *_other_notes(result)
    )


def _errors(result: OverDraws) -> str:
    if not any(getattr(own, "above", 0) for own in result._uncertainty.values()):
        return _TWO_ERRORS
    return "The simulation has not converged, so its error is part of each interval."


def _spread(result: OverDraws, unit: str, names: Mapping[str, str]) -> str:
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


def distrust(result: OverDraws) -> list[str]:
    warning = "The fit has problems, so do not rely on these numbers."
    return [paragraph(warning, *result.fit_problems)] if result.fit_problems else []


def _other_notes(result: OverDraws) -> list[str]:
    return notes(result)[len(result.fit_problems) :]


def _body(result: Audit, shown: Callable[[float], str], corner: str) -> list[str]:
    rows = [(label, *(shown(getattr(result, n)) for n in names)) for label, names in _GRID.items()]
    heading = (
        f"Bias of {result.output} with respect to {listed(result.protected)}\n"
        f"Critical features: {', '.join(result.critical) or 'none'}"
    )
    blocks = [
        heading,
        Table((corner, "visible", "masked", "total"), rows),
        paragraph(*finding(result)),
    ]
    if result.splits is not None:
        every = [(_set(row.u_a), _set(row.u_b), shown(row.value)) for row in result.splits]
        blocks.append(Table(("U_a", "U_b", "bits"), every))
    return blocks


def finding(result: Audit) -> list[str]:
    groups, critical = listed(result.protected), listed(result.critical)
    if result.flip_rate == 0:
        who = "Nobody" if result.method == "exact" else "Nobody in the simulation"
        return [
            f"{who} would get a different outcome with a different {groups} and all else about "
            "them the same. There is no bias to explain."
        ]
    flips = (
        f"For {_percent(result.flip_rate)} of people, the outcome would differ with a different "
        f"{groups} and all else about them the same."
    )
    if result.total == 0:
        return [flips, "That is all down to the latents named as honest chance, so no bias counts."]
    low, high = result.interval("non_exempt")
    if (
        not result.converged
        and high - low > 2 * result.tol
        and not getattr(result, "fit_problems", ())
    ):
        share = f"The audit has not converged: between {low:.4f} and {high:.4f} bits of this bias"
        return [flips, share, f"are not explained by {critical or 'a critical feature'}."]
    error = result.simulation_error["non_exempt"] if isinstance(result, OverDraws) else 0.0
    if low - error <= 0 < result.non_exempt:
        share = "The part of this bias that is not explained is too small to tell from zero."
        return [flips, share]
    if result.non_exempt == 0:
        return [flips, f"All of this bias is explained by {critical}, so all of it is exempt."]
    if not result.critical:
        share = "No feature is critical, so none of this bias is exempt."
    elif result.exempt == 0:
        share = f"None of this bias is explained by {critical}, so none of it is exempt."
    else:
        part = _percent(result.non_exempt / result.total)
        share = f"Of this bias, {part} is not explained by {critical}, and so is not exempt."
    if result.masked_non_exempt == 0:
        where = "All of the unexplained bias is visible in the groups' overall outcomes."
    else:
        part = _percent(result.masked_non_exempt / result.non_exempt)
        where = (
            f"Of the unexplained bias, {part} is masked: it affects individuals, but comparing "
            "the groups' overall outcomes would not reveal it."
        )
    return [flips, share, where]


@describe.register
def _comparison(result: Comparison) -> Page:
    rows = [
        (label, number(value))
        for name, label in _MEASURES.items()
        if (value := getattr(result, name)) is not None
    ]
    reading = paragraph(
        f"Critical features: {', '.join(result.critical) or 'none'}. A measure is 0 when it finds",
        "no bias beyond them. All are exact, but only M*_NE has all six properties that the",
        "paper asks of such a measure.",
    )
    return Page(Table(("measure", "bits"), rows), reading, *notes(result))


@describe.register
def _non_exempt_bias(result: NonExemptBias) -> Page:
    return Page(
        f"Non-exempt bias: {number(result.value)} bits, in {span(result.lower, result.upper)}\n"
        f"Best split: U_a = {_set(result.split.u_a)}, U_b = {_set(result.split.u_b)}",
        *notes(result),
    )


def _set(names: tuple[str | int, ...]) -> str:
    return "{" + ", ".join(map(str, names)) + "}"


def _percent(share: float) -> str:
    """Never round a part up to everything, or down to nothing."""
    if share < 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"
