"""A column's cells, untouched, beside the codes by which they are compared."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalexempt.contrasts.balancing.features import Feature, is_code
from causalexempt.predictors.inputs import is_words, plain_dtype
from causalexempt.tables.quantities import quantities

#: A number with up to so many values is a scale of grades, each with its own effect.
FEW_LEVELS = 16
#: An amount taken for codes loses all whose value the reference lacks, so the test is strict.
_CODE_LEVEL = 1e-3


@dataclass(frozen=True)
class CodedColumn:
    """One column.

    Attributes
    ----------
    codes
        Each row's level, from 0. Just the cells that are equal share one.
    examples
        A row of each level.
    numbers
        What each level stands for, rising, with NaN last for a missing cell. None for labels.
    """

    cells: pd.Series
    codes: np.ndarray
    examples: np.ndarray
    numbers: np.ndarray | None

    @classmethod
    def of(cls, cells: pd.Series) -> "CodedColumn":
        try:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        except TypeError:
            # Lists and arrays are only carried along.
            return cls(cells, np.arange(len(cells)), np.arange(len(cells)), None)
        numbers = _numbers(pd.Series(distinct))
        if numbers is not None:
            order = np.argsort(numbers)
            numbers = numbers[order]
            places = np.empty_like(order)
            places[order] = np.arange(len(order))
            codes = places[codes]
        examples = np.empty(len(distinct), np.int32)
        examples[codes] = np.arange(len(codes))
        return cls(cells, codes.astype(np.int32), examples, numbers)

    @property
    def levels(self) -> int:
        return len(self.examples)

    @property
    def is_amount(self) -> bool:
        """Whether its cells are plain numbers, which can be computed with."""
        return self.cells.dtype.kind in "iuf" and self.levels > 1

    def take(self, rows: np.ndarray) -> Any:
        """The cells of these rows, as a frame takes them and keeps their dtype."""
        if not isinstance(self.cells.dtype, np.dtype):
            return self.cells.array.take(rows)
        taken = self.cells.to_numpy().take(rows)
        return pd.Series(taken, dtype=object, copy=False) if taken.dtype == object else taken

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
        if is_whole and is_shared and is_code(feature.codes, membership, people, _CODE_LEVEL):
            return replace(feature, fixed_effects=True, lacks_fit=True)
        return feature


def _numbers(levels: pd.Series) -> np.ndarray | None:
    """Amounts, dates, periods and ordered categories lie on a scale."""
    known = levels.notna().to_numpy()
    present = levels[known]
    if isinstance(levels.dtype, pd.CategoricalDtype):
        if not levels.cat.ordered and (is_words(levels) or len(levels) <= FEW_LEVELS):
            return None
        if levels.cat.ordered:
            present = present.cat.codes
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
