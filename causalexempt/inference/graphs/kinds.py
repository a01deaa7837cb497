"""Which kind of mechanism suits a column, and whether the kind that the user named can."""

from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc

from causalexempt.errors import CausalExemptError, quoted
from causalexempt.inference.graphs.design import HUGE, EncodedVariable, mean_and_sd
from causalexempt.inference.graphs.specs import ENDS, MechanismSpec
from causalexempt.tables.columns import UNKNOWN, Column, FrameSpelling
from causalexempt.tables.dtypes import dtype_as_data

# A limit on work.
MAX_LEVELS = 256
# Rules of thumb, which ``mechanisms=`` overrides. So few numbers, so often repeated, are levels.
_FEW_VALUES = 20
_PEOPLE_PER_VALUE = 5
# This share of people on one value, if they are as many as this, is too much for a density.
_SPIKE = 0.15
_SPIKE_PEOPLE = 10
# The lowest or highest value needs only this share, if so many times as many have it as the next.
_PILE = 0.03
_PILE_RATIO = 3


@dataclass(frozen=True, kw_only=True)
class _GraphSpelling(FrameSpelling):
    def remedy(self, setting: str, column: str) -> str:
        if setting in ("as_text", "spellings"):
            return f'pass mechanisms={{{column!r}: "categorical"}}'
        return super().remedy(setting, column)


def read_variable(
    name: str,
    cells: pd.Series,
    people: np.ndarray,
    spec: MechanismSpec,
    protected: bool,
    literal: bool,
) -> tuple[EncodedVariable, np.ndarray, list[str]]:
    """A column's variable, each row's value, and notes.

    Text that the user has called labels is taken as it is typed, and with ``literal`` any is.
    """
    literal = literal or spec.kind in ("binary", "categorical") or spec.order is not None
    is_text = cells.dtype.kind == "O" and any(
        isinstance(cell, str) for cell in cells.dropna().head(1)
    )
    spelling = _GraphSpelling(as_text=(name,) if literal and is_text else ())
    column = Column(name, cells, spelling, people)
    dtype = dtype_as_data(column.raw, name)
    counts = _tally(column, people)
    if spec.kind is None:
        _check_not_identifier(column, counts)
    kind = spec.kind or _suited_kind(column, counts, protected)

    if kind in ENDS:
        if protected:
            raise CausalExemptError(
                f"The protected column {name!r} must hold a few groups, not {len(counts):,} "
                f"{kind} values. Cut it into bands first, as pandas.cut does."
            )
        _check_numbers(name, counts.index, kind)
        if "categories" in dtype and kind != "count":
            # Its categories are people's own numbers, and simulated people have others.
            dtype = dtype["categories"]["dtype"]
        variable = _with_masses(EncodedVariable(name, kind, dtype=dtype), counts, spec)
        values = column.numbers()
    else:
        labels, values = _read_levels(column, counts.index, kind, spec.order)
        variable = EncodedVariable(
            name, "binary" if len(labels) == 2 else kind, labels, dtype=dtype
        )

    known = ~np.isnan(values)
    column.note_markers(~known)
    return variable.calibrated(values[known], people[known]), values, column.notes


def _with_masses(
    variable: EncodedVariable, counts: pd.Series, spec: MechanismSpec
) -> EncodedVariable:
    """It with a point mass at its kind's ends and, unless the user named the kind, each spike."""
    values = counts.index.to_numpy(float)
    is_mass = np.isin(values, ENDS[variable.kind])
    if spec.kind or variable.kind == "count":
        return replace(variable, ends=values[is_mass].tolist(), heaped=bool(_spikes(counts).any()))
    people = counts.to_numpy()
    outer = [0, -1]
    is_mass[~is_mass] = _spikes(counts[~is_mass])
    fewest = max(_PILE * people.sum(), _SPIKE_PEOPLE)
    is_mass[outer] |= people[outer] >= np.maximum(fewest, _PILE_RATIO * people[[1, -2]])
    return replace(
        variable,
        ends=values[is_mass].tolist(),
        limits=np.where(is_mass[outer], values[outer], [-HUGE, HUGE]).tolist(),
        heaped=bool(is_mass[outer].any()),
    )


def _tally(column: Column, people: np.ndarray) -> pd.Series:
    """How many people have each value, of which there must be two or more, and all finite."""
    values = column.levels.categories
    if len(values) < 2:
        shared = repr(values.tolist()[0]) if len(values) else "missing"
        raise CausalExemptError(f"Column {column.name!r} is {shared} for everyone. Leave it out.")
    if _is_numeric(values) and np.isinf(values).any():
        raise CausalExemptError(
            f"Column {column.name!r} is infinite for some people. Correct it, or make those cells "
            "NaN."
        )
    counts = np.bincount(column.levels.codes.astype(np.int64) + 1, people, len(values) + 1)
    return pd.Series(counts[1:], values)


def _is_numeric(values: pd.Index) -> bool:
    return values.dtype.kind in "iuf"


