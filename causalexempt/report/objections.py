"""What would change a finding: one sentence for each objection, and the bounds as a table."""

from causalexempt.report import verdict
from causalexempt.report.document import Block, Table
from causalexempt.report.phrases import listed, percent
from causalexempt.results.audit import Audit, PosteriorAudit
from causalexempt.results.bounds import Bounds
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.gaps import TOGETHER
from causalexempt.results.model_audit import ModelAudit

HEADING = "What would change this finding"
_LOOSENING = (
    "Twins who keep less of their rank could change how many people are affected, and a hidden "
    "cause of two columns could change the gap. {} measures both."
)
_NAMES = {
    "flip_rate": "flip rate",
    "total": "total bias, bits",
    "non_exempt": "non-exempt bias, bits",
}


def of_table(result: DataAudit) -> list[Block]:
    blocks: list[Block] = [_qualification(result)]
    if result.details.bounds is not None:
        deciles = bool(result.details.scale and result.details.scale.median is not None)
        blocks += _bounds(
            result.details.bounds, "this table", listed(result.protected), deciles, None
        )
    return list(filter(None, blocks))


def of_trained(result: ModelAudit) -> list[Block]:
    blocks: list[Block] = [_qualification(result)]
    if result.details.bounds is not None:
        groups = listed(result.protected)
        blocks += _bounds(result.details.bounds, "these decisions", groups, False, result)
        least = result.details.bounds.ranges.get("flip_rate")
        if least and result.flip_rate < least.lower:
            blocks.append(
                "This audit is below the least, which takes even chance differences as real."
            )
    if not result.tables.imputed:
        blocks.append(_LOOSENING.format("result.sensitivity"))
    return list(filter(None, blocks))


def _qualification(result: verdict.RowAudit) -> str:
    if (first := verdict.leading(result)) is None or not result.critical:
        return ""
    if first.robustness < 0.005:
        return "An omitted qualification: even a weak one could explain the gap."
    sentence = (
        "An omitted qualification: the gap could vanish if one explained "
        f"{first.robustness:.0%} of what is left of both the outcome and the group"
    )
    own = {
        key[-1]: row["strength"]
        for key, row in result.tables.strengths.records
        if key[:-1] == first.levels
    }
    if not own:
        return f"{sentence}."
    if TOGETHER in own:
        return (
            f"{sentence}; on that scale the critical features together have "
            f"{percent(own[TOGETHER])}."
        )
    [(name, strength)] = own.items()
    return f"{sentence}; on that scale {name} has {percent(strength)}."


def of_model(result: Audit) -> list[Block]:
    groups, blocks = listed(result.protected), list[Block]()
    if isinstance(result, PosteriorAudit) and result.details.bounds is not None:
        blocks += _bounds(result.details.bounds, "the fitted distribution", groups, False, result)
    elif result.details.in_deciles and not result.confounders:
        blocks.append(
            "Another causal model: audit_data gives bounds over all of them, for deciles."
        )
    elif result.confounders:
        blocks.append(
            f"Another causal model: there are no bounds over all of them, as {groups} has causes."
        )
    return [*blocks, _LOOSENING.format("ce.sensitivity")]


def _bounds(
    bounds: Bounds, data: str, groups: str, deciles: bool, model: Audit | None
) -> list[Block]:
    if bounds.refusal:
        return [f"Another causal model: no bounds are given. {bounds.refusal}"]
    flips, outcome = bounds.ranges["flip_rate"], "decile" if deciles else "outcome"
    sentence = (
        f"Another causal model: in any that gives {data}, and in which nothing causes both "
        f"{groups} and the rest, from {percent(flips.lower)} to {percent(flips.upper)} of people "
        f"would have another {outcome} in some other group"
    )
    sentence += f"; this one says {percent(model.flip_rate)}." if model else "."
    rows = [
        [
            _NAMES[name],
            f"{own.lower:.4f}" + ("*" if own.lower_sharp else ""),
            *([f"{getattr(model, name):.4f}"] if model else []),
            f"{own.upper:.4f}" + ("*" if own.upper_sharp else ""),
            f"[{own.lower_95:.4f}, {own.upper_95:.4f}]",
        ]
        for name, own in bounds.ranges.items()
    ]
    header = ["", "least", *(["this model"] if model else []), "most", "with sampling error"]
    legend = (
        "Some model reaches each end with a *. For two decisions, the least flip rate is the true "
        "one if a change of group never helps some people and harms others."
    )
    return [sentence, Table(header, rows), legend]
