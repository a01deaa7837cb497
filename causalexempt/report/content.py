"""What the page says about each kind of result."""

from dataclasses import dataclass, field
from functools import singledispatch
from typing import Any

from causalexempt.report import audit_text, data_text, edge_text
from causalexempt.report.layout import Table, describe
from causalexempt.results.audit import Audit
from causalexempt.results.base import Result
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.edges import EdgeAnalysis
from causalexempt.results.posterior import OverDraws

_MOST_GROUPS = 500
_BITS = (
    "Bias is measured in bits: how much a decision reveals about a person's group. 0 is nothing, "
    "and 1 is enough to tell two equally large groups apart without fail."
)
_CHOICE = (
    "Which features are critical is the auditor's choice. Another choice gives another result, "
    "and this report does not judge whether the choice is lawful."
)


@dataclass(frozen=True)
class Content:
    """``finding`` and ``details`` hold paragraphs and tables."""

    title: str
    finding: list[str]
    details: list[str] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)


@singledispatch
def content(result: Result) -> Content:
    blocks = describe(result).blocks
    words = [block for block in blocks if not isinstance(block, Table)]
    name = type(result).__name__
    title = "".join(f" {c.lower()}" if c.isupper() else c for c in name).strip().capitalize()
    return Content(
        title,
        [block for block in words if block != name and not block.startswith("Note:")],
        [block for block in blocks if isinstance(block, Table)],
        list(result.notes),
        _fields(result, "method", "converged", "critical", "people"),
    )


@content.register
def _audit(result: Audit) -> Content:
    heading, *blocks = describe(result).blocks
    doubts = audit_text.distrust(result) if isinstance(result, OverDraws) else []
    if not (doubts or result.converged):
        doubts = ["This audit did not converge: see its limits below."]
    model = (
        "The result holds if the causal model does. A missing cause, or a wrong mechanism, can "
        "hide bias or invent it."
    )
    fitted = " The data can refute a fitted model but never prove it." * isinstance(
        result, OverDraws
    )
    return Content(
        heading.splitlines()[0],
        [*doubts, " ".join(audit_text.finding(result))],
        [_BITS, *(b for b in blocks if isinstance(b, Table) or b.startswith("Method:"))],
        [*result.notes, model + fitted, _CHOICE],
        _fields(
            result,
            *("protected", "output", "critical", "threshold", "ignored_latents", "coupling"),
            *("people", "method", "tol", "seed"),
        ),
    )


@content.register
def _table(result: DataAudit) -> Content:
    details: list[str] = []
    for groups in filter(None, (result._groups, result._margins)):
        details += data_text.group_table(result, groups, _MOST_GROUPS)
    if result.favourable:
        details.append(
            "The impact ratio is a group's selection rate over that of the best-treated group, "
            "which is not a tiny or unknown one if two others can be compared. "
            "Below four fifths it is commonly taken as a sign of adverse impact, whether or not "
            "that is exempt. The shortfall is how many more of the group any rule on the critical "
            "features alone would select in selecting as many people."
        )
    details += [_BITS, Table(*data_text.measure_rows(result))]
    details.append(" ".join(["Method:", *data_text.method(result)]))
    roles = _fields(result, "protected", "output", "critical", "also_given", "label", "favourable")
    return Content(
        data_text.title(result),
        [result.verdict, *data_text.reading(result)],
        details,
        [*result.notes, data_text.UNSEEN, _CHOICE],
        roles
        | dict(result._settings)
        | _fields(result, "people", "dropped", "seed")
        | {"SHA-256 of the audited columns": result.fingerprint},
    )


@content.register
def _edges(result: EdgeAnalysis) -> Content:
    model = "The result holds if the graph does, and no cause that two nodes share is left out."
    return Content(
        edge_text.title(result),
        [" ".join(edge_text.finding(result))],
        [edge_text.table(result), edge_text.COLUMNS, edge_text.method(result)],
        [*result.notes, model],
        _fields(result, "group", "outcome", "protected", "critical", "mapping", "method", "seed"),
    )


def _fields(result: Result, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names if hasattr(result, name)}
