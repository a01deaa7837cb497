"""What would change a finding: one sentence for each objection, and the bounds as a table."""

from causalexempt.estimates.bits import Bits, Bounds
from causalexempt.estimates.contrast import Contrast
from causalexempt.estimates.gaps import TOGETHER
from causalexempt.estimates.table import Estimates
from causalexempt.estimates.verdict import Evidence
from causalexempt.report.document import Block, Part, Section, Table
from causalexempt.report.phrases import listed, only_if, percent

_MEASURES = {
    "flip_rate": "flip rate",
    "total": "total bias, bits",
    "non_exempt": "non-exempt bias, bits",
}
_DATA = {
    "table": "this table",
    "trained": "these decisions",
    "posterior": "the fitted distribution",
}


def objections(
    evidence: Evidence, bounds: Bounds | None, bits: Bits | None, strengths: Estimates | None = None
) -> list[Section]:
    """``bits`` are those of the model that was audited, if there is one."""
    contrast = evidence.contrast
    plain = [_omitted_qualification(evidence, strengths)] if strengths else []
    blocks: list[Block] = []
    if bounds and bounds.refusal:
        blocks.append(f"No bounds are given. {bounds.refusal}")
    elif bounds:
        blocks += _other_models(contrast, bounds, bits)
    elif bits and contrast.confounders:
        blocks.append(
            f"There are no bounds over all of them, as {listed(contrast.protected)} has causes."
        )
    elif bits and bits.in_deciles:
        blocks.append("audit_data gives bounds over all of them, for deciles.")
    if bits:
        call = "result.sensitivity" if contrast.source == "trained" else "ce.sensitivity"
        blocks.append(
            "Twins who keep less of their rank could change how many people are affected, and a "
            f"hidden cause of two columns could change the gap. {call} measures both."
        )
    part = Part.APPENDIX if contrast.source in ("table", "trained") else Part.STANDS
    return [
        Section("What would change this finding", plain, part=Part.STANDS),
        Section("Other causal models", blocks, part=part),
    ]


def _omitted_qualification(evidence: Evidence, strengths: Estimates) -> str:
    gap = evidence.leading
    if gap is None or not evidence.contrast.critical:
        return ""
    if gap.robustness < 0.005:
        return "An omitted qualification: even a weak one could explain the gap."
    sentence = (
        "An omitted qualification: the gap could vanish if one explained "
        f"{gap.robustness:.0%} of what is left of both the outcome and the group"
    )
    rows = [(key[-1], row["strength"]) for key, row in strengths.records if key[:-1] == gap.levels]
    # The last row has all the features together, or else the only one.
    for name, strength in rows[-1:]:
        subject = "the critical features together have" if name == TOGETHER else f"{name} has"
        sentence += f"; on that scale {subject} {percent(strength)}"
    return f"{sentence}."


def _other_models(contrast: Contrast, bounds: Bounds, bits: Bits | None) -> list[Block]:
    flips = bounds.ranges["flip_rate"]
    outcome = "decile" if contrast.scale.in_deciles else "outcome"
    sentence = (
        "This is no finding, but a limit on what data can tell. Over every causal model that "
        f"gives {_DATA[contrast.source]}, and in which nothing causes both "
        f"{listed(contrast.protected)} and the rest, the share of people who would have another "
        f"{outcome} in some other group can be anything from {percent(flips.lower)} to "
        f"{percent(flips.upper)}"
    )
    legend = (
        "Some model reaches each end with a *. For two decisions, the least flip rate is the true "
        "one if a change of group never helps some people and harms others."
    )
    if bits:
        sentence += f"; this one says {percent(bits['flip_rate'])}"
        if contrast.source == "trained" and bits["flip_rate"] < flips.lower:
            legend += " This audit is below the least, which takes even chance differences as real."
    rows = [
        [
            _MEASURES[name],
            f"{ends.lower:.4f}" + only_if(ends.lower_sharp, "*"),
            f"{bits[name]:.4f}" if bits else "",
            f"{ends.upper:.4f}" + only_if(ends.upper_sharp, "*"),
            f"[{ends.lower_95:.4f}, {ends.upper_95:.4f}]",
        ]
        for name, ends in bounds.ranges.items()
    ]
    table = Table(["", "least", "this model", "most", "with sampling error"], rows)
    return [f"{sentence}.", table.without_empty_columns(), legend]
