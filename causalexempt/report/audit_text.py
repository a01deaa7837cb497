"""An audit of a structural causal model, as a small table and a few plain sentences."""

from collections.abc import Callable
from functools import partial

from causalexempt.report import (
    bars,
    charts,
    estimate_text,
    fit_text,
    model_verdict,
    objections,
)
from causalexempt.report.check_text import headline
from causalexempt.report.document import Block, Chart, Document, Section, Table, document, fields_of
from causalexempt.report.estimate_text import as_set
from causalexempt.report.gap_text import Wording, measured
from causalexempt.report.graph_plot import GraphLayout
from causalexempt.report.phrases import (
    BITS,
    CHOICE,
    distrust,
    listed,
    number,
    other_notes,
    paragraph,
    percent,
    span,
)
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.posterior import OverDraws

_GRID = {
    "not explained (non-exempt)": ("visible_non_exempt", "masked_non_exempt", "non_exempt"),
    "explained (exempt)": ("visible_exempt", "masked_exempt", "exempt"),
    "all bias": ("visible", "masked", "total"),
}
_PARTS = {
    "non-exempt, visible": "visible_non_exempt",
    "non-exempt, masked": "masked_non_exempt",
    "exempt, visible": "visible_exempt",
    "exempt, masked": "masked_exempt",
}


@document.register
def _audit(result: Audit) -> Document:
    words, details, sections = model_verdict.wording(result), result.details, []
    if words:
        chart = charts.of_gaps(words, details.gaps)
        sections.append(Section("The gaps", _gaps(result, words), [chart]))
    problems = result.fit_problems if isinstance(result, OverDraws) else ()
    rest = model_verdict.meaning(result), model_verdict.assumption(result), problems
    limit = (
        "The result holds if the causal model does. A missing cause, or a wrong mechanism, can "
        "hide bias or invent it."
    )
    if isinstance(result, OverDraws):
        limit += " The data can refute a fitted model but never prove it."
    groups, exempting = listed(result.protected), listed(result.critical) or "nothing"
    return Document(
        title=f"Bias of {result.output} with respect to {groups}, exempting {exempting}",
        finding=[result.verdict, *filter(None, map(" ".join, rest))],
        sections=[
            *sections,
            Section(objections.HEADING, objections.of_model(result)),
            Section(
                "The bias in bits",
                _bits(result),
                [split(result), *estimate_text.densities(result)],
            ),
            Section("The causal model", _fit(result), _graph(result)),
        ],
        notes=other_notes(result),
        limits=[limit, CHOICE],
        critical=result.critical,
        settings=fields_of(
            result,
            *("protected", "output", "critical", "threshold", "ignored_latents", "coupling"),
            *("confounders", "reference", "people", "method", "tol", "seed"),
        )
        | measured(details.scale),
    )


def split(result: Audit) -> Chart:
    proven = result.method == "exact" and not isinstance(result, PosteriorAudit)
    caption = (
        f"The total bias in four parts, with {'proven bounds' if proven else '95% intervals'}. "
        "Visible bias shows in the groups' rates. Masked bias is the rest, which lies in who is "
        "affected."
    )
    return Chart("split", caption, 2.2, partial(bars.split, result=result, parts=_PARTS))


def _graph(result: Audit) -> list[Chart]:
    if (edges := result.details.graph) is None:
        return []
    layout = GraphLayout(edges, result.protected, result.critical, result.output)
    return [
        layout.chart("The causal model that was assumed. An arrow runs from a cause to its effect.")
    ]


def _gaps(result: Audit, words: Wording) -> list[Block]:
    rows = result.details.gaps
    counted, unexplained = rows[0].count is not None, [row.unexplained for row in rows]
    columns = {
        ", ".join(result.protected): [row.name for row in rows],
        words.heading("unexplained", unexplained): [*map(words.with_span, unexplained)],
        "size": [f"{row.size:,.0f}" if counted else percent(row.size) for row in rows],
        "fitted" if isinstance(result, PosteriorAudit) else "actual": [
            words.level(row.observed.value) for row in rows
        ],
        "expected": [words.level(row.expected) for row in rows],
        "raw gap": [words.number(row.gap.value, "+") for row in rows],
        "spurious": (
            [words.number(row.spurious.value, "+") for row in rows] if result.confounders else []
        ),
        words.total_heading: ([words.summed(row.people, "+") for row in rows] if counted else []),
        "raised": [f"{row.raised.value:.1%}" for row in rows],
        "lowered": [f"{row.lowered.value:.1%}" for row in rows],
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    kept = f", with their {listed(result.critical)} kept" if result.critical else ""
    legend = (
        f"Gaps are in {words.units}: the group less the reference, {words.who(words.reference)}. "
        f"Expected is what their twins get: the same people in the reference group{kept}, and any "
        "other features as they would then be. Raised and lowered are the shares who get more and "
        "less than their twin."
    )
    if "fitted" in columns:
        legend += " Fitted is what the group gets in the fitted model."
    cells = list(zip(*columns.values(), strict=True))
    return [Table(list(columns), cells, ".gaps", [-row.size for row in rows]), legend]


def grid(result: Audit, corner: str, shown: Callable[[float], str]) -> Table:
    rows = [(label, *(shown(getattr(result, n)) for n in names)) for label, names in _GRID.items()]
    return Table((corner, "visible", "masked", "total"), rows)


def _bits(result: Audit) -> list[Block]:
    exact, fitted = result.method == "exact", isinstance(result, PosteriorAudit)
    shown: Callable[[float], str] = number if exact and not fitted else "{:.4f}".format
    corner = "posterior mean, bits" if fitted else "bits"
    blocks: list[Block] = [BITS, grid(result, corner, shown), paragraph(*reading(result))]
    if not (result.converged or distrust(result)):
        blocks.insert(0, "The bits did not converge: see the limits below.")
    if result.splits is not None:
        every = [(as_set(row.u_a), as_set(row.u_b), shown(row.value)) for row in result.splits]
        blocks.append(Table(("U_a", "U_b", "bits"), every))
    low, high = result.interval("non_exempt")
    if isinstance(result, PosteriorAudit):
        how = "exactly" if exact else f"by sampling, with seed {result.seed}"
        names = {"non_exempt": "non-exempt", "exempt": "exempt", "total": "total"}
        method = (
            f"Method: {result.draws['total'].size} draws of the parameters, each audited {how}."
        )
        return [
            *blocks,
            estimate_text.spread(result, "bits", names),
            paragraph(method, estimate_text.errors(result)),
        ]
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


def _fit(result: Audit) -> list[Block]:
    if not isinstance(result, PosteriorAudit) or result.details.fit is None:
        return []
    blocks: list[Block] = [
        fit_text.heading(result.details.fit),
        *([headline(result.details.check)] if result.details.check else []),
    ]
    return blocks


def reading(result: Audit) -> list[str]:
    groups, critical = listed(result.protected), listed(result.critical)
    outcome = "decile of the outcome" if result.details.in_deciles else "outcome"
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
