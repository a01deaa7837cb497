"""Unique information, as text."""

import numpy as np

from causalexempt.report.layout import Page, Table, describe, notes, number, span
from causalexempt.results.information import UniqueInformation

_SHOWN = 8


@describe.register
def _unique(result: UniqueInformation) -> Page:
    value, lower, upper = (np.asarray(x) for x in (result.value, result.lower, result.upper))
    rows = [
        (
            str(list(at) or "Uni(T:A|B)"),
            number(value.item(at)),
            span(lower.item(at), upper.item(at)),
        )
        for at, _ in zip(np.ndindex(value.shape), range(_SHOWN), strict=False)
    ]
    rest = [f"... and {value.size - _SHOWN:,} more"] if value.size > _SHOWN else []
    body = Table(("", "value", "bounds"), rows)
    return Page("Unique information, in bits", body, *rest, *notes(result))
