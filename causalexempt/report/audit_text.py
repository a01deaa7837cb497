"""An audit of a structural causal model, as a small table and a few plain sentences."""

from collections.abc import Callable, Mapping

from causalexempt.report import fit_text, model_verdict, objections, proxy_text
from causalexempt.report.check_text import headline
from causalexempt.report.gap_text import Wording, cut_rows
from causalexempt.report.layout import (
    Page,
    Section,
    Table,
    describe,
    listed,
    notes,
    number,
    paragraph,
    span,
)
from causalexempt.report.model_verdict import percent
from causalexempt.results.audit import Audit, Comparison, ModelAudit, PosteriorAudit
from causalexempt.results.estimate import NonExemptBias, PosteriorEstimate
from causalexempt.results.posterior import OverDraws

_MOST_ROWS = 20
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
    blocks = [
        *finding(result),
        *(block for own in sections(result, _MOST_ROWS) for block in own.blocks),
    ]
    said = len(result.fit_problems) if isinstance(result, OverDraws) else 0
    return Page(
        f"{title(result)}\nCritical features: {', '.join(result.critical) or 'none'}",
        *(block if isinstance(block, Table) else paragraph(block) for block in blocks),
        *notes(result)[said:],
    )


def title(result: Audit) -> str:
    return f"Bias of {result.output} with respect to {listed(result.protected)}"


def finding(result: Audit) -> list[str]:
    """The paragraphs that open it."""
    problems = result.fit_problems if isinstance(result, OverDraws) else ()
    rest = model_verdict.meaning(result), model_verdict.assumption(result), problems
    return [result.verdict, *filter(None, map(" ".join, rest))]


def sections(result: Audit, most: int) -> list[Section]:
    """``most`` is how many rows a table may show."""
    words = model_verdict.wording(result)
    found = [
        Section(
            "What carries the gap",
            proxy_text.blocks(words, result._proxies, most) if words else [],
            ("proxies",),
        ),
        Section("The gaps", _gaps(result, words, most) if words else [], ("gaps",)),
        Section(objections.HEADING, objections.of_model(result)),
        Section("The bias in bits", _bits(result), ("split", "posterior")),
    ]
    return [
        *(own for own in found if own.blocks),
        Section("The causal model", _fit(result, words, most), ("graph",)),
    ]


def _gaps(result: Audit, words: Wording, most: int) -> list[str]:
    shown = sorted(result._gaps, key=lambda row: -row.size)[:most]
    rows, counted = [row for row in result._gaps if row in shown], shown[0].count is not None
    decimals = 0 if words.scale.counted else max(words.decimals - 2, 0)
    columns = {
        ", ".join(result.protected): [row.name for row in rows],
        "size": [f"{row.size:,.0f}" if counted else percent(row.size) for row in rows],
        "fitted" if isinstance(result, PosteriorAudit) else "actual": [
            words.level(row.observed.value) for row in rows
        ],
        "expected": [words.level(row.expected) for row in rows],
        "raw gap": [words.number(row.gap.value, "+") for row in rows],
        "spurious": [words.number(row.spurious.value, "+") for row in rows]
        * bool(result.confounders),
        "unexplained (95%)": [words.with_span(row.unexplained) for row in rows],
        "people" if words.scale.counted else "total": [
            f"{round(row.people, decimals) + 0.0:+,.{decimals}f}" for row in rows
        ]
        * counted,
        "raised": [f"{row.raised.value:.1%}" for row in rows],
        "lowered": [f"{row.lowered.value:.1%}" for row in rows],
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    kept = f", with their {listed(result.critical)} kept" * bool(result.critical)
    legend = (
        f"Gaps are in {words.units}: the group less the reference, {words.who(words.reference)}. "
        f"Expected is what their twins get: the same people in the reference group{kept}, and any "
        "other features as they would then be. Raised and lowered are the shares who get more and "
        "less than their twin."
    )
    table = Table(list(columns), list(zip(*columns.values(), strict=True)))
    return [table, *cut_rows(len(result._gaps), most, "gaps"), legend]


def _bits(result: Audit) -> list[str]:
    exact, fitted = result.method == "exact", isinstance(result, PosteriorAudit)
    shown: Callable[[float], str] = number if exact and not fitted else "{:.4f}".format
    rows = [(label, *(shown(getattr(result, n)) for n in names)) for label, names in _GRID.items()]
    corner = "posterior mean, bits" if fitted else "bits"
    blocks = [Table((corner, "visible", "masked", "total"), rows), " ".join(_reading(result))]
    if result.splits is not None:
        every = [(_set(row.u_a), _set(row.u_b), shown(row.value)) for row in result.splits]
        blocks.append(Table(("U_a", "U_b", "bits"), every))
    low, high = result.interval("non_exempt")
    if isinstance(result, PosteriorAudit):
        how = "exactly" if exact else f"by sampling, with seed {result.seed}"
        names = {"non_exempt": "non-exempt", "exempt": "exempt", "total": "total"}
        method = (
            f"Method: {result.draws['total'].size} draws of the parameters, each audited {how}."
        )
        return [*blocks, _spread(result, "bits", names), f"{method} {_errors(result)}"]
    if exact:
        return [
            *blocks,
            f"Method: exact. The non-exempt bias is proven to lie in {span(low, high)}.",
        ]
    return [
        *blocks,
        f"Method: {result.method}, seed {result.seed}. The 95% interval of the non-exempt bias is "
        f"[{low:.4f}, {high:.4f}].",
    ]


def _fit(result: Audit, words: Wording | None, most: int) -> list[str]:
    if not isinstance(result, PosteriorAudit) or result._fit is None:
        return []
    blocks = [fit_text.heading(result._fit), *([headline(result._check)] if result._check else [])]
    if isinstance(result, ModelAudit) and words and result._real:
        fit = {row.levels: row for row in result._gaps}
        rows = [
            [
                f"{row.name}: {label}",
                words.with_span(getattr(fit[row.levels], part)),
                words.with_span(getattr(row, part)),
            ]
            for row in result._real[:most]
            for label, part in (("raw gap", "gap"), ("unexplained", "unexplained"))
        ]
        blocks += [
            Table(["", "simulated people", "real rows"], rows),
            "The real rows' unexplained gap is that of audit_data on the model's own outputs, "
            "among people with equal confounders and critical features. If the mechanisms fit, the "
            f"two agree. The columns were fitted in the order {', '.join(result.order)}.",
        ]
    return blocks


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


def _reading(result: Audit) -> list[str]:
    groups, critical = listed(result.protected), listed(result.critical)
    outcome = "decile of the outcome" if result._in_deciles else "outcome"
    if result.flip_rate == 0:
        who = "Nobody" if result.method == "exact" else "Nobody in the simulation"
        return [
            f"{who} would get a different {outcome} with a different {groups}. There is no bias in "
            "bits to explain."
        ]
    flips = (
        f"For {percent(result.flip_rate)} of people, the {outcome} would differ with some other "
        f"{groups}, and all that follows from it."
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
        part = percent(result.non_exempt / result.total)
        share = f"Of this bias, {part} is not explained by {critical}, and so is not exempt."
    if result.masked_non_exempt == 0:
        where = "All of the non-exempt bias is visible in the groups' overall outcomes."
    else:
        part = percent(result.masked_non_exempt / result.non_exempt)
        where = (
            f"Of the non-exempt bits, {part} are masked: they lie in who is affected, beyond what "
            "the groups' rates reveal."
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
