"""Columns as codes: each one beside its untouched cells, and the blocks that change together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd
from scipy.special import ndtri

from causalexempt.contrasts.balancing.features import Feature, is_code
from causalexempt.contrasts.grouped import GroupedTable
from causalexempt.contrasts.sample import recoded
from causalexempt.information.shannon import examples, joint
from causalexempt.predictors.inputs import is_words, plain_dtype
from causalexempt.tables.numbers import quantities

#: A number with up to so many values is taken for a scale of grades, each with its own effect.
#: The number is a judgement, and bounds the terms that one column adds to a fit.
FEW_LEVELS = 16
#: A tie is believed if unrelated columns would have broken it so many times. The chance that they
#: never do is then about e^-10.
EVIDENCE = 10
#: An amount taken for codes loses all whose value the reference lacks, so the test is strict.
_CODE_LEVEL = 1e-3
#: A limit on work, since each class takes a regression. So many of them are pools of rare labels.
_MOST_CLASSES = 2 * FEW_LEVELS
_POOLS = 4
#: A value of an amount that this share of the people have is a class of its own. The share is a
#: judgement: any other value moves by rank with its neighbours.
_SPIKE = 0.05


@dataclass(frozen=True)
class _Coded:
    """``codes`` has each row's level, from 0. Just the rows whose cells are equal share one."""

    codes: np.ndarray

    @cached_property
    def examples(self) -> np.ndarray:
        """A row of each level."""
        return examples(self.codes)

    @property
    def levels(self) -> int:
        return len(self.examples)


