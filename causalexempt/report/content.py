"""What the page says about each kind of result."""

from dataclasses import dataclass, field, replace
from functools import singledispatch
from typing import Any

from causalexempt.report import audit_text, comparison_text, data_text, edge_text, search_text
from causalexempt.report.layout import Section, Table, describe
from causalexempt.results.audit import Audit
from causalexempt.results.base import Result
from causalexempt.results.comparison import DecisionComparison
from causalexempt.results.data_audit import DataAudit
from causalexempt.results.edges import EdgeAnalysis
from causalexempt.results.frontier import Frontier
from causalexempt.results.posterior import OverDraws

_MOST_GROUPS = 500
_CHOICE = (
    "Which features are critical is the auditor's choice. Another choice gives another result, "
    "and this report does not judge whether the choice is lawful."
)


@dataclass(frozen=True)
class Content:
    """``finding`` and ``limits`` hold paragraphs."""

    title: str
    finding: list[str]
    sections: list[Section]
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
        _figures(*(block for block in blocks if isinstance(block, Table))),
        list(result.notes),
        _fields(result, "method", "converged", "critical", "people"),
    )


@content.register
def _audit(result: Audit) -> Content:
    trusted = result.converged or (isinstance(result, OverDraws) and result.fit_problems)
    doubts = [] if trusted else ["The bits did not converge: see the limits below."]
    sections = [
        replace(own, blocks=[*doubts, data_text.BITS, *own.blocks])
        if "split" in (own.figures or ())
        else own
        for own in audit_text.sections(result, _MOST_GROUPS)
    ]
    model = (
        "The result holds if the causal model does. A missing cause, or a wrong mechanism, can "
        "hide bias or invent it."
    )
    fitted = " The data can refute a fitted model but never prove it." * isinstance(
        result, OverDraws
    )
    return Content(
        audit_text.title(result),
        audit_text.finding(result),
        sections,
        [*result.notes, model + fitted, _CHOICE],
        _fields(
            result,
            *("protected", "output", "critical", "threshold", "ignored_latents", "coupling"),
            *("confounders", "features", "reference", "people", "method", "tol", "seed"),
        ),
    )


@content.register
def _table(result: DataAudit) -> Content:
    roles = _fields(result, "protected", "output", "critical", "also_given", "label", "features")
    roles |= _fields(result, "weights", "cluster", "by", "reference", "favourable")
    return Content(
        data_text.title(result),
        data_text.finding(result),
        data_text.sections(result, _MOST_GROUPS),
        [*result.notes, *data_text.limits(result), _CHOICE],
        roles
        | dict(result._settings)
        | _fields(result, "people", "dropped", "seed")
        | {"SHA-256 of the audited columns": result.fingerprint},
    )


@content.register
def _comparison(result: DecisionComparison) -> Content:
    return Content(
        comparison_text.title(result),
        [result.verdict],
        _figures(comparison_text.table(result), comparison_text.METHOD),
        [*result.notes, _CHOICE],
        _fields(
            result, "protected", "outputs", "critical", "reference", "people", "dropped", "seed"
        )
        | {"SHA-256 of the audited columns": result.fingerprint},
    )


@content.register
def _search(result: Frontier) -> Content:
    reach = "A search can show that an alternative exists, and never that there is none."
    return Content(
        search_text.title(result),
        search_text.finding(result),
        search_text.sections(result),
        [*result.notes, reach, _CHOICE],
        _fields(result, "estimator", "protected", "critical", "reference", "measure", "scoring")
        | _fields(result, "max_loss", "selection_rate", "seed")
        | {"SHA-256 of the audited columns": result.fingerprint},
    )


@content.register
def _edges(result: EdgeAnalysis) -> Content:
    model = "The result holds if the graph does, and no cause that two nodes share is left out."
    return Content(
        edge_text.title(result),
        [" ".join(edge_text.finding(result))],
        _figures(edge_text.table(result), edge_text.COLUMNS, edge_text.method(result)),
        [*result.notes, model],
        _fields(result, "group", "outcome", "protected", "critical", "mapping", "method", "seed"),
    )


def _figures(*blocks: str) -> list[Section]:
    return [Section("The figures", blocks, None)]


def _fields(result: Result, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names if hasattr(result, name)}
