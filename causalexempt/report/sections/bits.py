"""A model's bias in bits, as a small table and a few plain sentences."""

from collections.abc import Mapping

from causalexempt.estimates.bits import Bits, Spread
from causalexempt.estimates.contrast import Contrast
from causalexempt.estimates.intervals import Quantity
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.charts.points import densities, split
from causalexempt.report.document import Block, Section, Table
from causalexempt.report.phrases import (
    BITS,
    as_set,
    listed,
    number,
    only_if,
    paragraph,
    percent,
    span,
)

_GRID = {
    "not explained (non-exempt)": ("visible_non_exempt", "masked_non_exempt", "non_exempt"),
    "explained (exempt)": ("visible_exempt", "masked_exempt", "exempt"),
    "all bias": ("visible", "masked", "total"),
}


def bits_section(contrast: Contrast, bits: Bits, seed: int, is_poor_fit: bool = False) -> Section:
    is_fitted = contrast.source == "posterior"
    is_proven = bits.method == "exact" and not is_fitted
    is_rough = not (bits.converged or is_poor_fit)
    spec = ".6f" if is_proven else ".4f"
    rows = [(label, *(f"{bits[name]:{spec}}" for name in names)) for label, names in _GRID.items()]
    blocks: list[Block] = [
        only_if(is_rough, "The bits did not converge: see the limits below."),
        BITS,
        Table(
            (only_if(is_fitted, "posterior mean, ") + "bits", "visible", "masked", "total"), rows
        ),
        paragraph(*_reading(contrast, bits, is_rough)),
    ]
    if bits.over_functions:
        u_a, u_b = ("; ".join(map(str, part)) or "nothing" for part in bits.split)
        blocks += [
            "The non-exempt bias is the least that was found over pairs of independent functions "
            "of the latents (equation 12 of Dutta et al.). This is the pair.",
            f"With the group: {u_a}",
            f"With the outcome: {u_b}",
        ]
    if bits.splits is not None:
        every = [(as_set(row.u_a), as_set(row.u_b), f"{row.value:{spec}}") for row in bits.splits]
        blocks.append(Table(("U_a", "U_b", "bits"), every))
    caption = (
        f"The total bias in four parts, with {'proven bounds' if is_proven else '95% intervals'}. "
        "Visible bias shows in the groups' rates. Masked bias is the rest, which lies in who is "
        "affected."
    )
    charts = [split(bits.estimates, caption)]
    interval = span(bits.estimates["non_exempt"], spec)
    if is_proven:
        blocks.append(f"Method: exact. The non-exempt bias is proven to lie in {interval}.")
    elif bits.spread and is_fitted:
        how = "exactly" if bits.method == "exact" else f"by sampling, with seed {seed}"
        count = bits.spread.draws["total"].size
        shown = {name: bits.estimates[name] for name in ("non_exempt", "exempt", "total")}
        method = f"Method: {count} draws of the parameters, each audited {how}."
        blocks += posterior_blocks(shown, bits.spread, "bits", method)
        charts.append(densities(bits.spread.draws, "bits"))
    else:
        how = f"sampled, seed {seed}"
        if bits.spread:
            how = f"{bits.spread.draws['total'].size} resamples of the people"
        blocks.append(f"Method: {how}. The 95% interval of the non-exempt bias is {interval}.")
    return Section("The bias in bits", blocks, charts)


def listing(estimates: Mapping[str, Quantity], *header: str) -> Table:
    """Each number by its name, with its interval."""
    rows = [(name, number(part.value), span(part)) for name, part in estimates.items()]
    return Table(header, rows)


def posterior_blocks(
    estimates: Mapping[str, Quantity], spread: Spread, unit: str, method: str
) -> list[Block]:
    """Each number's credible interval, beside its simulation error."""
    rows = [
        (
            name.replace("_", "-"),
            f"{estimate.value:.4f}",
            span(estimate, ".4f"),
            f"{spread.simulation_error[name]:.4f}",
        )
        for name, estimate in estimates.items()
    ]
    errors = (
        "The credible interval is what the data leave in doubt, if the model is right. The "
        "simulation error is part of each interval."
    )
    table = Table((unit, "mean", "95% credible interval", "simulation error"), rows)
    return [table, paragraph(method, errors)]


def _reading(contrast: Contrast, bits: Bits, is_rough: bool) -> list[str]:
    groups = listed(contrast.protected)
    critical = listed(contrast.critical)
    outcome = only_if(bits.in_deciles, "decile of the ") + "outcome"
    if bits["flip_rate"] == 0:
        who = "Nobody" if bits.method == "exact" else "Nobody in the simulation"
        return [
            f"{who} would get a different {outcome} with a different {groups}. There is no bias in "
            "bits to explain."
        ]
    flips = (
        f"For {percent(bits['flip_rate'])} of people, the {outcome} would differ with some other "
        f"{groups}, and all that follows from it."
    )
    if bits["total"] == 0:
        return [flips, "That is all down to the latents named as honest chance, so no bias counts."]
    low, high = bits.estimates["non_exempt"].interval()
    if is_rough and high - low > 2 * bits.tol:
        return [
            flips,
            f"The audit has not converged: between {low:.4f} and {high:.4f} bits of this bias are "
            f"not explained by {critical or 'a critical feature'}.",
        ]
    if bits["non_exempt"] == 0:
        return [flips, f"All of this bias is explained by {critical}, so all of it is exempt."]
    if low <= (bits.spread.simulation_error["non_exempt"] if bits.spread else 0):
        return [
            flips,
            "The part of this bias that is not explained is too small to tell from zero.",
        ]
    if not critical:
        share = "No feature is critical, so none of this bias is exempt."
    elif bits["exempt"] == 0:
        share = f"None of this bias is explained by {critical}, so none of it is exempt."
    else:
        part = percent(bits["non_exempt"] / bits["total"])
        share = f"Of this bias, {part} is not explained by {critical}, and so is not exempt."
    where = "All of the non-exempt bias is visible in the groups' overall outcomes."
    if bits["masked_non_exempt"]:
        part = percent(bits["masked_non_exempt"] / bits["non_exempt"])
        where = (
            f"Of the non-exempt bits, {part} are masked: they lie in who is affected, beyond what "
            "the groups' rates reveal."
        )
    return [flips, share, where]


def disagreement(evidence: Evidence, bits: Bits, ignores_latents: bool) -> str:
    """Why a causal model's bits may seem to contradict its gaps."""
    if evidence.leading is None:
        if not (evidence.non_exempt and evidence.gaps) or any(gap.moved for gap in evidence.gaps):
            return ""
        return (
            "The gap counts only what bypasses the critical features and moves the mean. The bits "
            "also count an output that reveals more of the group than those features do, as when "
            "it takes out of them the part that is not due to the group."
        )
    if bits["total"] == 0 and not ignores_latents and not bits.in_deciles:
        return (
            "Yet there is no bias in bits: the gap just undoes what the group does through the "
            "critical features, so that nobody's outcome depends on their group."
        )
    if bits["non_exempt"]:
        return ""
    if not evidence.contrast.critical:
        return "Yet no bias shows in the bits."
    return (
        "Yet none of the bias in bits is non-exempt: the output reveals no more of the group than "
        "the critical features do. That is so if the gap corrects a biased critical feature, or if "
        "a rule on those features alone could do as much."
    )