@dataclass(frozen=True)
class CodedColumn(_Coded):
    """One column.

    Attributes
    ----------
    numbers
        What each level stands for, rising, with NaN last for a missing cell. None for labels.
    """

    cells: pd.Series
    numbers: np.ndarray | None = None

    @classmethod
    def of(cls, cells: pd.Series) -> "CodedColumn":
        try:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        except TypeError:
            # Lists and arrays are only carried along.
            return cls(np.arange(len(cells)), cells)
        numbers = _numbers(pd.Series(distinct))
        if numbers is not None:
            order = np.argsort(numbers)
            numbers = numbers[order]
            codes = np.argsort(order)[codes]
        return cls(codes.astype(np.int32), cells, numbers)

    @property
    def is_amount(self) -> bool:
        """Whether its cells are plain numbers, which can be computed with."""
        return self.cells.dtype.kind in "iuf" and self.levels > 1

    def take(self, rows: np.ndarray) -> pd.Series:
        """The cells of these rows, in their own dtype."""
        return pd.Series(self.cells.array.take(rows), dtype=self.cells.dtype, copy=False)

    def values(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        assert self.numbers is not None
        return self.numbers[self.codes[rows]]

    def feature(self, name: str, people: np.ndarray, membership: np.ndarray) -> Feature:
        """As a feature to hold equal. Whole numbers are codes if the groups' mix jumps about."""
        if self.numbers is None:
            return Feature(self.codes, None, True, name=name)
        feature = replace(Feature.of_numbers(self.values(), people), name=name)
        if feature.levels <= FEW_LEVELS:
            return replace(feature, fixed_effects=True)
        is_whole = self.is_amount and not (np.nan_to_num(self.numbers) % 1).any()
        is_shared = 2 * feature.levels <= len(self.codes)
        if is_whole and is_shared and is_code(feature, [membership], people, _CODE_LEVEL):
            return replace(feature, fixed_effects=True, lacks_fit=True)
        return feature


@dataclass(frozen=True)
class ColumnBlock(_Coded):
    """Columns whose cells a twin takes from one row, as a class and perhaps a rank.

    Attributes
    ----------
    classes
        Each row's class: its label, or whether its number is missing or at a spike.
    edges
        For a number, the share of class 0 that lies below each level, and then 1.
    """

    columns: tuple[str, ...]
    classes: np.ndarray
    edges: np.ndarray | None = None

    @classmethod
    def of(
        cls, names: tuple[str, ...], roots: Sequence[CodedColumn], grouped: GroupedTable
    ) -> "ColumnBlock":
        """The columns with these ``names``, which are all functions of the ``roots``."""
        mass = grouped.sample.mass
        column = roots[0]
        if len(roots) == 1 and column.numbers is not None and column.levels > 2:
            apart = np.isnan(column.numbers)
            totals = np.bincount(column.codes, mass)
            if column.levels > FEW_LEVELS:
                # A spike stands out from its neighbours too, as the middle of a scale does not.
                neighbours = np.convolve(totals, [1, 0, 1], "same")
                apart |= (totals > _SPIKE * mass.sum()) & (totals > neighbours)
            if totals[~apart].any():
                return cls.ranked(names, column.codes, apart, mass)
        codes = reduce(joint, [root.codes for root in roots])
        return cls(codes, names, _classes(codes, grouped))

    @classmethod
    def ranked(
        cls, names: tuple[str, ...], codes: np.ndarray, apart: np.ndarray, mass: np.ndarray
    ) -> "ColumnBlock":
        """Levels that lie in an order, but for those that are set ``apart``."""
        totals = np.bincount(codes, mass, len(apart)) * ~apart
        classes = (np.cumsum(apart) * apart).astype(np.int8)[codes]
        return cls(codes, names, classes, np.append(0, totals.cumsum()) / totals.sum())

    @cached_property
    def class_count(self) -> int:
        return int(self.classes.max()) + 1

    def normal_scores(self, rows: np.ndarray, within: np.ndarray | float = 0.5) -> np.ndarray:
        """``within`` is how far each row lies through the people who share its level."""
        assert self.edges is not None
        codes = self.codes[rows]
        below = self.edges[codes]
        shares = below + within * (self.edges[codes + 1] - below)
        return ndtri(shares.clip(1e-9, 1 - 1e-9))

    def levels_at(self, shares: np.ndarray) -> np.ndarray:
        assert self.edges is not None
        return np.searchsorted(self.edges, shares.clip(1e-12, 1 - 1e-12)) - 1

    def statistics(self, rows: np.ndarray, moments: int) -> Iterator[np.ndarray]:
        """Whether these rows are in each class, and so many powers of their normal scores."""
        classes = self.classes[rows]
        # Of two classes, the second tells all.
        for level in range(self.class_count <= 2, self.class_count):
            yield 1.0 * (classes == level)
        if self.edges is not None:
            scores = self.normal_scores(rows) * (classes == 0)
            yield from np.cumprod([scores] * moments, axis=0)


def _numbers(levels: pd.Series) -> np.ndarray | None:
    """Amounts, dates, periods and ordered categories lie on a scale."""
    known = levels.notna()
    present = levels[known]
    if isinstance(levels.dtype, pd.CategoricalDtype):
        if levels.cat.ordered:
            present = present.cat.codes
        elif is_words(levels) or len(levels) <= FEW_LEVELS:
            return None
        present = present.astype(plain_dtype(present))
    if pd.api.types.infer_dtype(present) in ("date", "datetime"):
        present = pd.to_datetime(present, utc=True)
    if present.dtype.kind in "mM" or isinstance(present.dtype, pd.PeriodDtype):
        present = present.astype("int64")
    if is_words(present):
        present = quantities(pd.Index(present.astype(str)), ".")
    if present is None:
        return None
    numbers = np.full(len(levels), np.nan)
    numbers[known] = np.asarray(present, float)
    return numbers


def _classes(codes: np.ndarray, grouped: GroupedTable) -> np.ndarray:
    """A class for each common label, and a few for all the rare ones."""
    counts = np.bincount(codes)
    if len(counts) <= _MOST_CLASSES:
        return codes
    places = np.argsort(np.argsort(-counts, kind="stable"))
    is_common = (places < _MOST_CLASSES - _POOLS) & (counts >= 2 * EVIDENCE)
    rare = np.flatnonzero(~is_common[codes])
    classes = places[codes]
    leaning = _leaning(codes[rare], grouped, rare)
    cuts = np.unique(np.quantile(leaning, np.arange(1, _POOLS) / _POOLS))
    classes[rare] = _MOST_CLASSES + np.searchsorted(cuts, leaning)
    return recoded(classes)


def _leaning(codes: np.ndarray, grouped: GroupedTable, rows: np.ndarray) -> np.ndarray:
    """How far the people before each, in a random order, tie that label to the reference.

    Nobody's own group is used, as in the ordered target statistics of Prokhorenkova et al. (2018).
    """
    units = joint(codes, grouped.sample.unit_codes[rows])
    first = examples(units)
    membership = grouped.membership(grouped.reference)
    excess = pd.Series(membership[rows][first] - membership.mean())
    shuffled = excess.sample(frac=1, random_state=grouped.rng("labels"))
    by_label = shuffled.groupby(codes[first][shuffled.index])
    leaning = (by_label.cumsum() - shuffled) / (by_label.cumcount() + 1)
    return leaning.sort_index().to_numpy().round(9)[units]
