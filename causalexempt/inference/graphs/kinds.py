"""Which kind of mechanism suits a column, and whether the kind that the user named can."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.graphs.recipe import Variable
from causalexempt.inference.graphs.specs import MechanismSpec
from causalexempt.tables.columns import UNKNOWN, Column
from causalexempt.tables.dtypes import dtype_as_data
from causalexempt.tables.options import FrameSpelling

MAX_LEVELS = 256
LEAVE_OUT = "Leave it out"
_FEW_VALUES = 20
_PEOPLE_PER_VALUE = 5
# A continuous distribution cannot put this share of people on one value.
_SPIKE = 0.15


@dataclass(frozen=True, kw_only=True)
class _Spelling(FrameSpelling):
    def remedy(self, setting: str, column: str) -> str:
        if setting in ("as_text", "spellings"):
            return f'pass mechanisms={{{column!r}: "categorical"}}'
        return super().remedy(setting, column)


def read_column(
    name: str, raw: pd.Series, people: np.ndarray, spec: MechanismSpec, literal: bool = False
) -> Column:
    """Text that the user has called labels is taken as it is typed, and with ``literal`` any is."""
    literal = literal or spec.kind in ("binary", "categorical") or spec.order is not None
    is_text = raw.dtype.kind == "O" and any(isinstance(own, str) for own in raw.dropna().iloc[:1])
    return Column(name, raw, _Spelling(as_text=(name,) if literal and is_text else ()), people)


def tally(column: Column, people: np.ndarray) -> pd.Series:
    """How many people have each level."""
    levels = column.levels
    counts = np.bincount(levels.codes.astype(np.int64) + 1, people, len(levels.categories) + 1)
    return pd.Series(counts[1:], levels.categories)


def choose_variable(
    column: Column, people: np.ndarray, spec: MechanismSpec, protected: bool
) -> tuple[Variable, np.ndarray]:
    """The variable, and each row's value of its site."""
    name, dtype, counts = column.name, dtype_as_data(column.raw, column.name), tally(column, people)
    values, numeric = counts.index.tolist(), counts.index.dtype.kind in "iuf"
    if len(values) < 2:
        found = f"is {values[0]!r} for everyone" if values else "is missing for everyone"
        raise CausalExemptError(f"Column {name!r} {found}. {LEAVE_OUT}.")
    if numeric and np.isinf(counts.index).any():
        raise CausalExemptError(
            f"Column {name!r} is infinite for some people. Correct it, or make those cells NaN."
        )
    if spec.kind is None:
        _check_not_identifier(name, counts, column.kind == "numbers")
    kind = spec.kind or _suited_kind(column, counts, protected)
    if kind in ("continuous", "positive", "count", "zero-inflated", "share"):
        if protected:
            raise CausalExemptError(
                f"The protected column {name!r} must hold a few groups, not {len(values):,} "
                f"{kind} values. Cut it into bands first, as pandas.cut does."
            )
        _check_numbers(name, values, numeric, kind)
        return Variable(name, kind, dtype=dtype), column.numbers()
    has_order = numeric or column.kind == "ordered labels" or spec.order is not None
    if kind == "ordered" and len(values) > 2 and not has_order:
        raise CausalExemptError(
            f"Column {name!r} holds words, which have no order of their own. List them, lowest "
            f"first: mechanisms={{{name!r}: [{quoted(values)}]}}."
        )
    limit = 2 if kind == "binary" else MAX_LEVELS
    if len(spec.order or values) > limit:
        raise CausalExemptError(
            f"Column {name!r} has {len(values):,} different values, and one that is {kind} may "
            f"have {limit}. {LEAVE_OUT}, merge some, or choose another mechanism."
        )
    labels, codes = _labels(column) if spec.order is None else _listed(column, spec.order)
    return Variable(name, "binary" if len(labels) == 2 else kind, labels, dtype=dtype), codes


