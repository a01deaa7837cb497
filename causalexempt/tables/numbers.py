"""Numbers written as text, numbers that differ only by rounding, and bands of numbers."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from causalexempt.errors import CausalExemptError, as_list, check_known

# About 4,000 units in the last place: ample for arithmetic, and finer than any measurement.
_RELATIVE = 1e-12
_RELATIVE_SINGLE = 4 * float(np.finfo(np.float32).eps)
# Cancellation, as in 0.1 + 0.2 - 0.3, leaves an error that is not relative to its result.
_ABSOLUTE = 1e-15

_WHOLE = re.compile(r"[+-]?[0-9]{1,40}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.I)
_SWAP_MARKS = str.maketrans(".,", ",.")


def parse(text: str, decimal: str) -> float | None:
    """Return the number that ``text`` spells, if any. Whole numbers keep every digit."""
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _WHOLE.fullmatch(text):
        return int(text)
    return float(text) if _NUMBER.fullmatch(text) else None


def widen(values: np.ndarray) -> np.ndarray:
    """Read short floats as the decimals that they print as, so that 0.3 is not above 0.3."""
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return values.astype(str).astype(float)
    return values


def merge_rounding(values: np.ndarray) -> np.ndarray:
    """Give numbers that are equal up to rounding one value. Whole numbers come back as integers.

    >>> merge_rounding(np.array([0.1 + 0.2, 0.3, 0.4])).tolist()
    [0.3, 0.3, 0.4]
    """
    if values.dtype.kind != "f" or not len(values):
        return values
    relative = _RELATIVE if values.dtype.itemsize >= 8 else _RELATIVE_SINGLE
    distinct, inverse = np.unique(widen(values), return_inverse=True)
    size = np.abs(np.where(np.isfinite(distinct), distinct, 0))
    slack = relative * size + _ABSOLUTE * min(1.0, 10 * size.max())
    whole = distinct == np.round(distinct)
    joins = (np.diff(distinct) <= slack[1:]) & ~(whole[1:] & whole[:-1])
    run = np.concatenate([[0], np.cumsum(~joins)])
    merged = distinct.copy()
    for index in np.unique(run[1:][joins]):
        start, stop = np.searchsorted(run, [index, index + 1])
        merged[start:stop] = min(distinct[start:stop], key=lambda x: len(repr(float(x))))
    if np.all((merged == np.round(merged)) & (np.abs(merged) < 2**53)):
        merged = merged.astype(np.int64)
    return merged[inverse]


class Bands:
    """The intervals that cuts make. Each includes its upper edge, so above means ``x > cut``."""

    def __init__(self, cuts: Any, argument: str) -> None:
        listed = as_list(cuts)
        try:
            edges = np.array(listed, dtype=float)
        except (TypeError, ValueError):
            edges = np.empty(0)
        if edges.ndim != 1 or not len(edges) or not np.isfinite(edges).all():
            raise CausalExemptError(f"{argument} takes one or more finite numbers, not {cuts!r}.")
        if np.any(np.diff(edges) <= 0):
            raise CausalExemptError(f"{argument}: cuts must rise, with no repeats, not {cuts!r}.")
        self.cuts: list[float] = edges.tolist()
        #: The largest number that still counts as equal to each cut.
        self.limits: list[float] = [
            cut + (min(_RELATIVE * abs(cut), 0.25) or _ABSOLUTE) for cut in self.cuts
        ]

    def labels(self) -> list[str]:
        edges = [repr(cut).removesuffix(".0") for cut in self.cuts]
        inner = [f"({low}, {high}]" for low, high in pairwise(edges)]
        return [f"<= {edges[0]}", *inner, f"> {edges[-1]}"]

    def index(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.limits, widen(values).astype(float), side="left")


def read_bins(
    bins: Mapping[str, Any] | None,
    columns: Sequence[str],
    kind: str = "audited column",
    argument: str = "bins",
) -> dict[str, Bands]:
    bins = {} if bins is None else bins
    if not isinstance(bins, Mapping):
        raise CausalExemptError(
            f"bins takes cuts by column, such as {{'hours': [35, 40, 45]}}, not {bins!r}."
        )
    bins = {str(name): cuts for name, cuts in bins.items()}
    check_known(bins, columns, kind=kind, argument=argument)
    return {name: Bands(cuts, f"{argument} for {name!r}") for name, cuts in bins.items()}
