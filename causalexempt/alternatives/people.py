"""The people of a search: their features, labels and groups, and who is held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, train_test_split

from causalexempt.errors import CausalExemptError
from causalexempt.information.shannon import joint
from causalexempt.tables.columns import hashable

FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class LabelledPeople:
    """A row for each person.

    Attributes
    ----------
    classes, favourable
        The labels, and those of them that people want. Both are None for an amount.
    groups
        A code for each combination of the protected columns.
    train, test
        The rows on which models are trained and chosen, and those on which they are reported.
    """

    frame: pd.DataFrame
    y: np.ndarray
    classes: np.ndarray | None
    favourable: np.ndarray | None
    groups: np.ndarray
    weights: np.ndarray | None
    train: np.ndarray
    test: np.ndarray
    selection_rate: float | None
    seed: int

    @property
    def named(self) -> bool:
        """Whether the user's X had column names. If not, models are given arrays."""
        return all(isinstance(name, str) for name in self.frame)

    def inputs(self, rows: np.ndarray, features: Sequence[Any]) -> Any:
        chosen = self.frame.iloc[rows][list(features)]
        return chosen if self.named else chosen.to_numpy()

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def outcomes(self, predictions: np.ndarray) -> np.ndarray:
        """What a gap is a mean of: the amount, or whether the decision is favourable."""
        if self.favourable is None:
            return predictions.astype(float)
        return np.isin(predictions, self.favourable)

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Places in ``train``: those that a model is fitted to, and those that it is tried on."""
        return list(KFold(FOLDS, shuffle=True, random_state=self.seed).split(self.train))


def split(count: int, test_size: float, held_out: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if held_out is None:
        if not (isinstance(test_size, float) and 0 < test_size < 1):
            raise CausalExemptError(f"test_size must be a share such as 0.3, not {test_size!r}.")
        train, test = train_test_split(np.arange(count), test_size=test_size, random_state=seed)
        return train, test
    marked = np.asarray(held_out)
    if marked.dtype != bool or marked.ndim != 1 or marked.all() or not marked.any():
        raise CausalExemptError(
            "held_out takes True for each person to report on, and False for each to train on. "
            "There must be some of both."
        )
    return np.flatnonzero(~marked), np.flatnonzero(marked)


def checked_weights(sample_weight: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    if weights.ndim != 1 or weights.dtype.kind not in "iuf":
        raise CausalExemptError("sample_weight takes one number for each person.")
    return weights.astype(float)


def checked_rate(rate: Any, classes: np.ndarray | None) -> float | None:
    if rate is None:
        return None
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise CausalExemptError(f"selection_rate must be a share such as 0.2, not {rate!r}.")
    if classes is None or len(classes) > 2:
        raise CausalExemptError(
            "selection_rate cuts a classifier's score, so it needs y to have two classes."
        )
    return float(rate)


def copies_of_group(frame: pd.DataFrame, protected: pd.DataFrame, groups: np.ndarray) -> list[Any]:
    """The columns that part people just as a protected column does, or as one of its values.

    So does a column that gave its name to the groups and determines them, as age does its bands.
    """
    partitions = {name: _codes(column) for name, column in protected.items()}
    copies = []
    for name, column in frame.items():
        codes = _codes(column)
        is_named = isinstance(name, str) and name in partitions
        is_source = is_named and _determines(codes, partitions[name])
        if is_source or any(_is_copy(codes, other) for other in (groups, *partitions.values())):
            copies.append(name)
    return copies


def _codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(hashable(column), use_na_sentinel=False)[0]


def _determines(codes: np.ndarray, other: np.ndarray) -> bool:
    return joint(codes, other).max() == codes.max()


def _is_copy(codes: np.ndarray, groups: np.ndarray) -> bool:
    """A dummy column is a copy of one group."""
    return codes.max() > 0 and codes.max() in (1, groups.max()) and _determines(groups, codes)