def _labels(column: Column) -> tuple[list[Any], np.ndarray]:
    """Words are spelt as the table mostly has them, since a predictor was trained on those."""
    levels = column.levels
    cells, labels = column.examples(levels.codes), levels.categories.tolist()
    on_a_scale = column.kind == "numbers" and len(labels) > 2
    if not on_a_scale and not all(isinstance(cell, Real | Decimal) for cell in cells.tolist()):
        labels = [str(cell) for cell in cells]
    is_declared = isinstance(cells.dtype, pd.CategoricalDtype)
    keys = labels if column.kind == "labels" else range(len(labels))
    order = np.argsort(cells.cat.codes.to_numpy() if is_declared else keys, kind="stable")
    codes = np.append(np.argsort(order), np.nan)[levels.codes]
    return [labels[place] for place in order], codes


def _listed(column: Column, order: list[Any]) -> tuple[list[Any], np.ndarray]:
    if (stray := (codes := column.positions(order)) == UNKNOWN).any():
        raise CausalExemptError(
            f"Column {column.name!r} has {quoted(column.raw[stray].unique().tolist())}, which "
            f"mechanisms= does not list among its levels, {quoted(order)}. Add it there, or "
            "correct the table."
        )
    cells = column.examples(np.nan_to_num(codes, nan=UNKNOWN)).to_dict()
    labels = (
        cells.get(place, own) if isinstance(own, str) else own for place, own in enumerate(order)
    )
    return [own if isinstance(own, Real) else str(own) for own in labels], codes


def spike(counts: pd.Series) -> tuple[Any, float] | None:
    """A value that too many people share for a continuous distribution, and their share."""
    share = counts.max() / counts.sum()
    return (counts.idxmax(), share) if share >= _SPIKE and counts.max() >= 10 else None


def _suited_kind(column: Column, counts: pd.Series, protected: bool) -> str:
    if len(counts) == 2:
        return "binary"
    if column.kind != "numbers":
        return "ordered" if column.kind == "ordered labels" else "categorical"
    values, shares = counts.index.to_numpy(float), counts.to_numpy() / counts.sum()
    if not protected and _is_count(values, shares, counts.sum()):
        return "count"
    repeated = counts.sum() >= _PEOPLE_PER_VALUE * len(values)
    if len(values) <= _FEW_VALUES and (repeated or protected):
        return "ordered"
    if len(values) <= MAX_LEVELS and repeated and spike(counts) and not protected:
        return "ordered"
    tie, is_share = spike(counts), values[0] >= 0 and values[-1] <= 1 and len(values) > _FEW_VALUES
    if (
        tie
        and (tie[0] == values[0] == 0 or (is_share and tie[0] == 1))
        and len(values) > _FEW_VALUES
    ):
        return "share" if is_share else "zero-inflated"
    skew = _skewness(values, shares)
    if values[0] > 0 and skew > 1 and abs(_skewness(np.log(values), shares)) < skew / 2:
        return "positive"
    # A normal distribution with these moments would put one in forty beyond an end.
    mean = shares @ values
    if is_share and min(mean, 1 - mean) < 2 * np.sqrt(shares @ (values - mean) ** 2):
        return "share"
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
            f"people, so it looks like an identifier. {LEAVE_OUT} or, if it is none, "
            f'pass mechanisms={{{name!r}: "{kind}"}}.'
        )


def _check_numbers(name: str, values: list[Any], numeric: bool, kind: str) -> None:
    if not numeric:
        stray, need = values, "numbers"
    elif kind == "count":
        stray, need = [value for value in values if value < 0 or value % 1], "whole numbers from 0"
    elif kind in ("zero-inflated", "share"):
        top, need = (1, "numbers from 0 to 1") if kind == "share" else (np.inf, "numbers from 0")
        stray = [value for value in values if not 0 <= value <= top]
        if not stray and sum(0 < value < top for value in values) < 2:
            stray, need = values, "two or more different values beside its ends"
    else:
        stray, need = [v for v in values if v <= 0 and kind == "positive"], "numbers above 0"
    if stray:
        raise CausalExemptError(
            f"Column {name!r} has {quoted(stray[:3])}, and the mechanism {kind!r} takes {need}. "
            "Correct the table, or choose another in mechanisms=."
        )
