"""Who was counted, and each group's rates and errors, in an audit of real people."""

import math
from collections.abc import Sequence

from causalexempt.estimates.contrast import Contrast, described, group_name, level_name
from causalexempt.estimates.groups import Census, Group
from causalexempt.estimates.intervals import Quantity
from causalexempt.report.document import Block, Chart, Part, Section, Table
from causalexempt.report.phrases import listed, only_if, paragraph, span
from causalexempt.report.verdict import too_few

_MOST_LISTED = 6
_ERRORS = {
    "true positive rate": "true_positive_rate",
    "false positive rate": "false_positive_rate",
    "right if positive": "positive_predictive_value",
    "right if negative": "negative_predictive_value",
}


def counted(contrast: Contrast, census: Census) -> Section:
    people = f"{census.people:,} people were counted"
    if len(census.groups) <= _MOST_LISTED:
        about = only_if(contrast.imputed, "about ")
        people += ": " + "; ".join(
            f"{about}{group.size:,.0f} with {described(group.columns, group.levels)}"
            for group in census.groups
        )
    left_out = f"{census.dropped:,} were" if census.dropped else "Nobody was"
    sentences = [f"{people}.", f"{left_out} left out for a missing value."]
    if census.weights:
        sentences.append(f"Rates and means are weighted by {census.weights}, and sizes are not.")
    if census.clusters:
        sentences.append(f"They are in {census.clusters:,} clusters of {census.cluster}.")
    sentences.append(too_few(sum(census.withheld.values())))
    return Section("Who was counted", [paragraph(*sentences)], part=Part.TESTED)


def rates(contrast: Contrast, census: Census, charts: Sequence[Chart] = ()) -> Section:
    blocks: list[Block] = []
    first = census.groups[0]
    if first.selection or first.shares:
        for groups in filter(None, (census.groups, census.margins)):
            blocks += _group_table(contrast, census, groups)
    if first.selection:
        legend = (
            "The impact ratio is a group's rate over the highest rate of any known group. A ratio "
            "below four fifths is commonly taken as a sign of adverse impact, whether or not that "
            "is exempt (29 CFR 1607.4(D)); this report draws no legal conclusion."
        )
        if first.selection.shortfall is not None:
            legend += (
                " The shortfall is the fewest more of the group that any rule on the critical "
                "features alone would select, in selecting as many people. It can be 0 despite a "
                "gap."
            )
        blocks.append(legend)
        unknown = {key[0]: row["unknown"] for key, row in census.impact_ratios.records}
        if counts := [f"{count:,} in {name}" for name, count in unknown.items() if count]:
            blocks.append(f"Unknown: {listed(counts)}.")
    return Section("Rates and impact ratios", blocks, charts)


def _group_table(contrast: Contrast, census: Census, groups: Sequence[Group]) -> list[Block]:
    """If the table is cut short, groups below four fifths are the last to go."""
    small = {key for key, row in census.impact_ratios.records if row["under_2_percent"]}
    decisions = [*map(level_name, census.decisions[:_MOST_LISTED])]
    if groups[0].selection:
        decisions = [contrast.scale.selected]
    rows = []
    for group in groups:
        flags = {
            "below 4/5": group.below_four_fifths,
            "under 2%": (" x ".join(group.columns), group.name) in small,
            "tiny": group.tiny,
        }
        raised = ", ".join(filter(flags.get, flags))
        name = only_if(groups is census.margins, f"{group.columns[0]}: ") + group.name
        rows.append([name, f"{group.applicants:,.0f}", *_cells(group), raised])
    header = [", ".join(contrast.protected), "people", *decisions]
    whole = ".groups"
    if groups is census.margins:
        header[0] = "Each attribute alone"
        whole = ".marginal_groups"
    header += ["impact ratio [95%]", "shortfall", ""]
    ranks = [not group.below_four_fifths for group in groups]
    blocks: list[Block] = [Table(header, rows, whole, ranks).without_empty_columns()]
    if len(census.decisions) > _MOST_LISTED and not groups[0].selection:
        blocks.append(
            f"... {_MOST_LISTED} of {len(census.decisions):,} decisions; --json or .groups has "
            "them all"
        )
    return blocks


def _cells(group: Group) -> list[str]:
    """Its rates, its impact ratio and its shortfall."""
    selection = group.selection
    if selection is None:
        return [*(f"{share:.1%}" for share in group.shares[:_MOST_LISTED]), "", ""]
    cells = [f"{selection.rate.value:.1%}".replace("nan%", "n/a"), "", ""]
    if selection.ratio:
        cells[1] = _with_span(selection.ratio, ".2f")
    if selection.shortfall is not None:
        cells[2] = f"{int(selection.shortfall):,}"
    return cells


def _with_span(estimate: Quantity, spec: str) -> str:
    if math.isnan(estimate.value):
        return "n/a"
    return f"{estimate.value:{spec}} {span(estimate, spec)}"


def errors(contrast: Contrast, census: Census) -> Section:
    rows = [
        [group_name(levels), *(_with_span(row[name], ".0%") for name in _ERRORS.values())]
        for levels, row in census.error_rates.records
    ]
    table = Table([", ".join(contrast.protected), *_ERRORS], rows, ".error_rates")
    return Section(f"Errors against {census.label}", [table] if rows else [])


def limits(contrast: Contrast) -> list[str]:
    if not contrast.imputed:
        return []
    return [
        "Groups are known only by their probabilities. The gaps hold if those are calibrated "
        "among people with equal critical features, and say nothing of the outcome beyond the "
        "group and those features. If where people live matters in itself, that fails."
    ]


def sampling(census: Census, comparisons: int, seed: int) -> str:
    drawn = "clusters" if census.cluster else "people"
    sentence = f"Intervals treat the {drawn} as a random sample. The seed is {seed}."
    if comparisons > 1:
        holm = "The gaps' p-values are adjusted by Holm's method, and their intervals are not."
        return f"{holm} {sentence}"
    return sentence
