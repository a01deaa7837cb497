"""Which kind of mechanism suits a column, and whether the kind that the user named can."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.graphs.recipe import Variable
from causalexempt.inference.graphs.specs import MechanismSpec

MAX_LEVELS = 256
_FEW_VALUES = 20
_PEOPLE_PER_VALUE = 5
# A continuous law cannot put this share of people on one value.
_SPIKE = 0.15


def tally(column: pd.Series, people: np.ndarray) -> pd.Series:
    """How many people have each value, in the order of the values or of the categories."""
    return pd.Series(people, column.index).groupby(column, observed=True).sum()


def choose_variable(
    column: pd.Series, people: np.ndarray, spec: MechanismSpec, protected: bool
) -> Variable:
    name, counts = str(column.name), tally(column, people)
    values = counts.index.tolist()
    numeric = not any(isinstance(value, str | bool) for value in values)
    if spec.kind is None:
        _check_not_identifier(name, counts, numeric and column.dtype != "category")
    kind = spec.kind or _suited_kind(column, counts, numeric, protected)
    if kind in ("continuous", "positive", "count"):
        if protected:
            raise CausalExemptError(
                f"The protected column {name!r} must hold a few groups, not {len(values):,} "
                f"{kind} values. Cut it into bands first, as pandas.cut does."
            )
        _check_numbers(name, values, numeric, kind)
        return Variable(name, kind)
    if spec.order is not None:
        if stray := [value for value in values if value not in spec.order]:
            raise CausalExemptError(
                f"Column {name!r} has {quoted(stray)}, which mechanisms= does not list among its "
                f"levels, {quoted(spec.order)}. Add it there, or correct the table."
            )
        values = spec.order
    elif kind == "ordered" and len(values) > 2 and not numeric and not _has_order(column):
        raise CausalExemptError(
            f"Column {name!r} holds words, which have no order of their own. List them, lowest "
            f"first: mechanisms={{{name!r}: [{quoted(values)}]}}."
        )
    limit = 2 if kind == "binary" else MAX_LEVELS
    if len(values) > limit:
        raise CausalExemptError(
            f"Column {name!r} has {len(values):,} different values, and one that is {kind} may "
            f"have {limit}. Merge some, choose another mechanism, or take it out of the graph."
        )
    return Variable(name, "binary" if len(values) == 2 else kind, _plain_labels(values))


def spike(counts: pd.Series) -> tuple[Any, float] | None:
    """A value that too many people share for a continuous law, and their share."""
    share = counts.max() / counts.sum()
    return (counts.idxmax(), share) if share >= _SPIKE and counts.max() >= 10 else None


def _plain_labels(values: list[Any]) -> list[Any]:
    # Whole numbers turn into floats as soon as one cell is missing.
    whole = all(isinstance(value, float) and value.is_integer() for value in values)
    return [int(value) for value in values] if whole else values


def _has_order(column: pd.Series) -> bool:
    return column.dtype == "category" and column.cat.ordered


def _suited_kind(column: pd.Series, counts: pd.Series, numeric: bool, protected: bool) -> str:
    if len(counts) == 2:
        return "binary"
    if not numeric or column.dtype == "category":
        return "ordered" if _has_order(column) else "categorical"
    values, shares = counts.index.to_numpy(float), counts.to_numpy() / counts.sum()
    if not protected and _is_count(values, shares, counts.sum()):
        return "count"
    repeated = counts.sum() >= _PEOPLE_PER_VALUE * len(values)
    if len(values) <= _FEW_VALUES and (repeated or protected):
        return "ordered"
    if len(values) <= MAX_LEVELS and repeated and spike(counts) and not protected:
        return "ordered"
    skew = _skewness(values, shares)
    if values[0] > 0 and skew > 1 and abs(_skewness(np.log(values), shares)) < skew / 2:
        return "positive"
    return "continuous"


def _is_count(values: np.ndarray, shares: np.ndarray, people: float) -> bool:
    """Whole numbers from 0 that tail off, and lie close to a negative binomial of their moments."""
    if values[0] != 0 or (values % 1).any() or shares[-1] > max(0.002, 2 / people):
        return False
    mean = shares @ values
    excess = max(shares @ (values - mean) ** 2 - mean, 1e-6 * mean)
    cdf = special.betainc(mean**2 / excess, values + 1, mean / (mean + excess))
    return bool(np.abs(cdf - shares.cumsum()).max() < 0.02 + 1 / np.sqrt(people))


def _skewness(values: np.ndarray, shares: np.ndarray) -> float:
    centred = (values - shares @ values) / np.ptp(values)
    return float(shares @ centred**3 / (shares @ centred**2) ** 1.5)


def _check_not_identifier(name: str, counts: pd.Series, numeric: bool) -> None:
    if len(counts) <= _FEW_VALUES:
        return
    if numeric:
        steps = np.diff(counts.index.to_numpy(float))
        suspect, kind = counts.max() == 1 and (steps == 1).mean() > 0.9, "continuous"
    else:
        suspect, kind = len(counts) > counts.sum() / 2, "categorical"
    if suspect:
        raise CausalExemptError(
            f"Column {name!r} has {len(counts):,} different values among {counts.sum():,.0f} "
            "people, so it looks like an identifier. Take it out of the graph or, if it is none, "
            f'pass mechanisms={{{name!r}: "{kind}"}}.'
        )


def _check_numbers(name: str, values: list[Any], numeric: bool, kind: str) -> None:
    if not numeric:
        stray, need = values, "numbers"
    elif kind == "count":
        stray, need = [value for value in values if value < 0 or value % 1], "whole numbers from 0"
    else:
        stray, need = [v for v in values if v <= 0 and kind == "positive"], "numbers above 0"
    if stray:
        raise CausalExemptError(
            f"Column {name!r} has {quoted(stray[:3])}, and the mechanism {kind!r} takes {need}. "
            "Correct the table, or choose another in mechanisms=."
        )
