"""The audit of a table, as text."""

from collections.abc import Sequence

from causalexempt.report.layout import Page, Table, describe, listed, notes, number, paragraph, span
from causalexempt.results.data_audit import LEVEL, DataAudit
from causalexempt.results.groups import Group, level_name

_ZERO = 5e-7
_MOST_GROUPS = 20
_MOST_DECISIONS = 6
_TRIALS = {
    "coarser": "half as many strata",
    "finer": "up to twice as many",
    "placebo": "a critical feature of pure noise added",
}
UNSEEN = (
    "A table cannot reveal masked bias, which treats individuals differently while the groups' "
    "rates stay level; that takes a causal model. Two models can give the very same table when "
    "only one of them is biased (Theorem 3 of Dutta et al.)."
)

Rows = tuple[list[str], list[list[str]]]


@describe.register
def _describe(result: DataAudit) -> Page:
    return Page(
        paragraph(title(result), f"({result.people:,} people)"),
        paragraph(verdict(result), *reading(result)),
        Table(*measure_rows(result)),
        *group_table(result, result._groups, _MOST_GROUPS),
        *(group_table(result, result._margins, _MOST_GROUPS) if result._margins else []),
        paragraph(UNSEEN),
        paragraph("Method:", *method(result)),
        *notes(result),
    )


def title(result: DataAudit) -> str:
    exempting = listed(result.critical) or "nothing"
    return f"Audit of {result.output} by {listed(result.protected)}, exempting {exempting}"


def verdict(result: DataAudit) -> str:
    return " ".join([_finding(result), *result._caveats])


def _finding(result: DataAudit) -> str:
    if result.p_value <= LEVEL:
        rule = f"No rule on {listed(result.critical)} alone could give these groups these rates"
        share = result.non_exempt_share
        return (
            f"Non-exempt bias found ({_p(result.p_value)}). "
            f"{rule if result.critical else 'The rates differ and no feature is critical'}: "
            f"{f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the disparity between the "
            "groups is non-exempt."
        )
    power = "Even a large bias could have gone unseen in this sample."
    if result.detectable is not None:
        power = (
            f"The smallest that this sample would show, four times in five, is about "
            f"{result.detectable:.2g} bits: {result.detectable_people:,} decisions beyond what "
            "the critical features allow. Less than that is not ruled out."
        ) + " Nor is more, against one of the smaller groups." * (len(result._groups) > 2)
    return f"No non-exempt bias detected ({_p(result.p_value)}). {power}"


def reading(result: DataAudit) -> list[str]:
    """What the verdict means in people, and how Uni and CMI agree or differ."""
    critical, differs = listed(result.critical), result.conditional_p_value <= LEVEL
    cmi = f"CMI, {_p(result.conditional_p_value)}"
    if result.p_value <= LEVEL:
        if not differs and result.critical:
            return [
                *_shortfall(result),
                f"The broader test among people with equal {critical} is not significant ({cmi}). "
                "That is no contradiction: it spreads its power over more kinds of difference.",
            ]
        return _shortfall(result)
    if result.visible < _ZERO:
        sentences = ["Every group gets each decision at the same rate."]
    elif result._visible_p_value > LEVEL:
        sentences = ["The groups' rates differ by no more than chance could explain."]
    elif not result.critical:
        sentences = [
            f"A less cautious test finds that rates differ ({_p(result._visible_p_value)})."
        ]
    else:
        sentences = [
            f"The groups' rates differ, but as far as this sample shows, some rule on {critical} "
            "alone could give the same rates. That does not show that these decisions follow one."
        ]
    if differs and result.critical:
        sentences.append(
            f"Among people with equal {critical}, the groups' rates do differ ({cmi}), so the "
            "decisions use something else that is related to the group. That may offset a bias in "
            "the critical features, or be a bias that is no larger than theirs. Only a causal "
            "model can tell which."
        )
    return sentences


