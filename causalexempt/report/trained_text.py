"""The audit of a trained model, as sections that the text and the page both show."""

import math
from dataclasses import replace

from causalexempt.report import audit_text, charts, group_text, objections, trained_verdict
from causalexempt.report.document import Block, Document, Section, Table, document, fields_of
from causalexempt.report.gap_text import Wording, gap_table, measured, proxy_table
from causalexempt.report.graph_plot import GraphLayout
from causalexempt.report.phrases import BITS, CHOICE, FINGERPRINT, listed, paragraph
from causalexempt.results.gaps import DIRECT, OTHERS
from causalexempt.results.model_audit import ModelAudit
from causalexempt.results.uncertainty import LEVEL, Quantity

_MOST_DRAWN = 12
_ASSUMPTION = (
    "The gap compares people who have the same critical features. It is the effect of the group if "
    "nothing hidden causes both another feature and either the group or a critical feature. Who is "
    "raised or lowered, and the bits, also assume that a twin keeps their ranks."
)
_SETTINGS = (
    *("protected", "output", "critical", "confounders", "features", "derived", "threshold"),
    *("positive", "favourable", "reference", "label", "weights", "cluster", "by", "people"),
    *("dropped", "twins", "tol", "seed"),
)


@document.register
def _trained(result: ModelAudit) -> Document:
    words = trained_verdict.wording(result)
    tables = result.tables
    exempting = listed(result.critical) or "nothing"
    groups = listed(result.protected)
    limits = [_ASSUMPTION, *group_text.limits(result), CHOICE]
    settings = {
        name: tables.settings[name] for name in ("counts", "group_probabilities", "missing")
    }
    return Document(
        title=f"Audit of {result.details.model} by {groups}, exempting {exempting}",
        finding=[*filter(None, [result.verdict, paragraph(*trained_verdict.meaning(result))])],
        sections=[
            *_proxies(result, words),
            Section("The gaps", _gaps(result, words), [charts.of_gaps(words, tables.gaps)]),
            Section("Slices", group_text.slices(result, words)),
            Section("Rates and impact ratios", group_text.rates(result)),
            Section(f"Errors against {result.label}", group_text.errors(result)),
            Section(objections.HEADING, objections.of_trained(result)),
            Section("Who was counted", group_text.counted(result)),
            *_bits(result),
            _method(result),
        ],
        notes=result.notes,
        limits=limits,
        critical=result.critical,
        settings={"model": result.details.model}
        | fields_of(result, *_SETTINGS)
        | settings
        | measured(tables.scale)
        | {FINGERPRINT: result.fingerprint},
    )


def _proxies(result: ModelAudit, words: Wording) -> list[Section]:
    used = [proxy for proxy in result.tables.proxies if any(proxy.accounts_for.interval(1 - LEVEL))]
    if not used:
        return []
    sentences = [f"Each feature's Shapley share of the unexplained gap, in {words.units}."]
    names = {proxy.feature for proxy in used}
    if DIRECT in names:
        sentences.append(f"{DIRECT} is the model's use of the group itself.")
    if OTHERS in names:
        sentences.append(f"{OTHERS} are the features least likely to carry it, together.")
    if len(used) < len(result.tables.proxies):
        sentences.append("Those that changed nobody's outcome are left out.")
    found = {row.levels: row.found for row in result.tables.gaps}
    used.sort(key=lambda proxy: not found[proxy.levels])
    blocks: list[Block] = [proxy_table(words, used), paragraph(*sentences)]
    ranked = sorted(
        used, key=lambda proxy: (not found[proxy.levels], -abs(proxy.accounts_for.value))
    )
    chart = charts.of_proxies(words, ranked[:_MOST_DRAWN])
    if len(ranked) > _MOST_DRAWN:
        chart = replace(chart, caption=f"{chart.caption} The table has the rest.")
    return [Section("What carries the gap", blocks, [chart])]


def _gaps(result: ModelAudit, words: Wording) -> list[Block]:
    rows = trained_verdict.twin_gaps(result)
    groups = ", ".join(result.protected)
    legend = (
        f"Gaps are in {words.units}: the group less the reference, {words.who(words.reference)}. "
        f"Expected is what the model gives {words.peers}."
    )
    blocks: list[Block] = [gap_table(words, rows, groups, ".gaps"), legend]
    if result.tables.imputed:
        return blocks
    cells = [[row.name, _share(row.lowered), _share(row.raised)] for row in rows]
    header = [groups, "get less than their twin (95%)", "get more (95%)"]
    return [*blocks, Table(header, cells, ".gaps", [(not row.found, -row.size) for row in rows])]


def _share(share: Quantity) -> str:
    low, high = share.interval(1 - LEVEL)
    return "n/a" if math.isnan(share.value) else f"{share.value:.1%} ({low:.1%} to {high:.1%})"


def _bits(result: ModelAudit) -> list[Section]:
    if result.tables.imputed:
        return []
    low, high = result.interval("non_exempt")
    method = (
        f"The 95% interval of the non-exempt bias is [{low:.4f}, {high:.4f}], from "
        f"{result.draws['total'].size} resamples of the people."
    )
    grid = audit_text.grid(result, "bits", "{:.4f}".format)
    blocks: list[Block] = [BITS, grid, paragraph(*audit_text.reading(result), method)]
    return [Section("The bias in bits", blocks, [audit_text.split(result)])]


def _method(result: ModelAudit) -> Section:
    lenders = "anyone" if result.tables.imputed else "someone of the reference"
    sentences = [
        f"Each person was scored as they are, and as {result.twins:,} "
        f"twin{'s' * (result.twins > 1)}. A twin keeps the critical features, and takes the others "
        f"from {lenders} who is alike in those.",
        "The same was done to the reference, which shows how far that alone moves the score.",
        f"The model was given {result.calls:,} rows in all.",
    ]
    if result.tables.imputed:
        sentences[1] = "Gaps are from the slope of the change in the probabilities of the groups."
    assert result.details.graph is not None
    layout = GraphLayout(result.details.graph, result.protected, result.critical, result.output)
    chart = layout.chart("The roles of the columns. An arrow runs from a cause to its effect.")
    blocks = [paragraph(*sentences, *group_text.intervals(result))]
    return Section("How this was measured", blocks, [chart])