def _read_levels(
    column: Column, values: pd.Index, kind: str, order: list[Any] | None
) -> tuple[list[Any], np.ndarray]:
    """The labels of the levels, and each row's place among them."""
    has_order = order or _is_numeric(values) or column.kind == "ordered labels"
    if kind == "ordered" and len(values) > 2 and not has_order:
        raise CausalExemptError(
            f"Column {column.name!r} holds words, which have no order of their own. List them, "
            f"lowest first: mechanisms={{{column.name!r}: [{quoted(values.tolist())}]}}."
        )
    limit = 2 if kind == "binary" else MAX_LEVELS
    if len(order or values) > limit:
        raise CausalExemptError(
            f"Column {column.name!r} has {len(values):,} different values, and one that is {kind} "
            f"may have {limit}. Leave it out, merge some, or choose another mechanism."
        )
    if order:
        return _listed_levels(column, order)

    # Words are spelt as the table mostly has them, since a predictor was trained on those.
    cells = column.examples(column.levels.codes)
    labels = values.tolist()
    on_a_scale = column.kind == "numbers" and len(labels) > 2
    if not on_a_scale and not all(isinstance(cell, Real | Decimal) for cell in cells.tolist()):
        labels = list(map(str, cells))
    places = np.arange(len(labels))
    if isinstance(cells.dtype, pd.CategoricalDtype):
        places = np.argsort(cells.cat.codes.to_numpy(), kind="stable")
    elif column.kind == "labels":
        places = np.argsort(labels, kind="stable")
    codes = np.append(np.argsort(places), np.nan)[column.levels.codes]
    return [labels[place] for place in places], codes


def _listed_levels(column: Column, order: list[Any]) -> tuple[list[Any], np.ndarray]:
    codes = column.positions(order)
    if strays := column.raw[codes == UNKNOWN].unique().tolist():
        raise CausalExemptError(
            f"Column {column.name!r} has {quoted(strays)}, which mechanisms= does not list among "
            f"its levels, {quoted(order)}. Add it there, or correct the table."
        )
    cells = column.examples(np.nan_to_num(codes, nan=UNKNOWN)).to_dict()
    labels = []
    for place, label in enumerate(order):
        if isinstance(label, str):
            label = cells.get(place, label)
        labels.append(label if isinstance(label, Real) else str(label))
    return labels, codes


def _spikes(counts: pd.Series) -> np.ndarray:
    return counts.to_numpy() >= max(_SPIKE * counts.sum(), _SPIKE_PEOPLE)


def _suited_kind(column: Column, counts: pd.Series, protected: bool) -> str:
    if len(counts) == 2:
        return "binary"
    if column.kind == "ordered labels":
        return "ordered"
    if column.kind != "numbers":
        return "categorical"
    values = counts.index.to_numpy(float)
    shares = counts.to_numpy() / counts.sum()
    if not protected and _is_count(values, shares, counts.sum()):
        return "count"
    few = len(values) <= _FEW_VALUES
    repeated = counts.sum() >= _PEOPLE_PER_VALUE * len(values)
    spiked = _spikes(counts).any()
    if few and (repeated or protected or spiked):
        return "ordered"
    if len(values) <= MAX_LEVELS and repeated and spiked and not protected:
        return "ordered"
    is_share = not few and values[0] >= 0 and values[-1] <= 1
    if spiked and is_share and counts.idxmax() in (0, 1):
        return "share"
    if spiked and counts.idxmax() == values[0] == 0:
        return "zero-inflated"
    skew = _skewness(values, shares)
    if values[0] > 0 and skew > 1 and abs(_skewness(np.log(values), shares)) < skew / 2:
        return "positive"
    # A normal distribution with these moments would put one in forty beyond an end.
    mean, sd = mean_and_sd(values, shares)
    if is_share and min(mean, 1 - mean) < 2 * sd:
        return "share"
    return "continuous"


def _is_count(values: np.ndarray, shares: np.ndarray, people: float) -> bool:
    """Whole numbers from 0 that tail off, and lie close to a negative binomial of their moments.

    The Kolmogorov distance may be that of sampling, about 1 / sqrt(n), and 0.02 more.
    """
    if values[0] != 0 or (values % 1).any() or shares[-1] > max(0.002, 2 / people):
        return False
    mean, sd = mean_and_sd(values, shares)
    excess = max(sd**2 - mean, 1e-6 * mean)
    cdf = betainc(mean**2 / excess, values + 1, mean / (mean + excess))
    return np.abs(cdf - shares.cumsum()).max() < 0.02 + people**-0.5


def _skewness(values: np.ndarray, shares: np.ndarray) -> float:
    centred = (values - shares @ values) / np.ptp(values)
    return shares @ centred**3 / (shares @ centred**2) ** 1.5


def _check_not_identifier(column: Column, counts: pd.Series) -> None:
    """Nearly consecutive numbers that nobody shares, or words that few people share."""
    if len(counts) <= _FEW_VALUES:
        return
    if column.kind == "numbers":
        kind = "continuous"
        suspect = counts.max() == 1 and (np.diff(counts.index.to_numpy(float)) == 1).mean() > 0.9
    else:
        kind = "categorical"
        suspect = len(counts) > counts.sum() / 2
    if suspect:
        raise CausalExemptError(
            f"Column {column.name!r} has {len(counts):,} different values among "
            f"{counts.sum():,.0f} people, so it looks like an identifier. Leave it out or, if it "
            f'is none, pass mechanisms={{{column.name!r}: "{kind}"}}.'
        )


def _check_numbers(name: str, values: pd.Index, kind: str) -> None:
    def refuse(strays: pd.Index, need: str) -> None:
        if len(strays):
            raise CausalExemptError(
                f"Column {name!r} has {quoted(strays[:3].tolist())}, and the mechanism {kind!r} "
                f"takes {need}. Correct the table, or choose another in mechanisms=."
            )

    if not _is_numeric(values):
        refuse(values, "numbers")
    elif kind == "positive":
        refuse(values[values <= 0], "numbers above 0")
    elif kind == "count":
        refuse(values[(values < 0) | (values % 1 > 0)], "whole numbers from 0")
    elif kind == "share":
        refuse(values[(values < 0) | (values > 1)], "numbers from 0 to 1")
    elif kind == "zero-inflated":
        refuse(values[values < 0], "numbers from 0")
    if len(values.difference(ENDS[kind])) < 2:
        refuse(values, "two or more different values beside its ends")