def _shortfall(result: DataAudit) -> list[str]:
    short = [(g.selection, g.name) for g in result._groups if g.selection]
    own, name = max(short, key=lambda pair: pair[0].shortfall, default=(None, ""))
    if own is None or own.shortfall < 1:
        return []
    error = "" if own.shortfall_error is None else f" (standard error {own.shortfall_error:,.0f})"
    return [
        f"Taking {result.output} = {' or '.join(result.favourable)} as what people want, any rule "
        f"on {listed(result.critical) or 'nothing but chance'} that gives "
        "it to as many people would give it to at least "
        f"{int(own.shortfall):,} more of the group {name}{error}."
    ]


def method(result: DataAudit) -> list[str]:
    count = f"{result.strata_count:,} strat{'um' if result.strata_count == 1 else 'a'}"
    strata = (
        f"{count}, learned from the critical features by cross-fitting."
        if result.strata == "learned"
        else f"{count}, one for each value or band of the critical features."
    )
    trials = [f"{number(bits)} with {_TRIALS[name]}" for name, bits in result.sensitivity.items()]
    return [
        strata,
        f"Intervals are from the bootstrap, with seed {result.seed}, and treat the people as a "
        "random sample.",
        *[f"Uni is {listed(trials)}."] * bool(trials),
    ]


def measure_rows(result: DataAudit) -> Rows:
    labels = {
        "visible": "Visible disparity between groups (MI)",
        "visible_non_exempt": "  non-exempt (Uni)",
        "visible_exempt": "  exempt (Red)",
        "conditional": "Disparity at equal critical features (CMI)",
        "synergy": "  beyond the non-exempt part (synergy)",
        "conditional_extended": f"  at equal {listed(result.also_given)} too (CMI')",
        "equalized_odds": f"Disparity at equal {result.label} (equalized odds)",
    }
    return ["", "bits", "95% interval"], [
        [label, number(getattr(result, name)), span(*result.interval(name))]
        for name, label in labels.items()
        if getattr(result, name) is not None
    ]


def group_rows(result: DataAudit, groups: Sequence[Group]) -> Rows:
    marginal = groups[0].columns != result.protected
    header = ["Each attribute alone" if marginal else ", ".join(result.protected), "people"]
    if result.favourable:
        header += [" or ".join(result.favourable), "impact ratio [95%]", "shortfall"]
    else:
        header += map(level_name, result._decisions[:_MOST_DECISIONS])
    rows = [
        [f"{group.columns[0]}: " * marginal + group.name, f"{group.size:,}", *_cells(group)]
        for group in groups
    ]
    flags = [_flags(group) for group in groups]
    if any(flags):
        return [*header, ""], [[*row, flag] for row, flag in zip(rows, flags, strict=True)]
    return header, rows


def _cells(group: Group) -> list[str]:
    if (own := group.selection) is None:
        return [f"{count / group.size:.1%}" for count in group.counts[:_MOST_DECISIONS]]
    ratio = "{:.2f} [{:.2f}, {:.2f}]".format(*own.ratio) if own.ratio else ""
    return [f"{own.rate:.1%}", ratio, f"{int(own.shortfall):,}"]


def _flags(group: Group) -> str:
    raised = {"below 4/5": group.standing().get("below_four_fifths"), "tiny": group.tiny}
    return ", ".join(flag for flag, on in raised.items() if on)


def group_table(result: DataAudit, groups: Sequence[Group], most: int) -> list[str]:
    """The table, and a line if it is only a part. Groups below four fifths are the last to go."""
    kept = set(sorted(groups, key=lambda g: not g.standing().get("below_four_fifths"))[:most])
    blocks: list[str] = [Table(*group_rows(result, [group for group in groups if group in kept]))]
    decisions = len(result._decisions)
    if len(groups) > most or (decisions > _MOST_DECISIONS and not result.favourable):
        blocks.append(
            f"... part of {len(groups):,} groups and {decisions:,} decisions; "
            "--json or .groups has them all"
        )
    return blocks


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"
