"""Unique information, and the decomposition that it is part of."""

from itertools import islice

import numpy as np

from causalexempt.report import charts
from causalexempt.report.document import Document, Section, Table, document, fields_of
from causalexempt.report.phrases import number, span
from causalexempt.results.information import Decomposition, UniqueInformation

_SHOWN = 8
_PARTS = ("unique_a", "unique_b", "redundant", "synergy", "total")


@document.register
def _unique(result: UniqueInformation) -> Document:
    value, lower, upper = (np.asarray(x) for x in (result.value, result.lower, result.upper))
    rows = [
        (str(list(at) or "Uni(T:A|B)"), value.item(at), lower.item(at), upper.item(at))
        for at in islice(np.ndindex(value.shape), _SHOWN)
    ]
    rest = [f"... and {value.size - _SHOWN:,} more"] if value.size > _SHOWN else []
    return Document(
        title="Unique information, in bits", sections=[_section(rows, rest)], notes=result.notes
    )


@document.register
def _decomposition(result: Decomposition) -> Document:
    rows = [(name, getattr(result, name), *result.interval(name)) for name in _PARTS]
    return Document(
        title="Partial information decomposition, in bits",
        sections=[_section(rows, [])],
        notes=result.notes,
        settings=fields_of(result, "converged"),
    )


def _section(rows: list[tuple[str, float, float, float]], rest: list[str]) -> Section:
    cells = [(name, number(value), span(low, high)) for name, value, low, high in rows]
    table = Table(("", "value", "bounds"), cells)
    return Section("The figures", [table, *rest], [charts.points(rows, "bits")])
